"""Finding runs by what was said in them."""

from playwright.sync_api import expect

from tests.support.pages import region
from tests.support.spans import new_trace, request, root, tool


def test_runs_are_found_by_their_kept_words_until_they_are_erased(page, gateway, console, visit):
    wanted, other, pruned = new_trace(sampled=True), new_trace(sampled=True), new_trace()
    said = {
        wanted: "A marmalade zeppelin for robin.hale@example.org",
        other: "A zeppelin",
        pruned: "Marmalade zeppelin",
    }
    for trace, words in said.items():
        people = {"user.id": f"finder-{trace.hex()[:4]}", "gen_ai.conversation.id": f"talk-{trace.hex()[:4]}"}
        gateway.send(request(root(trace, people), tool(trace, 2, {}, words), service="finding"))
    for trace in said:
        console.settled(trace)
    visit("/policy")
    expect(region(page, "Budgets")).to_be_visible()
    found = region(page, "Runs").locator(".run-link code")

    def search(label, text):
        page.get_by_label(label, exact=True).fill(text)
        page.keyboard.press("Enter")

    page.keyboard.type("/ZEPPELIN marmalade\n")
    expect(found).to_have_text([wanted.hex()[:8]])
    search("Words", "zeppelin")
    expect(found).to_have_count(2)
    search("Words", "zeppelin hale")
    expect(region(page, "Runs")).to_contain_text("No run matches")
    search("Words", "")
    search("User", f"finder-{pruned.hex()[:4]}")
    expect(found).to_have_text([pruned.hex()[:8]])
    search("User", "")
    search("Conversation", f"talk-{other.hex()[:4]}")
    expect(found).to_have_text([other.hex()[:8]])
    search("Trace id or words", other.hex()[:8])
    expect(region(page, "Cause")).to_be_visible()

    assert gateway.command_as_process("erase", "--trace", wanted.hex()).returncode == 0
    search("Trace id or words", "marmalade")
    expect(region(page, "Runs")).to_contain_text("No run matches")
