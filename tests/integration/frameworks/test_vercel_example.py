"""The example program as a user runs it. Its adapter is in test_stopping.py with the others."""

import os
import socket
import subprocess

from tests.integration.frameworks import scripts
from tests.integration.frameworks.model_server import ANSWER
from tests.support.gateway import eventually
from tests.support.spans import new_trace, root


def run_example(javascript, model, endpoint):
    variables = {"MODEL_URL": model.url, "MODEL": "gpt-4o", "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
    variables |= {"PATH": os.environ["PATH"], "OTEL_EXPORTER_OTLP_TIMEOUT": "1000"}
    command = ["node", javascript / "agent.js"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120, check=True)


def test_it_says_why_it_was_stopped(javascript, models, gateway):
    model = models.playing(scripts.searches())
    assert run_example(javascript, model, gateway.http).stdout.startswith("Stopped by the rule turns.")
    assert model.calls == 8


def test_it_warns_and_goes_on_without_a_gateway(javascript, models):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        done = run_example(javascript, models.playing(scripts.searches(1)), endpoint)
    assert done.stdout.strip() == ANSWER
    assert "gateway is unavailable" in done.stderr


SPENDING = """
import { createInterface } from "node:readline";
import { trace } from "@opentelemetry/api";
import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { Guard } from "./guard.js";

const guard = new Guard(process.argv[1], 60_000);
new NodeTracerProvider({ spanProcessors: [guard] }).register();
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
await guard.run("spend", async () => {
  console.log(trace.getActiveSpan().spanContext().traceId);
  for (;;) {
    const text = "word ".repeat(Number((await lines.next()).value) / 5);
    const attributes = { "gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 11_000, "input.value": text };
    trace.getTracer("agent").startSpan("chat", { attributes }).end();
    await guard.checkpoint("tool");
    console.log("passed");
  }
}).catch((abort) => console.log(abort.rule));
await lines.next();
"""


def test_its_budget_holds_through_push_back_a_restart_and_a_span_that_is_too_large(
    javascript, serve, new_backend, cleanup
):
    hot, cold = new_backend(), new_backend()
    cold.go_down()
    workspaces = {"hot": hot.workspace(), "cold": cold.workspace() | {"max_backlog": "1KiB"}}
    gateway = serve({"limits": {"request_size": "1MB"}, "workspaces": workspaces})
    gateway.send(*[root(new_trace()) for _ in range(100)])
    eventually(lambda: gateway.fetch(f"{gateway.admin}/readyz")[0] == 503)
    command = ["node", "--input-type=module", "--eval", SPENDING, gateway.http]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    agent = cleanup.enter_context(subprocess.Popen(command, cwd=javascript, env={"PATH": os.environ["PATH"]}, **pipes))
    cleanup.callback(agent.kill)
    trace = bytes.fromhex(agent.stdout.readline())

    def call_model(size):
        print(size, file=agent.stdin, flush=True)
        return agent.stdout.readline().strip()

    assert [call_model(size) for size in (500_000, 2_000_000, 500_000)] == ["passed"] * 3
    gateway.restart()
    assert [call_model(10), call_model(10)] == ["passed", "tokens"]
    gateway.set_policy({"limits": {"request_size": "1MB"}, "workspaces": {"hot": hot.workspace()}})
    eventually(lambda: len(hot.spans(trace, "chat")) == 5)
