// Bar charts, made of elements so that they fit any width and follow the theme.

import { h } from "./dom.js";
import { compact, whole } from "./format.js";

/** Even and round, so that the line at half is round too. */
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= value && top % 2 === 0);
}

/**
 * A column is `{parts: [[tone, value]], title, href, label}`, and a mark is `{value, text}`.
 * The chart is one stop for Tab, and the arrow keys move within it.
 */
export function columnChart(name, columns, mark) {
  const total = ({ parts }) => parts.reduce((sum, [, value]) => sum + value, 0);
  const top = roundedUp(Math.max(...columns.map(total), mark?.value ?? 0));
  const bars = columns.map(({ parts, title, href }) =>
    h(
      href ? "a.column" : ".column",
      { href, title, "aria-label": href && title, tabindex: href && -1 },
      parts.map(([tone, value]) => value > 0 && h(`.part.${tone}`, { "--share": value / top })),
    ),
  );
  bars.findLast((bar) => bar.href)?.removeAttribute("tabindex");

  function move(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const links = [...event.currentTarget.querySelectorAll("a")];
    if (step) links[links.indexOf(event.target) + step]?.focus();
  }
  const line = (value, text) => h(".line", { "--share": value / top }, h("span", text));
  const every = Math.ceil(columns.length / (columns.some(({ label }) => label.length > 3) ? 5 : 12));
  return h(
    ".chart",
    { role: "group", "aria-label": name, onkeydown: move },
    h(
      ".plot",
      [0, top / 2, top].map((value) => line(value, compact(value))),
      bars,
      mark && h(".mark", { "--share": mark.value / top }, h("span", mark.text)),
    ),
    h(
      ".labels",
      { "aria-hidden": "true" },
      columns.map(({ label }, index) => h("", index % every === 0 && h("span", label))),
    ),
  );
}

export function legend(entries) {
  return h(
    ".legend",
    entries.map(([tone, ...text]) => h("span", h(`i.part.${tone}`), text)),
  );
}

/** An item is `{label, count, tone, href}`, and may have `values` to show in place of its count. */
export function ranking(items) {
  const most = Math.max(...items.map(({ count }) => count)) || 1;
  const row = ({ label, count, tone, href, values = [h("b", whole(count))] }) =>
    h(
      "li",
      { "data-key": href },
      h(href ? "a" : "", { href }, h("span", label), h(`.track.${tone}`, { "--share": count / most }), values),
    );
  return h("ul.ranking", { "--values": items[0].values?.length ?? 1 }, items.map(row));
}
