// Who spent most in a period.

import { address } from "../address.js";
import { get } from "../api.js";
import { ranking } from "../charts.js";
import { marked } from "../content.js";
import { h } from "../dom.js";
import { compact, costOf } from "../format.js";
import { newPatience } from "../patience.js";
import { card, empty, muted, tabs } from "../parts.js";

const KINDS = { service: "Services", agent: "Agents", model: "Models", user: "Users" };
const [FEW, MANY] = [5, 50];
const patiently = newPatience();

/** Adding up a month can take long. */
export function loadSpend(asked, { rank, all }) {
  async function askInTurn() {
    const answers = [];
    for (const by of Object.keys(KINDS)) {
      answers.push(await get("spend", { ...asked, by, sort: rank, limit: (by === all ? MANY : FEW) + 1 }));
    }
    return answers;
  }
  return patiently(JSON.stringify([asked, rank, all]), askInTurn);
}

export function spend(answers, asked, query) {
  const byTokens = query.rank === "tokens";
  const order = (text, rank) => [text, address("", { ...query, rank }), byTokens === Boolean(rank)];
  const ranked = Object.keys(KINDS).map((by, index) => answers && spenders(by, answers[index], asked, query));
  return card(
    "Spend",
    tabs("Rank by", [order("By cost", null), order("By tokens", "tokens")]),
    answers ? h(".spend", ranked) : empty("Adding up…"),
  );
}

function spenders(by, { rows, currency }, asked, query) {
  const tokensOf = (row) => row.input_tokens + row.output_tokens;
  const spending = rows.filter(tokensOf);
  const sort = query.rank === "tokens" || !rows.some((row) => row.cost) ? "tokens" : "cost";
  const item = (row) => ({
    label: row.name === null ? muted(`no ${by} named`) : marked(row.name),
    count: sort === "cost" ? (row.cost ?? 0) : tokensOf(row),
    tone: row.name === null ? "plain" : "live",
    href: row.name !== null && address("runs", { ...asked, [by]: row.name, sort }),
    values: [
      h(sort === "tokens" ? "b" : "span.muted", compact(tokensOf(row))),
      h(
        sort === "cost" ? "b" : "span.muted",
        costOf({ cost: row.unpriced_runs ? null : row.cost, min_cost: row.cost, currency }),
      ),
    ],
  });
  const isAll = query.all === by;
  const more = (isAll || spending.length > FEW) && address("", { ...query, all: isAll ? null : by });
  return h(
    "section",
    { "aria-label": KINDS[by] },
    h(
      "header",
      h("h3", KINDS[by]),
      more && h("a", { href: more }, isAll ? "Fewer" : "More"),
      muted("Tokens"),
      muted("Cost"),
    ),
    spending.length ? ranking(spending.slice(0, isAll ? MANY : FEW).map(item)) : muted("Nothing was spent."),
  );
}
