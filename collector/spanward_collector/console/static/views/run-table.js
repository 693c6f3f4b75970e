// The columns of a list of runs.

import { runAddress } from "../address.js";
import { marked } from "../content.js";
import { h } from "../dom.js";
import { compact, costOf, counted, duration, moment, whole, words } from "../format.js";
import { badge, muted, reasonBadge, table } from "../parts.js";

export const runTitle = (run) => run.name || run.agent || (run.service ? `A run of ${run.service}` : "Unnamed run");

export function runLink(run) {
  const isNamed = run.name || run.agent;
  return h(
    "a.run-link",
    { href: runAddress(run.trace_id) },
    h("b", marked(runTitle(run))),
    muted(isNamed && run.service && [marked(run.service), " · "], h("code", run.trace_id.slice(0, 8))),
  );
}

export function outcomeBadges(run) {
  const reasons = run.reasons.filter((reason) => reason !== "sampled" || run.reasons.length === 1);
  const [first, ...others] = reasons.map((reason) => reasonBadge(reason, run.abort));
  return [
    first,
    run.rule && muted(words(run.rule)),
    others,
    run.is_settled && !first && badge("good", "OK"),
    run.is_settled === false && badge("live", "Open"),
  ];
}

const orDash = (format, value) => (value === null ? muted("–") : format(value));
/** A run with no cost and no tokens could not be counted, which is not the same as zero. */
const counts = (run, count) => (count || run.cost !== null ? count : null);
const tokensOf = (run) => counts(run, run.input_tokens + run.output_tokens);
const cost = (run) => (!tokensOf(run) ? muted("–") : run.min_cost ? costOf(run) : muted(costOf(run)));

/** What a narrow screen has no columns for. */
function inBrief(run) {
  const spent = tokensOf(run) > 0 && [`${compact(tokensOf(run))} tokens`, run.min_cost > 0 && costOf(run)];
  const length = [run.turns > 0 && counted(run.turns, "turn"), run.seconds > 0 && duration(run.seconds)];
  const line = (facts) => facts && h("span.muted.instead", facts.filter(Boolean).join(" · "));
  return [spent, length, [moment(run.started)]].map(line);
}

export const RUN = ["Run", runLink, "main"];
export const OUTCOME = ["Outcome", (run) => h(".badges", outcomeBadges(run), inBrief(run))];
export const STARTED = ["Started", (run) => moment(run.started), "time.optional"];
export const TURNS = ["Turns", (run) => orDash(whole, counts(run, run.turns)), "number.optional"];
export const TOKENS = ["Tokens", (run) => orDash(whole, tokensOf(run)), "number.optional"];
const SIZES = {
  turns: TURNS,
  tokens: TOKENS,
  cost: ["Cost", cost, "number.optional"],
  duration: ["Took", (run) => orDash(duration, run.seconds), "number.optional"],
};

/** `sortedBy` gives the address of the list in another order. */
export function runTable(runs, sort, sortedBy) {
  const sortable = (key, [text, cell, classes]) => [h("a", { href: sortedBy(key) }, text), cell, classes, key === sort];
  const sizes = Object.entries(SIZES).map(([key, column]) => sortable(key, column));
  return table([RUN, OUTCOME, sortable(undefined, STARTED), ...sizes], runs);
}
