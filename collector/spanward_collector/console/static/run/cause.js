// Why the run was stopped or kept.

import { runAddress } from "../address.js";
import { marked } from "../content.js";
import { h } from "../dom.js";
import { moment, words } from "../format.js";
import { badge, card, manualLink, muted, reasonBadge, toneOf } from "../parts.js";

const ADVICE = new Map([
  ["breaker", "alerts#a-run-was-stopped"],
  ["would_abort", "alerts#a-run-would-have-been-stopped"],
  ["escalation", "alerts#a-run-needs-a-person"],
]);

export function cause(run) {
  const [first, ...others] = run.why;
  const isFinding = (reason) => run.findings.some(({ name }) => name === reason);
  const advice = isFinding(first.reason) ? `findings#${encodeURIComponent(first.reason)}` : ADVICE.get(first.reason);
  const spanLink = ({ span_id: span }) => span && h("a", { href: runAddress(run.trace_id, span) }, "Show the span");
  const other = (why) => h("li", whyBadge(why, run), h("span", marked(why.sentence), " ", spanLink(why)));
  const further = others.filter(({ reason }) => !isFinding(reason) && !(reason === "error" && run.repeats?.is_cause));
  const budget = run.decisions.at(-1)?.budget;
  return h(
    `section.cause.${first.is_resolved ? "live" : toneOf(first.reason)}`,
    { "aria-label": "Cause" },
    h(
      ".badges",
      first.reason ? whyBadge(first, run) : !run.is_open && badge("good", "OK"),
      run.is_open && badge("live", "Open"),
      budget && muted(`under the budget “${budget}”`),
    ),
    h("p.sentence", marked(first.sentence)),
    h("p.links", spanLink(first), advice && !first.is_resolved && manualLink(advice, "What to do")),
    further.length > 0 && h("ul", further.map(other)),
    run.decisions.length > 1 && h("ol", { "aria-label": "Record" }, run.decisions.map(decision)),
  );
}

function whyBadge({ reason, is_resolved: isResolved }, run) {
  if (reason === "escalation") return isResolved ? badge("live", "Escalation closed") : badge("bad", "Needs a person");
  return reasonBadge(reason, isResolved ? "lifted" : run.agent_told && "stopped");
}

function decision({ kind, at, by, message }) {
  const verb = { abort: "Aborted", would_abort: "Observed", lift: "Lifted" }[kind];
  return h(
    "li",
    muted(moment(at)),
    h("span", h("b", marked(`${verb} by ${by ?? "the breaker"}: `)), marked(String(message))),
  );
}

export function findings({ findings, trace_id: traceId }) {
  const finding = ({ name, severity, message, span_ids: spans, evidence, is_resolved: isResolved }) =>
    h(
      "li",
      h(
        ".badges",
        h("b", words(name)),
        isResolved ? badge("good", "resolved since") : badge(severity === "high" ? "bad" : "warn", severity),
      ),
      h(isResolved ? "p.muted" : "p", marked(message)),
      h(
        "p.facts",
        Object.entries(evidence).map(([key, value]) => h("span", marked(`${words(key)}: ${value}`))),
        spans
          .slice(0, 5)
          .map((span) => h("span", h("a", { href: runAddress(traceId, span) }, `Span ${span.slice(-6)}`))),
        h("span", manualLink(`findings#${encodeURIComponent(name)}`, "What it means")),
      ),
    );
  return findings.length > 0 && card("Findings", null, h("ul.items", findings.map(finding)));
}
