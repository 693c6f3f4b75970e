// Pieces that several views share.

import { address, go } from "./address.js";
import { h } from "./dom.js";
import { amountOf, dayAndMinute, words } from "./format.js";

const REASONS = new Map([
  ["breaker", ["bad", "Tripped"]],
  ["escalation", ["bad", "Escalated"]],
  ["guardrail", ["bad", "Guardrail"]],
  ["error", ["warn", "Error"]],
  ["would_abort", ["warn", "Would stop"]],
  ["sampled", ["plain", "Sampled"]],
]);
const ABORTS = { stopped: ["bad", "Stopped"], lifted: ["live", "Lifted"] };
const MOST_IN_A_LIST = 200;
const PERIODS = {
  "1h": "Last hour",
  "6h": "Last 6 hours",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
};

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const toneOf = (reason) => (reason ? (REASONS.get(reason)?.[0] ?? "warn") : "good");
const reasonText = (reason) => REASONS.get(reason)?.[1] ?? words(reason);
export const reasonChoice = (reason) => (reason === "breaker" ? "Stopped, tripped or lifted" : reasonText(reason));

/** A run is "stopped" only if its agent was told of the abort. */
export function reasonBadge(reason, abort) {
  return badge(...((reason === "breaker" && ABORTS[abort]) || [toneOf(reason), reasonText(reason)]));
}

export const muted = (...text) => h("span.muted", text);
export const empty = (...text) => h("p.empty", text);
export const note = (...text) => h("p.note", text);
export const manualLink = (page, text) => h("a", { href: address(`docs/${page}`), "data-leaves": true }, text);

/** For the gateway's own texts, which are written for the manual too. */
export function withCode(markdown) {
  const text = (markdown ?? "").replace(/\[([^\]]+)\]\([^)]+\)/g, "$1");
  return text.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));
}

export function card(title, aside, ...content) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), aside && h(".aside", aside)), content);
}

export function figure(label, value, detail, tone = "") {
  return h(`.figure.${tone}`, h("h2", label), h("strong", value), h("p", detail));
}

/** A column is `[heading, cell, classes, isSorted]`. */
export function table(columns, rows) {
  const heading = ([text, , classes = "", isSorted]) =>
    h(`th.${classes}`, { scope: "col", "aria-sort": isSorted && "descending" }, text);
  const line = (row) =>
    h(
      "tr",
      { "data-key": row.trace_id },
      columns.map(([, cell, classes = ""]) => h(`td.${classes}`, cell(row))),
    );
  return h(".table", h("table", h("thead", h("tr", columns.map(heading))), h("tbody", rows.map(line))));
}

export function meter({ rule, used, limit }) {
  const share = used / limit;
  const tone = share > 1 ? "bad" : share >= 0.8 ? "warn" : "";
  return h(
    ".meter",
    h("span", `${amountOf(rule, used)} of ${amountOf(rule, limit)} `, muted(words(rule))),
    h(`.track.${tone}`, { "--share": Math.min(share, 1) }),
  );
}

export function field(label, control, ...more) {
  return h("label.field", { "data-key": label }, h("span", label), control, more);
}

export function textField(label, name, value, properties = {}, ...more) {
  const usual = { name, id: name, value, autocomplete: "off", spellcheck: "false" };
  return field(label, h("input", { ...usual, ...properties }), more);
}

/** `choices` are pairs of a value and its label. A value that is not among them is added. */
export function select(name, choices, chosen = "") {
  const all = choices.some(([value]) => value === chosen) ? choices : [...choices, [chosen, chosen]];
  return h(
    "select",
    { name, id: name },
    all.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

/** With too many values for a list, any can be typed. */
export function choiceField(label, name, values, chosen, textOf = String) {
  if (values.length <= MOST_IN_A_LIST) {
    return field(label, select(name, [["", "Any"], ...values.map((value) => [value, textOf(value)])], chosen));
  }
  const options = values.map((value) => h("option", { value }));
  const list = `${name}-choices`;
  return textField(label, name, chosen, { list, placeholder: "Any" }, h("datalist", { id: list }, options));
}

/** A fixed period, as from a bar of the chart, stands as one more choice. */
export function periodField({ since = "", until }, { any = false } = {}) {
  const choices = [...(any ? [["", "Any time"]] : []), ...Object.entries(PERIODS)];
  const shown = (time) => (time && /^\d{4}-/.test(time) && Date.parse(time) ? dayAndMinute(time) : time);
  if (until) choices.push([`${since}/${until}`, `${shown(since) || "Up"} to ${shown(until)}`]);
  return field("Time", select("period", choices, until ? `${since}/${until}` : since));
}

/** A form's values as a query. */
export function queryOf(form) {
  const { period, ...values } = Object.fromEntries(new FormData(form));
  const [since, until] = period.split("/");
  return { ...values, since, until };
}

/** A form whose values, with those that are `fixed`, are the query of the view at `path`. */
export function filterForm(path, fields, fixed = {}) {
  function apply(event) {
    event.preventDefault();
    const target = address(path, { ...fixed, ...queryOf(event.currentTarget) });
    if (target !== location.pathname + location.search) go(target);
  }
  // Enter submits a form with several text fields only if it has a button.
  return h("form.filters", { onsubmit: apply, onchange: apply }, fields, h("button", { hidden: true }));
}

export function pager(path, query, next, [first, following] = ["Newest", "Older"]) {
  return (
    (query.after || next) &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      query.after && h("a.button", { href: address(path, { ...query, after: null }) }, first),
      next && h("a.button", { href: address(path, { ...query, after: next }) }, following),
    )
  );
}

export function tabs(name, entries) {
  const tab = ([text, href, isCurrent]) => h("a", { href, "aria-current": isCurrent && "true" }, text);
  return h("nav.tabs", { "aria-label": name }, entries.map(tab));
}

/** Text to be pasted elsewhere. */
export function snippet(name, ...lines) {
  const text = lines
    .flat()
    .filter((line) => line !== false)
    .join("\n");
  return h(".lines", { role: "group", "aria-label": name }, h("pre.content", text), copyButton(text));
}

export function copyButton(text, label = "Copy") {
  async function copy({ currentTarget: button }) {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1500);
  }
  return navigator.clipboard && h("button.quiet", { type: "button", onclick: copy }, label);
}

/** Says so when the counts are not of every run. */
export function coverage(countedIn) {
  if (countedIn === "cold") return null;
  const what = countedIn
    ? "Only the hot workspace is local, so this counts the runs that were kept in full and no others. "
    : "Neither hot nor cold is local, so runs are not counted here. A link from an alert still works. ";
  return note(what, manualLink("console#when-workspaces-are-not-local", "Keep a local copy"));
}
