// The run's spans as a tree against time. Only the rows in sight exist, so a run of any size opens at once.

import { address, currentQuery } from "../address.js";
import { fill, h } from "../dom.js";
import { duration } from "../format.js";
import { oneLine } from "./exceptions.js";
import { indent, label } from "./labels.js";

const ROW_HEIGHT = 28;
const MOST_IN_SIGHT = 20;
const MARGIN = 10;

export class Waterfall {
  #spans;
  #onSelect;
  #length;
  #folded = new Set();
  #rows;
  #selected;
  #body = h(".rows");

  /** `spans` come depth first. */
  constructor(traceId, spans, onSelect) {
    this.traceId = traceId;
    this.#onSelect = onSelect;
    const listeners = { onscroll: () => this.#paint(), onkeydown: (event) => this.#press(event) };
    const look = { "--row": `${ROW_HEIGHT}px`, "--most": MOST_IN_SIGHT };
    this.element = h(
      ".waterfall",
      { id: "waterfall", role: "tree", "aria-label": "Spans", tabindex: 0, ...look, ...listeners },
      this.#body,
    );
    this.#take(spans);
  }

  begin(spanId, { isAskedFor }) {
    this.#selected = this.#rows.find((span) => span.span_id === spanId) ?? this.#rows[0];
    this.#onSelect(this.#selected);
    this.#paint();
    requestAnimationFrame(() => {
      if (isAskedFor) return this.reveal(spanId);
      this.element.scrollTop = (this.#rows.indexOf(this.#selected) - MOST_IN_SIGHT / 2) * ROW_HEIGHT;
    });
  }

  /** What is folded, scrolled and selected stays. */
  update(spans) {
    this.#take(spans);
    const same = this.#spans.find((span) => span.span_id === this.#selected.span_id);
    this.#selected = same ?? this.#rows[0];
    if (!same) this.#onSelect(this.#selected);
    this.#paint();
  }

  #take(spans) {
    this.#spans = spans.map((span, index) => ({ ...span, isParent: spans[index + 1]?.depth > span.depth }));
    // A person's abort or lift can come hours after the run, and would squeeze it into a corner.
    this.#length = spans.reduce(
      (end, one) => (one.kind === "breaker" ? end : Math.max(end, one.offset + one.seconds)),
      1e-6,
    );
    this.#list();
  }

  reveal(spanId) {
    this.#folded.clear();
    this.#list();
    this.#select(this.#rows.find((span) => span.span_id === spanId));
    this.element.closest("section").scrollIntoView();
    this.element.focus({ preventScroll: true });
  }

  #list() {
    let foldedAt = Infinity;
    this.#rows = this.#spans.filter((span) => {
      if (span.depth > foldedAt) return false;
      foldedAt = this.#folded.has(span.span_id) ? span.depth : Infinity;
      return true;
    });
    this.#body.style.setProperty("--rows", this.#rows.length);
  }

  #select(span) {
    if (span && span !== this.#selected) {
      this.#selected = span;
      history.replaceState(null, "", address(`runs/${this.traceId}`, { ...currentQuery(), span: span.span_id }));
      this.#onSelect(span);
    }
    const { scrollTop, clientHeight } = this.element;
    const top = this.#rows.indexOf(this.#selected) * ROW_HEIGHT;
    this.element.scrollTop = Math.min(Math.max(scrollTop, top + ROW_HEIGHT - clientHeight), top);
    this.#paint();
  }

  #toggle(span) {
    if (!this.#folded.delete(span.span_id)) this.#folded.add(span.span_id);
    this.#list();
    return span;
  }

  #press(event) {
    const [rows, span] = [this.#rows, this.#selected];
    const at = rows.indexOf(span);
    const isFolded = this.#folded.has(span.span_id);
    const moves = {
      ArrowDown: () => rows[at + 1],
      ArrowUp: () => rows[at - 1],
      PageDown: () => rows[at + MOST_IN_SIGHT] ?? rows.at(-1),
      PageUp: () => rows[at - MOST_IN_SIGHT] ?? rows[0],
      Home: () => rows[0],
      End: () => rows.at(-1),
      ArrowRight: () => (isFolded ? this.#toggle(span) : span.isParent && rows[at + 1]),
      ArrowLeft: () =>
        span.isParent && !isFolded ? this.#toggle(span) : rows.slice(0, at).findLast((one) => one.depth < span.depth),
    };
    if (!moves[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#select(moves[event.key]());
  }

  #paint() {
    const first = Math.max(Math.floor(this.element.scrollTop / ROW_HEIGHT) - MARGIN, 0);
    const inSight = this.#rows.slice(first, first + MOST_IN_SIGHT + 2 * MARGIN);
    fill(
      this.#body,
      inSight.map((span, index) => this.#row(span, first + index)),
    );
    this.element.setAttribute("aria-activedescendant", `span-${this.#selected.span_id}`);
  }

  #row(span, index) {
    const isAbort = span.kind === "breaker" && span.name !== "spanward.lift";
    const tone = span.error || span.is_guardrail_hit || isAbort ? "failed" : "";
    const place = { "--from": Math.min(span.offset / this.#length, 1), "--share": span.seconds / this.#length };
    return h(
      `.row.${tone}`,
      {
        id: `span-${span.span_id}`,
        role: "treeitem",
        title: span.error ? `${span.name}: ${oneLine(span.error)}` : span.name,
        "aria-level": span.depth + 1,
        "aria-selected": String(span === this.#selected),
        "aria-expanded": span.isParent && String(!this.#folded.has(span.span_id)),
        "--index": index,
        "--depth": indent(span),
        onclick: ({ target }) => this.#select(span.isParent && target.matches(".fold") ? this.#toggle(span) : span),
      },
      h(
        ".name",
        h("span.fold"),
        label(span),
        span.error && h("span.sign", "failed"),
        span.is_guardrail_hit && h("span.sign", "guardrail"),
      ),
      h(".lane", h(`.bar.${span.kind}`, place)),
      h(".took", span.kind !== "breaker" && duration(span.seconds)),
    );
  }
}
