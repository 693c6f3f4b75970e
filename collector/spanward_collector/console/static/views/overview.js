import { address, pick, runAddress } from "../address.js";
import { get } from "../api.js";
import { columnChart, legend, ranking } from "../charts.js";
import { h } from "../dom.js";
import {
  bytes,
  compact,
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
import { card, choiceField, coverage, empty, figure, filterForm, muted, periodField } from "../parts.js";
import { destinations, openRuns } from "./gateway.js";
import { firstUse } from "./setup.js";

const VERDICTS = [
  ["violation", "bad", "Violation"],
  ["full", "warn", "Kept in full"],
  ["metadata", "plain", "Metadata only"],
];

export const title = () => "Overview";
export const secondsFresh = ({ setup }) => (setup ? 2 : 10);

export async function load({ query }) {
  const asked = { ...pick(query, "until", "service"), since: query.since || "24h" };
  const [counts, health, open, choices] = await Promise.all([
    get("overview", asked),
    get("health"),
    get("open-runs", { limit: 8, after: query.open }),
    get("filters"),
  ]);
  const isUnused = counts.counted_in && !counts.has_runs && !health.open_runs;
  return { asked, counts, health, open, services: choices.service, setup: isUnused && (await get("setup")) };
}

export function draw({ asked, counts, health, open, services, setup }, { query }) {
  const obstacle = health.obstacle && h("p.note.bad", { role: "alert" }, sentence(`Not ready: ${health.obstacle}`));
  if (setup) return [obstacle, firstUse(setup), destinations(health)];
  const filters = filterForm("", [choiceField("Service", "service", services, asked.service), periodField(asked)]);
  return [
    h("header.heading", h("h1", "Overview"), counts.counted_in && filters),
    obstacle,
    health.gaps.map(({ title, advice, example }) =>
      h("p.note.warn", h("b", `${title}. `), `${advice} `, h("a", { href: runAddress(example) }, "See a run")),
    ),
    coverage(counts.counted_in),
    counts.counted_in && [
      figures(counts),
      overTime(counts, asked),
      h(".pair", trips(counts, asked), findings(counts, asked)),
    ],
    openRuns(open, health, query),
    destinations(health),
  ];
}

function figures({ totals, trips }) {
  const stopped = trips.reduce((sum, trip) => sum + (trip.enforced ? trip.runs : 0), 0);
  const { input_tokens: read, output_tokens: written, bytes_saved: saved, bytes_received: received } = totals;
  return h(
    ".figures",
    figure("Runs", whole(totals.runs), `${whole(stopped)} stopped by the breaker`),
    figure("Tokens", compact(read + written), `${compact(read)} in, ${compact(written)} out`),
    figure(
      "Cost",
      totals.cost ? money(totals.cost) : "–",
      totals.cost ? (totals.unpriced_runs ? "at least: some calls have no price" : "at known prices") : totals.unpriced_runs ? "no price is known" : "no model was called",
    ),
    figure("Saved by pruning", bytes(saved), `${percent(saved / received || 0)} of ${bytes(received)} received`),
  );
}

function overTime({ steps, step_seconds: seconds, totals }, asked) {
  const label = seconds * steps.length > 2 * 86400 ? day : minute;
  const columns = steps.map(({ start, verdicts, runs, input_tokens: read, output_tokens: written, cost }) => {
    const until = new Date(Date.parse(start) + seconds * 1000).toISOString();
    const spent = `${compact(read + written)} tokens${cost ? `, cost ${money(cost)}` : ""}`;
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

function trips({ trips }, asked) {
  const items = trips.map(({ rule, enforced, runs }) => ({
    label: [words(rule), !enforced && muted(" (observed)")],
    count: runs,
    tone: enforced ? "bad" : "warn",
    href: address("runs", { ...asked, rule, reason: enforced ? "breaker" : "would_abort" }),
  }));
  return card("Trips by rule", null, items.length ? ranking(items) : empty("The breaker has not tripped."));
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
