// Shows the view that the address names, and keeps it fresh.
//
// A view exports `load(place, former)`, `title(data)`, `draw(data, place)` and, if it changes, `secondsFresh(data)`.

import { ROOT, currentQuery, go, runAddress } from "./address.js";
import { Refusal, get, send } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { sentence } from "./format.js";
import * as run from "./run/page.js";
import * as overview from "./views/overview.js";
import * as policy from "./views/policy.js";
import * as runs from "./views/runs.js";
import * as setup from "./views/setup.js";
import { signIn } from "./views/sign-in.js";

const VIEWS = new Map([
  ["", overview],
  ["runs", runs],
  ["policy", policy],
  ["setup", setup],
]);
const RETRY_SECONDS = 5;

const main = document.querySelector("main");
const notice = document.querySelector("#notice");
const jump = document.querySelector("#jump");
const signOut = document.querySelector("#sign-out");
let latest, timer, shown, shownPath;

function locate() {
  const [section, trace, ...rest] = location.pathname.slice(ROOT.length).split("/");
  const view = trace ? section === "runs" && !rest.length && run : VIEWS.get(section);
  return { view, section, trace, query: currentQuery() };
}

async function show({ isRefresh = false } = {}) {
  const place = (latest = locate());
  clearTimeout(timer);
  main.ariaBusy = String(!isRefresh);
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.pathname === ROOT + place.section ? "page" : null;
  }
  try {
    if (!place.view) throw new Refusal(404, "the console has no such page");
    const data = await place.view.load(place, isRefresh ? shown : null);
    if (place !== latest) return;
    const isNew = !isRefresh || JSON.stringify(data) !== JSON.stringify(shown);
    if (isNew) present(place.view.title(data), place.view.draw(data, { ...place, query: currentQuery() }));
    shown = data;
    fill(notice);
    refreshIn(place.view.secondsFresh?.(data));
  } catch (error) {
    if (place === latest) fail(error, isRefresh);
  } finally {
    if (place === latest) main.ariaBusy = "false";
  }
}

function present(title, content) {
  document.title = `${title} · Spanward`;
  if (shownPath === location.pathname) return redraw(main, content);
  fill(main, content);
  if (shownPath) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownPath = location.pathname;
}

function fail(error, isRefresh) {
  if (!(error instanceof Refusal)) reportError(error);
  if (error.status === 401) {
    shown = null;
    present("Sign in", signIn());
    onfocus = reloadIfSignedIn;
    return main.querySelector("[type=password]").focus();
  }
  const mayPass = error.status === 0 || error.status > 500;
  if (mayPass) refreshIn(RETRY_SECONDS);
  if (isRefresh && mayPass && shown) return fill(notice, `${sentence(error.message)} This page may be out of date.`);
  const title = error.status === 404 ? "Not here" : "That did not work";
  shown = null;
  present(
    title,
    h(".lone", h("h1", title), h("p", sentence(error.message)), h("a", { href: `${ROOT}runs` }, "See all runs")),
  );
}

/** A sign-in link opens in another tab, and the person then comes back to this one. */
function reloadIfSignedIn() {
  get("setup").then(
    () => location.reload(),
    () => {},
  );
}

function refreshIn(seconds) {
  const isInUse = () => document.hidden || document.querySelector("dialog[open]") || !getSelection().isCollapsed;
  if (seconds) timer = setTimeout(() => (isInUse() ? refreshIn(1) : show({ isRefresh: true })), seconds * 1000);
}

function follow(event) {
  const link = event.target.closest("a[href]:not([data-leaves], .skip)");
  const isPlain = !(event.defaultPrevented || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
  if (!link || !isPlain) return;
  event.preventDefault();
  if (link.pathname === location.pathname && link.search.startsWith("?span=")) run.reveal(link.search);
  else go(link.href);
}

/** People paste an id, and also a traceparent or a link that has one in it. */
jump.addEventListener("submit", (event) => {
  event.preventDefault();
  const pasted = jump.elements.trace.value.trim();
  go(runAddress(pasted.match(/[0-9a-f]{32}/i)?.[0] ?? pasted));
  jump.reset();
});

signOut.addEventListener("click", () => send("DELETE", "session").then(() => location.reload()));

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, select, dialog")) return;
  event.preventDefault();
  jump.elements.trace.focus();
});
addEventListener("click", follow);
addEventListener("navigated", () => show());
addEventListener("popstate", () => show());
addEventListener("outdated", () => show({ isRefresh: true }));

show();
get("setup").then(
  (said) => (signOut.hidden = !said.needs_admin_token),
  () => {},
);
