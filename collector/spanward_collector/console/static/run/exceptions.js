// The spans that failed, under the spans that lead to them.

import { runAddress } from "../address.js";
import { marked } from "../content.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { card } from "../parts.js";
import { indent, label } from "./labels.js";

const MOST_SHOWN = 50;

export function exceptionTree(run, spans) {
  const failed = spans.filter((span) => span.error);
  if (!failed.length) return null;
  const byId = new Map(spans.map((span) => [span.span_id, span]));
  const shown = new Set();
  for (let span of failed.slice(-MOST_SHOWN)) {
    for (; span && !shown.has(span); span = byId.get(span.parent_id)) shown.add(span);
  }
  const row = (span) =>
    h(
      "li",
      { "--depth": indent(span) },
      h("a", { href: runAddress(run.trace_id, span.span_id) }, label(span)),
      span.error && h("span.error", marked(oneLine(span.error))),
    );
  const aside = [failed.length > MOST_SHOWN && `The last ${MOST_SHOWN} of `, counted(failed.length, "failed span")];
  return card("Exception tree", aside, h("ul.exceptions.tall", spans.filter((span) => shown.has(span)).map(row)));
}

export function oneLine({ type, line }) {
  return (line.startsWith(type) ? line : [type, line].filter(Boolean).join(": ")) || "failed";
}
