// Shows the view that the address names, and keeps it fresh.
//
// A view exports `load(place, former)`, `title(data)`, `draw(data, place)` and, if it changes, `secondsFresh(data)`.

import { ROOT, address, currentQuery, go, markPlace, pick, runAddress } from "./address.js";
import { Refusal, get, send } from "./api.js";
import { fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { redraw } from "./redraw.js";
import * as run from "./run/page.js";
import * as conversation from "./views/conversation.js";
import * as overview from "./views/overview.js";
import * as policy from "./views/policy.js";
import * as runs from "./views/runs.js";
import * as setup from "./views/setup.js";
import { signIn } from "./views/sign-in.js";

const VIEWS = new Map([
  ["", overview],
  ["runs", runs],
  ["conversation", conversation],
  ["policy", policy],
  ["setup", setup],
]);
const RETRY_SECONDS = 3;

const main = document.querySelector("main");
const notice = document.querySelector("#notice");
const jump = document.querySelector("#jump");
let latest, timer, shown, shownPath, isSigningOut;

function locate() {
  const [section, trace, ...rest] = location.pathname.slice(ROOT.length).split("/");
  const view = trace ? section === "runs" && !rest.length && run : VIEWS.get(section);
  return { view, section, trace, query: currentQuery() };
}

async function show({ isRefresh = false, list } = {}) {
  if (isSigningOut) return;
  const place = (latest = locate());
  clearTimeout(timer);
  main.ariaBusy = String(!isRefresh);
  if (!isRefresh) arriveAt(place);
  try {
    if (!place.view) throw new Refusal(404, "the console has no such page");
    const data = await place.view.load(place, isRefresh ? shown : null);
    if (place !== latest) return;
    if (!isRefresh || JSON.stringify(data) !== JSON.stringify(shown)) {
      const isRedrawn = shown && shownPath === location.pathname;
      const content = place.view.draw(data, { ...place, query: currentQuery(), isRedrawn });
      present(place.view.title(data), content, isRedrawn && { resetsForms: !isRefresh });
    }
    if (!isRefresh) resume(list);
    shown = data;
    fill(notice);
    refreshIn(place.view.secondsFresh?.(data));
  } catch (error) {
    if (place === latest) fail(error, isRefresh);
  } finally {
    if (place === latest) main.ariaBusy = "false";
  }
}

/** A dialog is about the view that opened it. The service and the time go along to the other views. */
function arriveAt({ section, query }) {
  document.querySelector("dialog")?.close();
  for (const link of document.querySelectorAll(".top nav a[data-section]")) {
    const { section: target, filtered } = link.dataset;
    link.ariaCurrent = target === section ? "page" : null;
    link.href = address(target, filtered === undefined ? {} : pick(query, "service", "since", "until"));
  }
}

function present(title, content, redrawing) {
  document.title = `${title} · Spanward`;
  if (redrawing) return redraw(main, content, redrawing);
  fill(main, content);
  if (shownPath && shownPath !== location.pathname) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownPath = location.pathname;
}

/** Goes to the top of a list's next page, or to where the reader was before. */
function resume(list) {
  if (list?.isConnected) {
    list.scrollIntoView();
    list.querySelector("tbody a, ol a")?.focus({ preventScroll: true });
  } else if (history.state) {
    scrollTo(0, history.state.top);
    const isLast = (link) => link.getAttribute("href") === history.state.link;
    [...main.querySelectorAll("a")].find(isLast)?.focus({ preventScroll: true });
  }
}

function presentAlone(title, ...content) {
  shown = null;
  fill(notice);
  present(title, h(".lone", h("h1", title), content));
}

function fail(error, isRefresh) {
  if (!(error instanceof Refusal)) reportError(error);
  if (error.status === 401) {
    shown = null;
    document.querySelector("dialog")?.close();
    fill(notice);
    present("Sign in", signIn());
    onfocus = reloadIfSignedIn;
    return main.querySelector("[type=password]").focus();
  }
  const mayPass = error.status === 0 || error.status > 500;
  if (mayPass) refreshIn(RETRY_SECONDS);
  if (isRefresh && mayPass && shown) return fill(notice, `${sentence(error.message)} This page may be out of date.`);
  const title = error.status === 404 ? "Not here" : "That did not work";
  presentAlone(title, h("p", sentence(error.message)), h("a", { href: address("runs") }, "See all runs"));
}

/** The runs leave the screen at once. Only the gateway can end the session, so it is asked until it answers. */
async function signOut() {
  isSigningOut = true;
  latest = null;
  clearTimeout(timer);
  main.ariaBusy = "false";
  if (shown) presentAlone("Signing out");
  try {
    await send("DELETE", "session");
  } catch (error) {
    if (error.status !== 401) {
      presentAlone("Signing out", h("p", sentence(error.message), " Your session ends as soon as it does."));
      return (timer = setTimeout(signOut, RETRY_SECONDS * 1000));
    }
  }
  location.reload();
}

/** A sign-in link opens in another tab, and the person then comes back to this one. */
function reloadIfSignedIn() {
  get("setup").then(
    () => location.reload(),
    () => {},
  );
}

function refreshIn(seconds) {
  if (seconds) timer = setTimeout(() => (document.hidden ? refreshIn(1) : show({ isRefresh: true })), seconds * 1000);
}

function follow(event) {
  const link = event.target.closest("a[href]:not([data-leaves], .skip)");
  const isPlain = !(event.defaultPrevented || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
  if (!link || !isPlain) return;
  event.preventDefault();
  if (link.pathname === location.pathname && link.search.startsWith("?span=")) run.reveal(link.search);
  else go(link.href, link.closest(".pager")?.closest("section"));
}

/** People paste an id, a traceparent or a link that has one in it. Anything else is words to search for. */
async function find(event) {
  event.preventDefault();
  const text = jump.elements.text.value.trim();
  const whole = text.match(/[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/i)?.[0];
  const mayBeginOne = !whole && /^[0-9a-f]{6,}$/i.test(text);
  jump.reset();
  const isRun = whole || (mayBeginOne && (await get(`runs/${text}`).catch(() => null)));
  go(isRun ? runAddress(whole ?? text) : address("runs", { words: text }));
}

jump.addEventListener("submit", find);
document.querySelector("#sign-out").addEventListener("click", signOut);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, select, dialog")) return;
  event.preventDefault();
  jump.elements.text.focus();
});
addEventListener("click", follow);
addEventListener("navigated", (event) => show({ list: event.detail }));
addEventListener("popstate", () => show());
addEventListener("outdated", () => show({ isRefresh: true }));
addEventListener("pagehide", markPlace);
history.scrollRestoration = "manual";

show();
get("setup").then(
  (said) => (document.querySelector("#sign-out").hidden = !said.needs_admin_token),
  () => {},
);
