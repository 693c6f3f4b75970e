// What someone who was paged asks next: what it cost, what it changed, and whether the agent has stopped.

import { h } from "../dom.js";
import { costOf, counted, whole, words } from "../format.js";
import { figure, manualLink, meter } from "../parts.js";

export function answers(run) {
  return h(".figures", cost(run), changes(run), run.reasons.includes("breaker") && heard(run), allowance(run));
}

function cost(run) {
  if (run.turns === null) return figure("What it cost", "Not known", "The run’s summary is not here.");
  const tokens = run.input_tokens + run.output_tokens;
  const failed = run.tool_failures ? ` (${whole(run.tool_failures)} failed)` : "";
  const steps = `${counted(run.turns, "turn")}, ${counted(run.tool_calls, "tool call")}${failed}`;
  const blind = run.blind.length ? `. Too little is recorded to judge ${run.blind.map(words).join(" or ")}.` : "";
  if (run.blind.includes("turns")) return figure("What it cost", "Not known", "No span is known as a model call.");
  const spent = tokens || !(run.turns || run.blind.includes("tokens")) ? counted(tokens, "token") : "No usage reported";
  return figure("What it cost", spent + (run.min_cost ? ` · ${costOf(run)}` : ""), steps + blind);
}

function changes(run) {
  const { side_effects: effects, tool_calls: calls, why_no_payloads: isPruned, is_open: isOpen, workspaces } = run;
  const answer = (...said) => figure("What it changed", ...said);
  if (!effects) {
    if (isPruned && (isOpen || !workspaces.some((name) => name !== "breaker")))
      return answer("Not known", "Its spans are not here.");
    if (!calls) return answer("Nothing seen", "It called no tool.");
    return answer("Not recorded", [
      "Only ",
      manualLink("undo", "the guard"),
      " tells writes from reads, and undoes them.",
    ]);
  }
  const { stranded, in_doubt: doubtful, accepted, stands, undone } = effects.counts;
  const parts = { "could not be undone": stranded, "in doubt": doubtful, accepted, standing: stands, undone };
  const detail = Object.entries(parts)
    .flatMap(([text, count]) => (count ? `${whole(count)} ${text}` : []))
    .join(", ");
  if (stranded || doubtful) return answer(`${counted(stranded + doubtful, "change")} to check`, detail, "bad");
  if (stands || accepted) {
    return answer(`${counted(stands + accepted, "change")} standing`, detail, stands && run.is_stopped ? "warn" : "");
  }
  if (undone) return answer("All undone", `${counted(undone, "change")} made and reversed`, "good");
  return answer("Nothing", "No guarded tool wrote anything.");
}

function heard({ agent_told: told, is_open: isOpen, is_stopped: isStopped, has_ended: hasEnded }) {
  const answer = (...said) => figure("Did the agent hear the abort?", ...said);
  if (told) return answer("Yes", "A checkpoint told it to stop.", "good");
  if (told === null) return answer("Not known", "The run’s summary is not here.");
  if (isOpen && isStopped && !hasEnded) {
    return answer("Not yet", "It hears at its next checkpoint, if it makes one.", "warn");
  }
  return answer(
    "No",
    ["It made no ", manualLink("guard", "checkpoint"), " afterwards, so nothing held it back."],
    "warn",
  );
}

function allowance({ allowance, is_stopped: isStopped }) {
  return (
    allowance?.length > 0 && !isStopped && h(".figure", h("h2", "Budget used"), h(".meters", allowance.map(meter)))
  );
}
