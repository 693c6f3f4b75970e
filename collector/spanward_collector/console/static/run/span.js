// The panel that shows one span: its error, its messages or tool data, and then everything else.

import { runAddress } from "../address.js";
import { get } from "../api.js";
import { content, marked } from "../content.js";
import { fill, h } from "../dom.js";
import { counted, duration, moment, sentence } from "../format.js";
import { empty, muted } from "../parts.js";
import { part } from "../transcript.js";

const RECENT_MESSAGES = 4;
const [PAUSE_MILLISECONDS, RETRY_MILLISECONDS] = [40, 3000];

export function spanPanel(run) {
  const element = h(".span", { role: "region", "aria-label": "Span", tabindex: 0 });
  let wanted;

  async function show(span) {
    wanted = span;
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS)); // an arrow key may be held down
    if (wanted !== span) return;
    const drawn = await get(`runs/${run.trace_id}/spans/${span.span_id}`).then(details, (error) => {
      const mayPass = error.status === 0 || error.status > 500;
      if (mayPass) setTimeout(() => wanted === span && element.isConnected && show(span), RETRY_MILLISECONDS);
      return empty(sentence(error.message));
    });
    if (wanted === span) fill(element, drawn).scrollTop = 0;
  }
  return { element, show };
}

function details(span) {
  const facts = [
    span.service,
    moment(span.started),
    span.seconds > 0 && duration(span.seconds),
    span.tokens > 0 && counted(span.tokens, "token"),
  ];
  const hasContent = span.error || span.tool || span.messages.length > 0;
  const section = (heading, text, tone = "") => text && h(`.${tone}`, h("h3", heading), content(text));
  return [
    h("h2", marked(span.name)),
    h(
      "p.facts",
      facts.map((fact) => fact && h("span", marked(fact))),
    ),
    span.is_pruned && h("p.muted", "This copy has metadata only."),
    span.counted_in &&
      h("p", h("a", { href: runAddress(span.counted_in) }, "The proxy counted this call in another run")),
    span.error && section(span.error.type || "Error", span.error.message || "No message was recorded.", "failed"),
    section("Traceback", span.error?.stack),
    span.tool && [section("Arguments", span.tool.arguments), section("Result", span.tool.result)],
    conversation(span.messages),
    fold(counted(Object.keys(span.attributes).length, "attribute"), () => attributes(span.attributes), !hasContent),
    span.events.length > 0 &&
      fold(counted(span.events.length, "event"), () =>
        span.events.map((one) => [h("h3", marked(one.name)), attributes(one.attributes)]),
      ),
    span.logs.length > 0 &&
      fold(counted(span.logs.length, "log record"), () =>
        span.logs.map((one) => [content(one.body), attributes(one.attributes)]),
      ),
  ];
}

/** What is inside can be large, so it is made when it is first opened. */
function fold(heading, inside, open = false) {
  const body = h("");
  const ontoggle = () => body.firstChild || fill(body, inside());
  return h("details", { open, ontoggle }, h("summary", heading), body);
}

function conversation(messages) {
  const earlier = messages.slice(0, -RECENT_MESSAGES);
  return [
    earlier.length > 0 && fold(counted(earlier.length, "earlier message"), () => earlier.map(message)),
    messages.slice(-RECENT_MESSAGES).map(message),
  ];
}

function message({ side, role, parts }) {
  return h(`.message.${side}`, h("h3", role, side === "output" && muted(" · answer")), parts.map(part));
}

function attributes(all) {
  return h(
    "dl",
    Object.entries(all).map(([key, value]) => [h("dt", marked(key)), h("dd", content(value))]),
  );
}
