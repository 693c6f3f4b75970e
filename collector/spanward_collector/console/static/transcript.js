// The entries of a conversation: runs, messages, and turns with their tool calls folded in.

import { runAddress } from "./address.js";
import { content, marked } from "./content.js";
import { h } from "./dom.js";
import { costOf, counted, moment, money, whole, words } from "./format.js";
import { badge, muted } from "./parts.js";
import { outcomeBadges, runTitle } from "./views/run-table.js";

const LONGEST_UNFOLDED = 1500;

export function transcript(entries, currency, first = 0) {
  const widest = Math.max(...entries.map((entry) => entry.input_tokens * (entry.kind === "turn") || 0), 1);
  const kinds = { run, message, calls, turn: (entry) => turn(entry, currency, widest) };
  const item = (entry, index) =>
    h(`li.${entry.kind === "message" ? "said" : entry.kind}`, { "data-key": +first + index }, kinds[entry.kind](entry));
  return h("ol.transcript", entries.map(item));
}

export function part({ kind, name, text }) {
  return [kind !== "text" && h("p", muted(words(kind)), " ", name && h("code", marked(name))), content(text)];
}

function fold(summary, ...inside) {
  return h("details", h("summary", summary), h(".inside", inside));
}

/** Instructions, reasoning and long texts are folded, so that the exchange itself can be read. */
function briefly(one, isAside) {
  if (!isAside && one.kind !== "reasoning" && one.text.length <= LONGEST_UNFOLDED) return part(one);
  const kind = one.kind !== "text" && muted(`${words(one.kind)} `);
  return fold([kind, h("span.gist", marked(one.text.slice(0, 200)))], content(one.text));
}

function run(entry) {
  const tokens = entry.input_tokens + entry.output_tokens;
  const lack = entry.is_settled ? "Its messages were not kept." : "Its messages have not been scrubbed yet.";
  return [
    h(
      ".badges",
      h("a", { href: runAddress(entry.trace_id) }, h("b", marked(runTitle(entry)))),
      outcomeBadges(entry),
      muted(
        [moment(entry.started), tokens && counted(tokens, "token"), tokens && costOf(entry)]
          .filter(Boolean)
          .join(" · "),
      ),
    ),
    !entry.has_payloads && muted(lack),
  ];
}

function message({ role, parts }) {
  return [
    h("h3", marked(role)),
    h(
      ".body",
      parts.map((one) => briefly(one, role === "system")),
    ),
  ];
}

const calls = (entry) => [
  h("h3", "tools"),
  h(
    ".body",
    entry.calls.map((one) => call(one, entry.trace_id)),
  ),
];

function turn(entry, currency, widest) {
  const { number, agent, model, input_tokens: context, output_tokens: written, cost, error } = entry;
  const spent = context !== null && [
    h("span.context", h(".track", { "--share": context / widest }), `${whole(context)} in context`),
    h("span", `${whole(written)} out`),
    h("span", cost === null ? "cost unknown" : money(cost, currency)),
  ];
  return [
    h(
      "h3",
      h("a", { href: runAddress(entry.trace_id, entry.span_id) }, number ? `Turn ${whole(number)}` : "No answer"),
    ),
    h(
      ".body",
      h(
        "p.facts",
        [agent, model].map((name) => name && h("span", marked(name))),
        spent,
      ),
      error && h(".failed", content(error.message || error.type || "The call failed.")),
      entry.parts.map((one) => briefly(one)),
      entry.calls.map((one) => call(one, entry.trace_id)),
    ),
  ];
}

function call({ tool, span_id: span, arguments: given, result, error }, traceId) {
  const section = (heading, text, tone = "") => text && h(`.${tone}`, h("h4", heading), content(text));
  const state = error !== null ? badge("bad", "failed") : !span && badge("plain", "no result seen");
  return fold(
    [h("span.kind.tool", "tool"), h("b", marked(tool)), state, h("code.gist", marked((given ?? "").slice(0, 200)))],
    section("Arguments", given),
    section("Error", error, "failed"),
    result !== error && section("Result", result),
    span && h("a", { href: runAddress(traceId, span) }, "Open in the timeline"),
  );
}
