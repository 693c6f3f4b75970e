// One run, with the cause first.

import { address, conversationAddress, runAddress } from "../address.js";
import { get } from "../api.js";
import { marked } from "../content.js";
import { h } from "../dom.js";
import { duration, zonedMoment } from "../format.js";
import { card, copyButton, note, pager } from "../parts.js";
import { transcript } from "../transcript.js";
import { runTitle } from "../views/run-table.js";
import { actions } from "./actions.js";
import { answers } from "./answers.js";
import { cause, findings } from "./cause.js";
import { sideEffects } from "./effects.js";
import { exceptionTree } from "./exceptions.js";
import { repeats } from "./repeats.js";
import { spanPanel } from "./span.js";
import { tokensByTurn } from "./turns.js";
import { Waterfall } from "./waterfall.js";

const ENTRIES = 40;

let waterfall;

export const title = ({ run }) => runTitle(run);
export const secondsFresh = ({ run }) =>
  run.is_open ? 2 : run.is_stopped || !run.workspaces.length || run.reasons.includes("escalation") ? 10 : 0;

export async function load({ trace, query: { after } }, former) {
  const details = (id) => Promise.all([everySpan(id), get(`runs/${id}/conversation`, { after, limit: ENTRIES })]);
  const [run, early] = await Promise.all([get(`runs/${trace}`), former?.details ?? details(trace).catch(() => null)]);
  // What was asked for beside the run can be from a moment before it was stored.
  const isBehind = former
    ? run.is_open || JSON.stringify(run) !== JSON.stringify(former.run)
    : !early || early[0].length < run.spans;
  return { run, after, details: isBehind ? await details(run.trace_id) : early };
}

async function everySpan(trace) {
  const spans = [];
  for (let after = 0; after !== null;) {
    const page = await get(`runs/${trace}/spans`, { limit: 5000, after });
    spans.push(...page.spans);
    after = page.next;
  }
  return spans;
}

export function draw({ run, after, details: [spans, said] }, { query, isRedrawn }) {
  const beside = (...cards) => cards.some(Boolean) && h(".pair", cards);
  const repeated = repeats(run);
  return [
    heading(run),
    cause(run),
    answers(run),
    run.why_no_payloads && note(h("b", "No payloads here. "), run.why_no_payloads),
    countedElsewhere(run),
    run.repeats?.is_cause && repeated,
    sideEffects(run),
    findings(run),
    beside(exceptionTree(run, spans), tokensByTurn(run)),
    !run.repeats?.is_cause && repeated,
    conversation(run, said, after),
    spans.length > 0 && timeline(run, spans, query.span, isRedrawn),
  ];
}

/** Follows a link to one of this run's spans. */
export function reveal(search) {
  waterfall?.reveal(new URLSearchParams(search).get("span"));
}

function heading(run) {
  const facts = [
    run.service && h("a", { href: address("runs", { service: run.service }) }, marked(run.service)),
    run.user && h("a", { href: address("runs", { user: run.user }) }, "user ", marked(run.user)),
    run.conversation &&
      h("a", { href: conversationAddress(run.conversation) }, "conversation ", marked(run.conversation)),
    run.started && zonedMoment(run.started),
    run.seconds > 0 && duration(run.seconds),
    h("code", run.trace_id),
  ];
  const link = new URL(runAddress(run.trace_id), location.href).href;
  return h(
    "header.heading",
    h(
      "",
      h("h1", marked(title({ run }))),
      h(
        "p.facts",
        facts.map((fact) => fact && h("span", fact)),
      ),
    ),
    h(".buttons", copyButton(link, "Copy link"), actions(run)),
  );
}

function countedElsewhere({ counted_in: others }) {
  const link = (id, index) => [index > 0 && ", ", h("a", { href: runAddress(id) }, `run ${id.slice(0, 8)}`)];
  return others.length > 0 && note("The proxy has counted this run’s model calls in ", others.map(link), ".");
}

function conversation(run, { entries, next }, after) {
  const whole = run.conversation && h("a", { href: conversationAddress(run.conversation) }, "Read all its runs");
  return (
    entries.length > 0 &&
    card(
      "Conversation",
      whole,
      transcript(entries, run.currency, after),
      pager(`runs/${run.trace_id}`, { after }, next, ["First", "Later"]),
    )
  );
}

/** A timeline that is on the page already is updated where it stands. */
function timeline(run, spans, asked, isRedrawn) {
  const element = h(".timeline", { "data-key": run.trace_id, "data-own": true });
  if (isRedrawn && waterfall?.element.isConnected) {
    waterfall.update(spans);
  } else {
    const panel = spanPanel(run);
    waterfall = new Waterfall(run.trace_id, spans, panel.show);
    waterfall.begin(asked ?? run.why[0].span_id, { isAskedFor: Boolean(asked) });
    element.append(waterfall.element, panel.element);
  }
  return card("Timeline", "Arrow keys move and fold", element);
}
