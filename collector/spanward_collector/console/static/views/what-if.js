// Which stored runs other limits would have stopped, and the policy that has them.

import { address, go, pick } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { counted, percent, sentence, whole, words } from "../format.js";
import {
  card,
  choiceField,
  coverage,
  empty,
  note,
  pager,
  periodField,
  queryOf,
  snippet,
  table,
  tabs,
  textField,
} from "../parts.js";
import { OUTCOME, RUN, TOKENS, TURNS } from "./run-table.js";

const OFF = "off";

export async function loadWhatIf(query) {
  const budget = await get("budget", pick(query, "service", "budget"));
  const rules = Object.keys(budget.limits);
  const asked = pick(query, ...rules, "service", "budget", "since", "until", "show", "after");
  try {
    return {
      budget,
      asked,
      answer: rules.some((rule) => asked[rule]) && (await get("what-if", { ...asked, limit: 10 })),
    };
  } catch (error) {
    if (error.status !== 400) throw error;
    return { budget, asked, mistake: error.message };
  }
}

export function whatIf({ budget, asked, answer, mistake }, services) {
  const rules = Object.keys(budget.limits);

  function limit(rule) {
    const value = asked[rule] === OFF ? null : (asked[rule] ?? budget.limits[rule]);
    const label = sentence(words(rule)).slice(0, -1);
    return textField(label, rule, value, { placeholder: OFF, "aria-invalid": mistake?.includes(`${rule}:`) && "true" });
  }
  function onsubmit(event) {
    event.preventDefault();
    const query = queryOf(event.currentTarget);
    for (const rule of rules) query[rule] = query[rule].trim() || OFF;
    go(address("policy", { ...query, budget: asked.budget }));
  }
  /** Another service may have another budget, whose limits the form then starts from. */
  function onchange({ target, currentTarget: form }) {
    if (target.name === "service") go(address("policy", pick(queryOf(form), "service", "since", "until")));
  }
  return card(
    "What if",
    `Tries other limits for the budget “${budget.name}” on the stored runs, and changes nothing`,
    h(
      "form.filters",
      { onsubmit, onchange },
      choiceField("Service", "service", services, asked.service),
      periodField(asked, { any: true }),
      h(".limit-fields", rules.map(limit), h("button.primary", "Try it")),
    ),
    mistake && h("p.trouble", { role: "alert" }, sentence(mistake)),
    answer && [
      budget.mode === "observe" && note("This budget only observes. The count is of what it would stop if enforced."),
      result(asked, answer),
      h("p", "To apply these limits, put this in place of ", h("code", "budgets"), " in your policy."),
      snippet("Budgets as YAML", answer.yaml.trimEnd()),
    ],
  );
}

function result(asked, answer) {
  const { examined, stopped, stopped_successes: successes, spared, unknown } = answer;
  if (!examined) return coverage(answer.counted_in) ?? empty("There is no stored run to try it on.");
  const tab = (show, text) => [
    text,
    address("policy", { ...asked, show, after: null }),
    show === (asked.show ?? "stopped"),
  ];
  const byRule = Object.entries(answer.stopped_by).map(([rule, runs]) => `${words(rule)} ${whole(runs)}`);
  const why = ["Because", (run) => run.what_if.message];
  const share = `${whole(stopped)} of ${counted(examined, "stored run")} (${percent(stopped / examined)})`;
  return [
    h(
      "p.answer",
      { role: "status" },
      h("b", `${share} would have been stopped`),
      stopped ? `, ${whole(successes)} of which had succeeded. ` : ". ",
      `${whole(spared)} would have gone through.`,
    ),
    stopped > 0 && h("p.muted", `By rule: ${byRule.join(", ")}.`),
    coverage(answer.counted_in),
    answer.is_partial && note(`These are the newest ${whole(examined)}. Choose a service or a time to try older ones.`),
    tabs("Runs", [
      tab("stopped", `Stopped (${whole(stopped)})`),
      tab("unknown", `Cannot be judged (${whole(unknown)})`),
    ]),
    answer.runs.length
      ? table([RUN, why, ["Was", OUTCOME[1], "optional"], TURNS, TOKENS], answer.runs)
      : empty("None."),
    pager("policy", asked, answer.next),
  ];
}
