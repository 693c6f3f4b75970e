import { send } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { field } from "../parts.js";

/** It stands in for the view at the present address, which a reload then shows. */
export function signIn() {
  const token = h("input", { type: "password", name: "token", autocomplete: "current-password", required: true });
  const trouble = h("p.trouble", { role: "alert" });

  async function submit(event) {
    event.preventDefault();
    try {
      await send("POST", "session", { token: token.value });
      location.reload();
    } catch (error) {
      trouble.textContent = sentence(error.message);
      token.select();
    }
  }
  return h(
    "form.lone",
    { onsubmit: submit },
    h("h1", "Sign in"),
    h(
      "p",
      "Run ",
      h("code", "spanward console"),
      " where the gateway was started, and open the link that it prints. A link works for an hour.",
    ),
    h(
      "p",
      "Or give one of the policy’s ",
      h("code", "access.admin_tokens"),
      ". If it has none, the token is in the file ",
      h("code", "admin.token"),
      " in the data folder.",
    ),
    h("input", { name: "username", autocomplete: "username", value: "admin", hidden: true }), // for password managers
    field("Admin token", token),
    trouble,
    h("button.primary", "Sign in"),
  );
}
