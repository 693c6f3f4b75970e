import { address, pick, runAddress } from "../address.js";
import { get } from "../api.js";
import { columnChart, legend, ranking } from "../charts.js";
import { h } from "../dom.js";
import {
  bytes,
  compact,
  costOf,
  counted,
  day,
  dayAndMinute,
  minute,
  money,
  percent,
  sentence,
  whole,
  words,
} from "../format.js";
import {
  card,
  choiceField,
  coverage,
  empty,
  figure,
  filterForm,
  muted,
  note,
  periodField,
  table,
  withCode,
} from "../parts.js";
import { newPatience } from "../patience.js";
import { caps, destinations, openRuns } from "./gateway.js";
import { OUTCOME, RUN } from "./run-table.js";
import { firstUse } from "./setup.js";
import { loadSpend, spend } from "./spend.js";

const VERDICTS = [
  ["violation", "bad", "Violation"],
  ["full", "warn", "Kept in full"],
  ["metadata", "plain", "Metadata only"],
];

const patiently = newPatience();

export const title = () => "Overview";
export const secondsFresh = ({ setup, open }) => (setup ? 2 : open.count ? 5 : 10);

export async function load({ query }, former) {
  const asked = { ...pick(query, "until", "service"), since: query.since || "24h" };
  const [counts, health, open, choices, stopped, fullest, spent] = await Promise.all([
    get("overview", asked),
    get("health"),
    get("open-runs", { limit: 8, service: asked.service, after: query.after }),
    get("filters"),
    get("runs", { ...asked, reason: "breaker", limit: 3 }),
    patiently("", () => get("caps", { limit: 8 })),
    loadSpend(asked, query),
  ]);
  const isUnused = counts.counted_in && !counts.has_runs && !health.open_runs;
  const setup = isUnused && (await get("setup"));
  const services = choices.service;
  const slow = { fullest: fullest ?? former?.fullest ?? { caps: [] }, spent: spent ?? former?.spent };
  return { asked, counts, health, open, services, stopped, ...slow, setup };
}

export function draw({ asked, counts, health, open, services, stopped, fullest, spent, setup }, { query }) {
  const obstacle = health.obstacle && h("p.note.bad", { role: "alert" }, sentence(`Not ready: ${health.obstacle}`));
  if (setup) return [obstacle, firstUse(setup), destinations(health)];
  const fields = [choiceField("Service", "service", services, asked.service), periodField(asked)];
  return [
    h("header.heading", h("h1", "Overview"), filterForm("", fields, pick(query, "rank"))),
    obstacle,
    health.gaps.map(({ title, advice, example }) =>
      h("p.note.warn", h("b", `${title}. `), withCode(advice), " ", h("a", { href: runAddress(example) }, "See a run")),
    ),
    coverage(counts.counted_in),
    open.uncounted > 0 &&
      note(`These figures lack ${counted(open.uncounted, "open run")}, which could not be read yet.`),
    counts.counted_in && [
      elsewhen(counts, asked),
      figures(counts),
      spend(spent, asked, query),
      caps(fullest),
      h(".pair", trips(counts, stopped, asked), findings(counts, asked)),
      overTime(counts, asked),
    ],
    !counts.counted_in && caps(fullest),
    openRuns(open, query),
    destinations(health),
  ];
}

/** Runs have the times of their spans, so a recording that has just been played can lie far back. */
function elsewhen({ totals, latest }, { service }) {
  if (totals.runs || totals.input_tokens || !latest) return null;
  const [since, until] = [-23, 1].map((hours) => new Date(Date.parse(latest) + hours * 3600e3).toISOString());
  const then = new Date(latest).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const link = h("a", { href: address("", { service, since, until }) }, "Show that day");
  return note(`No run is from this time. The latest started on ${then}. `, link);
}

function figures({ totals, trips, currency }) {
  const tripped = trips.reduce((sum, trip) => sum + (trip.enforced ? trip.runs : 0), 0);
  const { input_tokens: read, output_tokens: written, bytes_saved: saved, bytes_received: received } = totals;
  const { cost, unpriced_runs: unpriced } = totals;
  const pricing = unpriced ? `${counted(unpriced, "run")} with calls of unknown cost` : "at known prices";
  return h(
    ".figures",
    figure("Runs", whole(totals.runs), `${whole(tripped)} tripped the breaker`),
    figure("Tokens", compact(read + written), `${compact(read)} in, ${compact(written)} out`),
    figure(
      "Cost",
      costOf({ cost: unpriced ? null : cost, min_cost: cost, currency }),
      read + written || unpriced ? pricing : "no model was called",
    ),
    figure("Saved by pruning", bytes(saved), `${percent(saved / received || 0)} of ${bytes(received)} received`),
  );
}

function overTime({ steps, step_seconds: seconds, totals, currency }, asked) {
  const label = seconds * steps.length > 2 * 86400 ? day : minute;
  const columns = steps.map(({ start, verdicts, runs, input_tokens: read, output_tokens: written, cost }) => {
    const until = new Date(Date.parse(start) + seconds * 1000).toISOString();
    const spent = `${compact(read + written)} tokens${cost ? `, ${money(cost, currency)}` : ""}`;
    return {
      parts: VERDICTS.map(([verdict, tone]) => [tone, verdicts[verdict]]),
      title: `${dayAndMinute(start)}: ${counted(runs, "run")}, ${counted(verdicts.violation, "violation")}, ${spent}`,
      href: runs > 0 && address("runs", { service: asked.service, since: start, until }),
      label: label(start),
    };
  });
  const key = legend(
    VERDICTS.map(([verdict, tone, text]) => [tone, `${text} `, h("b", whole(totals.verdicts[verdict]))]),
  );
  return card(
    "Runs by verdict",
    key,
    totals.runs ? columnChart("Runs over time", columns) : empty("No run in this time."),
  );
}

function trips({ trips }, stopped, asked) {
  const items = trips.map(({ rule, enforced, runs }) => ({
    label: [words(rule ?? "lifted"), !enforced && muted(" (observed)")],
    count: runs,
    tone: enforced ? "bad" : "warn",
    href: address("runs", { ...asked, rule, reason: enforced ? "breaker" : "would_abort" }),
  }));
  const all = h("a", { href: address("runs", { ...asked, reason: "breaker" }) }, "All tripped runs");
  return card(
    "The breaker",
    stopped.runs.length > 0 && all,
    items.length > 0 && ranking(items),
    stopped.runs.length > 0 && table([RUN, OUTCOME], stopped.runs),
    !items.length && !stopped.runs.length && empty("The breaker has not tripped in this time."),
  );
}

function findings({ findings }, asked) {
  const items = findings.map(({ name, runs }) => ({
    label: words(name),
    count: runs,
    tone: "warn",
    href: address("runs", { ...asked, finding: name }),
  }));
  return card("Findings", null, items.length ? ranking(items) : empty("No findings."));
}
