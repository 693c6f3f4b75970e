"""A stored run's user, conversation and cost, as the commands and the API show them."""

import json
import secrets
from contextlib import closing

import apsw
import pytest

from spanward_collector.otlp.codec import encode_json
from spanward_collector.scrubbing.building import build_scrubber
from spanward_processors.base.hashing import keyed_hash
from spanward_processors.otlp.signals import Signal
from spanward_processors.scrubbing.settings import ScrubSettings
from tests.support.commands import spanward_here
from tests.support.gateway import ForkedGateway, eventually
from tests.support.spans import model, new_trace, request, root, span

PRICES = {"big-model": {"input": 1000, "output": 0}, "small": {"input": 10, "output": 0}}
ADA, BOB, MAIL = "user-ada", "user-bob", "carol@example.org"


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def api(gateway, path):
    headers = {"Authorization": f"Bearer {gateway.admin_token}"}
    return json.loads(gateway.fetch(f"{gateway.admin}/api/v1/{path}", headers=headers)[1])


def settled(gateway, count):
    def runs():
        return [one for one in lines(gateway.command("traces", "--json", "--workspace", "cold")) if one["turns"]]

    return eventually(lambda: len(found := runs()) == count and found)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    policy = {"prices": PRICES, "pools": [{"conversation": "*", "tokens": 1000}]}
    with ForkedGateway(tmp_path_factory.mktemp("gateway"), policy) as gateway:
        one, two, three, gateway.stopped = (new_trace() for _ in range(4))
        gateway.send(model(one, 2, 100), root(one, {"user.id": ADA, "session.id": "talk-1"}))
        small, unknown = ({"gen_ai.request.model": name} for name in ("small", "our-own"))
        spans = model(two, 2, 200, {"gen_ai.conversation.id": "talk-1"}), model(two, 3, 300, small), root(two)
        gateway.send(request(*spans, resource={"enduser.id": ADA}))
        gateway.send(model(three, 2, 50), model(three, 3, 5, unknown), root(three))
        call = model(gateway.stopped, 2, 2000)
        assert gateway.checkpoint(gateway.stopped, "none", call, user_id=BOB, conversation_id="talk-2")["abort"]
        gateway.send(root(gateway.stopped))
        settled(gateway, 4)
        yield gateway


def test_runs_are_found_by_user_and_by_conversation(gateway):
    found = lines(gateway.command("traces", "--user", ADA, "--json"))
    assert sorted((one["cost"], one["conversation"]) for one in found) == [(0.1, "talk-1"), (0.203, "talk-1")]
    assert lines(gateway.command("traces", "--user", found[0]["user"], "--json")) == found
    assert lines(gateway.command("traces", "--conversation", "talk-1", "--json")) == found
    assert not lines(gateway.command("traces", "--user", ADA, "--conversation", "talk-2", "--json"))
    assert [one["user"] for one in api(gateway, f"runs?user={ADA}&model=small")["runs"]] == [found[0]["user"]]
    assert json.loads(gateway.command("report", "--user", ADA, "--json").stdout)["total"]["cost"] == 0.303


def test_what_only_a_checkpoint_named_is_stored_even_with_the_abort(gateway):
    (run,) = lines(gateway.command("traces", "--user", BOB, "--workspace", "breaker", "--json"))
    assert (run["trace_id"], run["conversation"]) == (gateway.stopped.hex(), "talk-2")
    shown = gateway.command("show", run["trace_id"]).stdout
    assert f"It cost 2.0000 USD.\nIt belongs to user {run['user']} and conversation talk-2." in shown
    assert api(gateway, f"runs/{run['trace_id']}").items() >= {"user": run["user"], "cost": 2}.items()


def test_runs_are_added_up_the_dearest_first(gateway):
    by_user = lines(gateway.command("traces", "--by", "user", "--json"))
    assert [(one["runs"], one["cost"], one["unpriced_runs"]) for one in by_user] == [
        (1, 2, 0), (2, 0.303, 0), (1, 0.05, 1),
    ]  # fmt: skip
    assert ">0.0500 USD" in gateway.command("traces", "--by", "user").stdout
    usage = json.loads(gateway.command("report", "--by", "user,conversation", "--json").stdout)["usage"]
    assert [(one["user"], one["conversation"], one["cost"]) for one in usage[:2]] == [
        (by_user[0]["user"], "talk-2", 2), (by_user[1]["user"], "talk-1", 0.303),
    ]  # fmt: skip
    by_model = [(one["name"], one["cost"]) for one in api(gateway, "spend?by=model")["rows"]]
    assert by_model == [("big-model", 2.35), ("small", 0.003), ("our-own", None)]
    assert [one["name"] for one in api(gateway, f"spend?by=conversation&user={ADA}")["rows"]] == ["talk-1"]
    assert api(gateway, "overview")["totals"].items() >= {"cost": 2.353, "unpriced_runs": 1}.items()
    assert (gateway.metric("cost_total"), gateway.metric("unpriced_tokens_total")) == (pytest.approx(2.353), 15)


def test_no_id_is_in_the_index_the_log_or_the_metrics(gateway):
    seen = [
        gateway.log,
        gateway.fetch(f"{gateway.admin}/metrics")[1],
        gateway.command("show", gateway.stopped.hex(), "--json").stdout,
    ]
    for name in ("hot", "cold", "breaker"):
        with closing(apsw.Connection(str(gateway.data / f"{name}.db"))) as database:
            seen += [list(database.execute(f"SELECT * FROM {table}")) for table in ("runs", "tags", "minutes")]
    assert not any(user in str(seen) for user in (ADA, BOB))


def test_an_id_that_is_metadata_is_shown_unless_the_scrubber_removes_it(serve):
    gateway = serve({"metadata": {"keys": "user.id"}})
    for attributes in ({"user.id": ADA}, {"user.id": MAIL, "session.id": MAIL}, {"enduser.id": BOB}):
        gateway.send(model(trace := new_trace(), 2), root(trace, attributes))
    assert {one["conversation"] for one in settled(gateway, 3)} == {None}
    assert gateway.stop() == 0
    shown = [lines(gateway.command("traces", "--user", user, "--json"))[0]["user"] for user in (ADA, MAIL, BOB)]
    assert [one if one == ADA else one[0] for one in shown] == [ADA, "h", "h"]


def test_erasing_a_user_whom_only_a_checkpoint_named(serve):
    gateway, trace = serve(), new_trace()
    gateway.checkpoint(trace, "none", model(trace, 2), root(trace), user_id=ADA)
    settled(gateway, 1)
    assert json.loads(gateway.command("erase", "--subject", ADA, "--json").stdout)["traces"] == [trace.hex()]
    assert not lines(gateway.command("traces", "--by", "user", "--json"))


def test_two_currencies_are_not_added_up(new_world):
    world = new_world(prices=PRICES)
    for currency, tokens in (("USD", 100), ("EUR", 7)):
        world.restart(currency=currency)
        world.send(model(trace := new_trace(), 2, tokens), root(trace))
        world.store()
    (row,) = lines(spanward_here("traces", "--by", "service", "--json", "--data", world.folder.path))
    assert (row["cost"], row["currency"], row["unpriced_runs"]) == (0.007, "EUR", 1)
    report = json.loads(spanward_here("report", world.folder.path, "--json").stdout)
    assert (report["total"]["cost"], report["currency"], report["total"]["unpriced_tokens"]) == (0.007, "EUR", 110)


def test_a_recording_is_filtered_and_grouped_too(tmp_path):
    traces = {new_trace(): user for user in (ADA, ADA, BOB)}
    spans = [model(trace, 2, 100, {"user.id": user}) for trace, user in traces.items()]
    (file := tmp_path / "runs.json").write_bytes(encode_json(request(*spans)))
    printed = spanward_here("report", file, "--by", "user", "--json").stdout
    assert ([one["runs"] for one in json.loads(printed)["usage"]], ADA in printed) == ([2, 1], False)
    assert json.loads(spanward_here("report", file, "--user", BOB, "--json").stdout)["total"]["runs"] == 1


def test_the_scrubber_leaves_every_hash_alone():
    hashes = [keyed_hash(secrets.token_bytes(8), "") for _ in range(2000)] + ["h4111111111111111", "h0014155552671000"]
    data = request(*(span(bytes(16), 2, {"spanward.run.user_hash": one}) for one in hashes)).SerializeToString()
    assert build_scrubber(ScrubSettings(), b"").scrub_serialized([(Signal.TRACES, data)], {})[1].removals == [{}]


def test_a_late_call_adds_to_a_stored_runs_cost_and_makes_no_second_run(serve):
    trace = new_trace()
    gateway = serve({"prices": PRICES, "sampling": {"settle_after": "50ms"}})
    for spans, cost in (((model(trace, 2, 100), root(trace)), 0.1), ((model(trace, 3, 200),), 0.3)):
        gateway.send(*spans)
        eventually(lambda cost=cost: [one["cost"] for one in api(gateway, "runs")["runs"]] == [cost])
    assert [one["cost"] for one in api(gateway, "spend?by=model")["rows"]] == [0.3]
    assert gateway.metric("runs_total", verdict="metadata") == 1
