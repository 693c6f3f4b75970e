// Aborting and lifting. Each asks first, and for who and why.

import { refresh } from "../address.js";
import { send } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { field } from "../parts.js";

const ABORT = {
  name: "abort",
  label: "Abort…",
  proceed: "Abort the run",
  question: "Abort this run?",
  effect: "The agent is refused at its next checkpoint, and a guarded agent then undoes what the run did.",
  style: "danger",
};
const LIFT = {
  name: "lift",
  label: "Lift…",
  proceed: "Lift the abort",
  question: "Lift the abort?",
  effect: "The run may go on, with its whole budget again. An agent that has already ended is not restarted.",
  style: "primary",
};
const NAME_KEY = "spanward.name";

export function actions(run) {
  const action = run.is_stopped ? LIFT : run.can_abort && ABORT;
  return action && h("button", { id: "action", onclick: () => confirm(action, run.trace_id) }, action.label);
}

function confirm(action, traceId) {
  const name = localStorage.getItem(NAME_KEY);
  const by = h("input", { name: "by", value: name, required: true, maxlength: 100, autofocus: !name });
  const reason = h("input", {
    name: "reason",
    required: true,
    maxlength: 500,
    autocomplete: "off",
    autofocus: Boolean(name),
  });
  const trouble = h("p.trouble", { role: "alert" });
  const proceed = h(`button.${action.style}`, action.proceed);

  async function submit(event) {
    event.preventDefault();
    proceed.disabled = true;
    try {
      await send("POST", `runs/${traceId}/${action.name}`, { by: by.value, reason: reason.value });
      localStorage.setItem(NAME_KEY, by.value);
      dialog.close();
    } catch (error) {
      trouble.textContent = sentence(error.message);
    }
    proceed.disabled = false;
    refresh();
  }

  function leave() {
    dialog.remove();
    document.querySelector("#action")?.focus(); // the button that opened it may have been drawn anew
  }
  const dialog = h(
    "dialog",
    { "aria-label": action.question, onclose: leave },
    h(
      "form",
      { onsubmit: submit },
      h("h1", action.question),
      h("p", action.effect, " Your name and reason are recorded in the trace."),
      field("Your name", by),
      field("Reason", reason),
      trouble,
      h(".buttons", h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"), proceed),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
