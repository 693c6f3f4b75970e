import { address } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { amountOf, words } from "../format.js";
import { badge, card, empty, manualLink, muted, table, withCode } from "../parts.js";
import { loadWhatIf, whatIf } from "./what-if.js";

const NOT_RULES = ["name", "when", "mode"];

export const title = () => "Policy";

export async function load({ query }) {
  const [policy, choices, trial] = await Promise.all([get("policy"), get("filters"), loadWhatIf(query)]);
  return { policy, services: choices.service, trial };
}

export function draw({ policy, services, trial }) {
  return [
    h("header.heading", h("h1", "Policy")),
    budgets(policy.budgets),
    whatIf(trial, services),
    card("Everything in force", manualLink("policy", "Reference"), policy.sections.map(section)),
  ];
}

function budgets(all) {
  function appliesTo({ when: { attributes, ...named } }) {
    const conditions = [...Object.entries(named), ...Object.entries(attributes)].filter(
      ([, patterns]) => patterns.length,
    );
    return (
      conditions.map(([key, patterns]) => `${key} ${patterns.join(" or ")}`).join(", ") ||
      `${all.length > 1 ? "other" : "all"} runs`
    );
  }
  const item = (budget, place) =>
    h(
      "li",
      h(
        ".badges",
        h("b", budget.name),
        badge(budget.mode === "enforce" ? "live" : "warn", budget.mode),
        muted(appliesTo(budget)),
        all.length > 1 && h("a", { href: address("policy", { budget: place }) }, "Try other limits"),
      ),
      h(
        "dl.limits",
        Object.entries(budget)
          .filter(([key]) => !NOT_RULES.includes(key))
          .map(([rule, limit]) => h("", h("dt", words(rule)), h("dd", limit ? amountOf(rule, limit) : muted("off")))),
      ),
    );
  return card(
    "Budgets",
    all.length > 1 && "The first that matches applies",
    all.length ? h("ul.items", all.map(item)) : empty("None."),
  );
}

function section({ name, description, settings }) {
  const changed = settings.filter((setting) => !setting.is_default).length;
  const value = (setting) =>
    setting.value === null ? muted("none") : h(setting.is_default ? "code" : "code.set", setting.value);
  const columns = [
    ["Key", ({ key }) => h("code", key.slice(name.length).replace(/^\./, "") || name), "key"],
    ["Value", value, "value"],
    ["Meaning", (setting) => muted(withCode(setting.description)), "optional"],
  ];
  return h(
    "details.section",
    h(
      "summary",
      h("code", name),
      h("span.muted.optional", withCode(description)),
      changed > 0 && badge("live", `${changed} set`),
    ),
    table(columns, settings),
  );
}
