// How to connect an agent, and for each service what its spans let the gateway count.

import { address, runAddress } from "../address.js";
import { get } from "../api.js";
import { marked } from "../content.js";
import { h } from "../dom.js";
import { counted, whole, words } from "../format.js";
import { badge, card, empty, muted, note, withCode } from "../parts.js";
import { connecting, demo } from "./connecting.js";

const CHECK = "What is counted";

export const title = () => "Setup";
export const secondsFresh = ({ found }) => (found.examined ? 30 : 3);

export async function load() {
  const [setup, found] = await Promise.all([get("setup"), get("gaps")]);
  return { setup, found };
}

export function draw({ setup, found }) {
  return [h("header.heading", h("h1", "Setup")), check(found, setup), connecting(setup), demo()];
}

export function firstUse(setup) {
  const lead = "The gateway is listening. This page changes as soon as a span arrives.";
  const heading = h("header.heading", h("", h("h1", "Waiting for the first run"), h("p.muted", lead)));
  return [heading, demo(), connecting(setup)];
}

function check({ services, is_partial: isPartial }, { local_workspaces: local }) {
  if (!services.length) {
    const isStored = local.includes("hot") || local.includes("cold");
    return card(CHECK, null, empty(isStored ? "No run has settled yet." : "This needs a local copy of hot or cold."));
  }
  return card(
    CHECK,
    "By each service’s latest runs",
    isPartial && note("There are more services than could be checked. These ran most recently."),
    h("ul.items", services.map(service)),
  );
}

function service({ service: name, examined, counted: counts, blind, gaps }) {
  const share = (runs) => (runs < examined ? ` in ${whole(runs)} of ${whole(examined)}` : "");
  const found = Object.entries(counts).filter(([, runs]) => runs);
  const missing = Object.keys(counts).filter((what) => !counts[what]);
  const badges = (tone, entries) => entries.map(([what, runs]) => badge(tone, words(what) + share(runs)));
  const line = (term, ...details) => [h("dt", term), h("dd.badges", details)];
  const cure = ({ title, advice, runs, example }) =>
    h(
      "p",
      h("b", `${title}${share(runs)}. `),
      withCode(advice),
      " ",
      h("a", { href: runAddress(example) }, "See a run"),
    );
  return h(
    "li",
    { "aria-label": name || "No service name" },
    h(
      ".badges",
      h("a", { href: address("runs", { service: name }) }, h("b", marked(name || "No service name"))),
      muted(`${counted(examined, "run")} checked`),
    ),
    h(
      "dl.coverage",
      line("Counted", badges("good", found), !found.length && muted("nothing")),
      missing.length > 0 && line("Not seen", muted(missing.map(words).join(", "))),
      line("Blind rules", badges("warn", Object.entries(blind)), !Object.keys(blind).length && muted("none")),
      gaps.length > 0 && line("To fix", gaps.map(cure)),
    ),
  );
}
