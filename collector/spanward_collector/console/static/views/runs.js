import { address, conversationAddress, pick } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { words } from "../format.js";
import {
  choiceField,
  empty,
  field,
  filterForm,
  manualLink,
  note,
  pager,
  periodField,
  reasonChoice,
  select,
  textField,
} from "../parts.js";
import { runTable } from "./run-table.js";

const CHOICES = {
  service: ["Service"],
  agent: ["Agent"],
  model: ["Model"],
  tool: ["Tool"],
  reason: ["Reason", reasonChoice],
  rule: ["Rule", words],
  finding: ["Finding", words],
};
const KEYS = [...Object.keys(CHOICES), "words", "user", "conversation", "since", "until"];
const ORDERS = [
  ["", "Newest"],
  ["cost", "Highest cost"],
  ["tokens", "Most tokens"],
  ["turns", "Most turns"],
  ["duration", "Longest"],
];

export const title = () => "Runs";
export const secondsFresh = ({ runs, asked }) => (!runs.length ? 3 : asked.sort || asked.after ? 60 : 10);

export async function load({ query }) {
  const asked = pick(query, ...KEYS, "sort", "after");
  const [page, choices, setup] = await Promise.all([get("runs", asked), get("filters"), get("setup")]);
  return { ...page, choices, asked, local: setup.local_workspaces };
}

export function draw({ runs, next, choices, asked, local }) {
  const isFiltered = KEYS.some((key) => asked[key]);
  const clear = () => h("a", { href: address("runs") }, "Clear the filters");
  const nothing = isFiltered
    ? empty("No run matches. ", asked.words && "Words are found only in runs that were kept in full. ", clear())
    : empty("No run is stored yet. ", h("a", { href: address("setup") }, "Point an agent here"));
  const read = asked.conversation && h("a", { href: conversationAddress(asked.conversation) }, "Read the conversation");
  const sortedBy = (sort) => address("runs", { ...asked, sort, after: null });
  return [
    h("header.heading", h("h1", "Runs"), runs.length > 0 && read, isFiltered && clear()),
    !local.includes("cold") &&
      note(
        `This lists only what is stored locally: ${local.join(" and ") || "nothing"}. `,
        manualLink("console#when-workspaces-are-not-local", "Keep a local copy"),
      ),
    filterForm("runs", [
      textField("Words", "words", asked.words, { type: "search", placeholder: "in payloads" }),
      textField("User", "user", asked.user, { placeholder: "id or hash" }),
      textField("Conversation", "conversation", asked.conversation, { placeholder: "id" }),
      periodField(asked, { any: true }),
      Object.entries(CHOICES).map(([name, [label, text]]) =>
        choiceField(label, name, choices[name], asked[name], text),
      ),
      field("Order", select("sort", ORDERS, asked.sort)),
    ]),
    h(
      "section.card.flush",
      { "aria-label": "Runs" },
      runs.length ? runTable(runs, asked.sort, sortedBy) : nothing,
      pager("runs", asked, next, asked.sort && ["Largest", "Smaller"]),
    ),
  ];
}
