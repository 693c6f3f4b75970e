"""Real SDKs, frameworks and coding agents are stopped by the proxy, given only a base URL."""

import contextlib
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.integration.frameworks.environments import NO_PHONING_HOME, environment_of
from tests.integration.proxy.environment import node_modules, sdks
from tests.support.gateway import ForkedGateway, eventually
from tests.support.provider import Provider, Turn

AGENTS = Path(__file__).with_name("agents")
NOWHERE = "http://127.0.0.1:9"
CODEX = """
model = "gpt-5.5"
openai_base_url = "{}"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false, daemon_updates = false, daemon_auto_start = false }}
"""


def lookup(number):
    return "lookup", {"order": number}


def command(number):
    return f"echo row {number}" if number else "cat missing.txt"


class Place:
    """A gateway that was started with `--proxy` alone, and a home folder for an agent."""

    def __init__(self, gateway, provider, home):
        self.gateway, self.provider, self.home = gateway, provider, home
        self.base = f"{gateway.http}/proxy"

    def run(self, *program, **variables):
        """Returns what it printed. Whatever it might send beyond loopback goes to a closed port."""
        given = NO_PHONING_HOME | {"NO_PROXY": "127.0.0.1", "HTTPS_PROXY": NOWHERE, "HTTP_PROXY": NOWHERE}
        given |= {"HOME": str(self.home), "PATH": f"{Path(shutil.which('node')).parent}:{os.defpath}"}
        given |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), secrets.token_hex(16))
        given |= {"OPENAI_BASE_URL": f"{self.base}/openai", "ANTHROPIC_BASE_URL": f"{self.base}/anthropic"}
        options = {"cwd": self.home, "input": "", "capture_output": True, "text": True, "timeout": 200}
        done = subprocess.run(program, env=given | variables, **options)
        return done.stdout + done.stderr

    def openai_chat(self):
        return self.run(sdks().python, AGENTS / "with_openai.py", "chat")

    def openai_responses(self):
        return self.run(sdks().python, AGENTS / "with_openai.py", "responses")

    def azure_openai(self):
        azure = {"AZURE_OPENAI_ENDPOINT": f"{self.base}/azure", "AZURE_OPENAI_API_KEY": secrets.token_hex(16)}
        return self.run(sdks().python, AGENTS / "with_openai.py", "azure", OPENAI_API_VERSION="2024-10-21", **azure)

    def under_opentelemetry_instrument(self):
        program = sdks().python.with_name("opentelemetry-instrument"), sdks().python, AGENTS / "with_openai.py", "chat"
        exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.gateway.http, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
        return self.run(*program, OTEL_SERVICE_NAME="instrumented", **exporting)

    def anthropic(self):
        return self.run(sdks().python, AGENTS / "with_anthropic.py")

    def pydantic_ai(self):
        return self.run(environment_of("pydantic_ai").python, AGENTS / "with_pydantic_ai.py")

    def ai_sdk_on_node(self):
        (self.home / "node_modules").symlink_to(node_modules())
        return self.run("node", shutil.copy(AGENTS / "with_ai_sdk.mjs", self.home))

    def claude_code(self, *arguments):
        program = next(node_modules().glob("@anthropic-ai/claude-code-*/claude"))
        quiet = dict.fromkeys(
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"), "1"
        )
        return self.run(program, *(arguments or ("-p", "Find my order.")), **quiet)

    def codex(self, *arguments):
        """It takes its base URL from its settings, and not from the environment."""
        (self.home / ".codex").mkdir(exist_ok=True)
        (self.home / ".codex" / "config.toml").write_text(CODEX.format(f"{self.base}/openai"))
        program = node_modules() / ".bin" / "codex", "exec", "--skip-git-repo-check"
        return self.run(*program, *(arguments or ["Find my order."]), CODEX_API_KEY=secrets.token_hex(16))


TOOLS = {
    **dict.fromkeys(("openai_chat", "openai_responses", "azure_openai", "under_opentelemetry_instrument"), lookup),
    **dict.fromkeys(("anthropic", "pydantic_ai", "ai_sdk_on_node"), lookup),
    "claude_code": lambda number: ("Bash", {"command": command(number)}),
    "codex": lambda number: ("exec_command", {"cmd": command(number)}),
}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with contextlib.closing(Provider()) as provider:
        upstreams = f"openai={provider.url}/v1", f"anthropic={provider.url}", f"azure={provider.url}"
        arguments = [word for upstream in upstreams for word in ("--proxy", upstream)]
        with ForkedGateway(tmp_path_factory.mktemp("proxy"), arguments=arguments) as gateway:
            yield gateway, provider


@pytest.fixture
def place(running, tmp_path):
    running[1].reset()
    return Place(*running, tmp_path)


@pytest.mark.parametrize("agent", TOOLS)
@pytest.mark.parametrize(
    ("tokens", "fails", "calls", "message"),
    [
        (100, False, 8, "Turn 9 is over the limit of 8 turns."),
        (20_000, False, 3, "60,000 tokens are over the limit of 50,000."),
        (100, True, 2, "failed 2 times in the same way."),
    ],
    ids=["runaway", "token blow-up", "retry loop"],
)
def test_it_is_stopped_shows_why_and_does_not_try_again(place, agent, tokens, fails, calls, message):
    place.provider.script = lambda number, _: Turn((TOOLS[agent](0 if fails else number),), tokens=tokens)
    if fails and agent == "ai_sdk_on_node":  # it tells the model the error's message, as if that were a result
        calls, message = 4, "ran 4 times in a row"
    refusals = place.gateway.metric("proxy_requests_total", outcome="aborted")
    printed = getattr(place, agent)()
    assert message in printed, printed[-2000:]
    assert len(place.provider.sent) == calls, [one.path for one in place.provider.heard]
    assert place.gateway.metric("proxy_requests_total", outcome="aborted") == refusals + 1


@pytest.mark.parametrize(
    ("agent", "resuming"), [("claude_code", ("--continue", "-p")), ("codex", ("resume", "--last"))]
)
def test_the_persons_next_message_to_a_coding_agent_goes_through(place, agent, resuming):
    place.provider.script = lambda number, _: Turn((TOOLS[agent](number),)) if number < 11 else Turn()
    assert "Turn 9 is over" in getattr(place, agent)()
    assert Turn().text in getattr(place, agent)(*resuming, "Try the archive.")
    assert len(place.provider.sent) == 11


def test_calls_that_opentelemetry_instrument_exports_too_count_once(place):
    place.provider.script = lambda number, _: Turn((lookup(number),), tokens=1000 + number)
    eventually(lambda: not place.gateway.metric("open_traces"))
    before = place.gateway.metric("spans_accepted_total"), place.gateway.metric("tokens_total")
    place.under_opentelemetry_instrument()
    eventually(lambda: not place.gateway.metric("open_traces"))
    assert place.gateway.metric("spans_accepted_total") - before[0] >= 17 + 8
    assert place.gateway.metric("tokens_total") - before[1] == sum(range(1001, 1009))
