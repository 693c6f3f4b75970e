// The ways to a first run. Every snippet works as it is pasted.

import { address, go } from "../address.js";
import { send } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { card, manualLink, snippet } from "../parts.js";

export function demo() {
  async function play({ currentTarget: button }) {
    button.disabled = true;
    try {
      await send("POST", "demo");
      go(address(""));
    } catch (error) {
      button.closest("section").querySelector(".trouble").textContent = sentence(error.message);
    }
    button.disabled = false;
  }
  const what =
    "Four scripted runs of services named demo-…, in which no model is called. " +
    "They are handled like any others, so they reach your backends, caps and alerts.";
  return card(
    "See it work",
    null,
    h(".offer", h("p", what), h("button.primary", { onclick: play }, "Play the demo runs")),
    h("p.trouble", { role: "alert" }),
  );
}

export const connecting = (setup) => [proxy(setup), telemetry(setup), guard(setup)];

function proxy({ endpoints, proxies, needs_send_token: needsToken }) {
  const exports = proxies.map(({ variable, url }) => `export ${variable}=${url}`);
  return card(
    "Trace and stop any agent",
    manualLink("proxy", "The model proxy"),
    h("p", "Give the agent this base URL for its model. It needs no other change."),
    snippet("Base URL", exports.length ? exports : `export OPENAI_BASE_URL=${endpoints.http}/proxy/openai`),
    !exports.length && [
      h("p", "This gateway has no upstream yet, so first start it again with this added to its command."),
      snippet("Upstream", "--proxy openai=https://api.openai.com/v1"),
    ],
    needsToken && h("p", "The agent must also send a send token, as ", manualLink("proxy", "the manual"), " shows."),
  );
}

function telemetry({ endpoints, needs_send_token: needsToken }) {
  const span =
    `{"traceId":"'$(od -An -N16 -tx1 /dev/urandom | tr -d ' \\n')'","spanId":"0000000000000001",\n` +
    `  "name":"hello","startTimeUnixNano":"'$(date +%s)'000000000","endTimeUnixNano":"'$(date +%s)'000000000"}`;
  return card(
    "Send its OpenTelemetry spans",
    manualLink("conventions", "How spans are read"),
    h("p", "An agent that exports spans needs only this. Over gRPC, the endpoint is ", h("code", endpoints.grpc), "."),
    snippet(
      "Exporter",
      `export OTEL_EXPORTER_OTLP_ENDPOINT=${endpoints.http}`,
      "export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf",
      needsToken && 'export OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20$SEND_TOKEN"',
    ),
    h("p", "This sends one span by hand."),
    snippet(
      "One span",
      `curl ${endpoints.http}/v1/traces -H 'Content-Type: application/json' \\`,
      needsToken && '  -H "Authorization: Bearer $SEND_TOKEN" \\',
      `  -d '{"resourceSpans":[{"scopeSpans":[{"spans":[\n  ${span}]}]}]}'`,
    ),
  );
}

function guard({ endpoints, needs_send_token: needsToken }) {
  const headers = needsToken ? ', headers={"authorization": "Bearer " + os.environ["SEND_TOKEN"]}' : "";
  return card(
    "Guard a Python agent",
    manualLink("guard", "The guard"),
    h("p", "With the guard installed, an agent is also stopped before a tool runs, and its work is undone."),
    snippet(
      "Guard",
      needsToken && "import os",
      "from opentelemetry.sdk.trace import TracerProvider",
      "from spanward_guard import Guard",
      "",
      `guard = Guard("${endpoints.http}"${headers})`,
      "guard.instrument(TracerProvider())  # or the provider that you have",
      'with guard.run("my first run") as run:',
      '    print(run.checkpoint("model"))  # before each call of the model',
      "",
    ),
  );
}
