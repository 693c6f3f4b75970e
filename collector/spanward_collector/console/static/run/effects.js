// Each write that the guard saw, gravest first, and what became of it.

import { runAddress } from "../address.js";
import { marked } from "../content.js";
import { h } from "../dom.js";
import { counted, whole } from "../format.js";
import { badge, card, muted, table } from "../parts.js";

const FATES = {
  stranded: ["bad", "Not undone"],
  in_doubt: ["bad", "In doubt"],
  accepted: ["live", "Accepted"],
  stands: ["live", "Stands"],
  undone: ["good", "Undone"],
  no_change: ["plain", "Changed nothing"],
};

export function sideEffects({ side_effects: all, trace_id: traceId }) {
  if (!all?.effects.length) return null;
  const link = (span, ...text) => h("a", { href: runAddress(traceId, span) }, text);
  const write = ({ span_id: span, tool, arguments: given, branch, attempts }) =>
    h(
      ".stack",
      link(span, marked(tool)),
      given && h("code.muted", marked(given)),
      branch && muted(marked(`in ${branch}`)),
      attempts > 1 && muted(counted(attempts, "attempt")),
    );
  const attempt = ({ span_id: span, by_way_of: way, worked, error }) =>
    h("span", link(span, `${way ?? "undo"} ${worked ? "worked" : "failed"}`), !worked && error && marked(`: ${error}`));
  const undoing = ({ undos, reversibility, fate, record, needs_a_person: isOpen }) =>
    h(
      ".stack",
      undos.length
        ? undos.map(attempt)
        : muted(
            fate === "no_change"
              ? "needs no undo"
              : reversibility === "irreversible"
                ? "has no undo"
                : "no undo was run",
          ),
      isOpen && record && h("code", record),
    );
  const columns = [
    ["Write", write],
    ["Now", (one) => h(".badges", badge(...FATES[one.fate]), one.needs_a_person && badge("bad", "Needs a person"))],
    ["Undo", undoing],
  ];
  const total = Object.values(all.counts).reduce((sum, count) => sum + count);
  const aside = total > all.effects.length && `The gravest ${whole(all.effects.length)} of ${whole(total)}`;
  return card("Side effects", aside, h(".effects", table(columns, all.effects)));
}
