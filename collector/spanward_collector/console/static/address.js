// Addresses of views. All that a view shows follows from its address, so any of them can be shared.

/** Not always "/": a proxy may serve the console under a path. */
export const ROOT = new URL("../..", import.meta.url).pathname;

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return ROOT + path + (given.length ? `?${new URLSearchParams(given)}` : "");
}

export const runAddress = (traceId, span) => address(`runs/${encodeURIComponent(traceId)}`, { span });

export const conversationAddress = (id) => address("conversation", { id });

export const currentQuery = () => Object.fromEntries(new URLSearchParams(location.search));

export function pick(query, ...names) {
  return Object.fromEntries(names.map((name) => [name, query[name]]));
}

/** Notes where the reader is, for when they come back. */
export function markPlace() {
  const link = document.activeElement?.closest("main a")?.getAttribute("href");
  history.replaceState({ top: scrollY, link }, "");
}

/** `list` is the element to start reading at, when the target is another page of it. */
export function go(target, list) {
  markPlace();
  history.pushState(null, "", target);
  dispatchEvent(new CustomEvent("navigated", { detail: list }));
}

/** Has the present view load its data again. */
export const refresh = () => dispatchEvent(new Event("outdated"));
