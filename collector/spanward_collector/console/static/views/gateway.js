// The overview's cards about the gateway as it is this moment.

import { address } from "../address.js";
import { marked } from "../content.js";
import { h } from "../dom.js";
import { bytes, compact, dayAndMinute, money, percent, whole } from "../format.js";
import { badge, card, empty, meter, muted, note, pager, table } from "../parts.js";
import { outcomeBadges, runLink } from "./run-table.js";

const FILTER_OF_A_CAP = {
  "user.id": "user",
  "service.name": "service",
  "gen_ai.request.model": "model",
  "gen_ai.conversation.id": "conversation",
};

const used = (allowance) => (allowance.length ? h(".meters", allowance.map(meter)) : muted("no limits"));

export function openRuns({ runs, count, next }, query) {
  const state = (run) => h(".badges", outcomeBadges(run));
  const columns = [
    ["Run", runLink, "main"],
    ["State", state, "optional"],
    ["Budget used", (run) => [h(".instead", state(run)), used(run.allowance)], "broad"],
  ];
  return card(
    "Open runs",
    count > 0 && `${whole(count)} open, nearest to a limit first`,
    runs.length ? table(columns, runs) : empty("No run is open."),
    pager("", query, next, ["First", "Next"]),
  );
}

export function caps({ caps, count, unreachable }) {
  if (!caps.length && !unreachable?.length) return null;
  const holder = ({ per, value, hash }) => {
    const filter = FILTER_OF_A_CAP[per];
    const name = marked(value);
    const href = filter && address("runs", { [filter]: per === "user.id" ? hash : value, sort: "cost" });
    return h(".stack", href ? h("a", { href }, name) : name, muted(per));
  };
  const fullness = ({ unit, used, limit, near, every }) => {
    const amount = (number) => (unit === "tokens" ? compact(number) : money(number, unit));
    const share = used / limit;
    const text = `${amount(used)} of ${amount(limit)}${unit === "tokens" ? " tokens" : ""}`;
    return h(
      ".meter",
      h("span", h("b", percent(share)), ` ${text} `, muted(every === "day" ? "today" : `this ${every}`)),
      h(`.track.${share >= 1 ? "bad" : share >= near ? "warn" : ""}`, { "--share": Math.min(share, 1) }),
    );
  };
  const columns = [
    ["For", holder, "main"],
    ["Used", (cap) => [fullness(cap), cap.mode === "observe" && muted("only observed")], "broad"],
    ["Starts again", (cap) => dayAndMinute(cap.until), "time.number.optional"],
  ];
  return card(
    "Caps",
    count > caps.length ? `The fullest ${whole(caps.length)} of ${whole(count)}` : "The fullest first",
    unreachable?.length > 0 && note(`These members did not answer: ${unreachable.join(", ")}.`),
    table(columns, caps),
  );
}

export function destinations(health) {
  const state = ({ trouble, rejected_bytes: rejected }) =>
    h(
      ".badges",
      trouble ? [badge("bad", "Retrying"), muted(trouble)] : badge("good", "Healthy"),
      rejected > 0 && badge("warn", `${bytes(rejected)} rejected`),
    );
  const columns = [
    ["Destination", ({ name }) => h("code", name)],
    ["Health", state],
    ["Spans waiting", (one) => whole(one.waiting_spans), "number.optional"],
    [
      "Backlog",
      (one) => [bytes(one.backlog_bytes), h("span.muted.optional", ` of ${bytes(one.max_backlog_bytes)}`)],
      "number",
    ],
  ];
  return card("Destinations", null, table(columns, health.destinations));
}
