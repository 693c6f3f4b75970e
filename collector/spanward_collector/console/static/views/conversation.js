// A conversation of several runs, from its first message.

import { address, pick } from "../address.js";
import { get } from "../api.js";
import { marked } from "../content.js";
import { h } from "../dom.js";
import { costOf, counted } from "../format.js";
import { note, pager } from "../parts.js";
import { transcript } from "../transcript.js";

export const title = ({ asked }) => `Conversation ${asked.id}`;
export const secondsFresh = ({ said }) => (said.next ? 0 : 10);

export async function load({ query }) {
  const asked = pick(query, "id", "after");
  return { asked, said: await get("conversation", asked) };
}

export function draw({ asked, said }) {
  const facts = [
    h("a", { href: address("runs", { conversation: asked.id }) }, counted(said.runs, "run")),
    counted(said.turns, "turn"),
    counted(said.tokens, "token"),
    said.cost === null && !said.min_cost ? "cost unknown" : costOf(said),
  ].map((fact) => h("span", fact));
  return [
    h("header.heading", h("", h("h1", marked(title({ asked }))), h("p.facts", facts))),
    said.is_partial && note(`These are its latest ${counted(said.runs, "run")}.`),
    h(
      "section.card",
      { "aria-label": "Conversation" },
      transcript(said.entries, said.currency, asked.after),
      pager("conversation", asked, said.next, ["First", "Later"]),
    ),
  ];
}
