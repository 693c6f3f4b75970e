// Brings a page up to date by changing only what differs, so that focus, scrolling, folds and open lists stay.
//
// An element that stays gets the handlers of its new twin, so a handler finds elements through its event.
// One with `data-own` looks after its content by itself.

import { h } from "./dom.js";

const HANDLERS = ["onclick", "onchange", "onsubmit", "onkeydown"];

/** With `resetsForms`, controls take their new values too. Otherwise they keep what the reader has put in. */
export function redraw(element, content, { resetsForms }) {
  const focused = document.activeElement;
  updateChildren(element, h("", content), resetsForms);
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return "";
  return [node.tagName, node.classList[0], node.dataset.key ?? (node.id || node.ariaLabel)].join();
}

function updateChildren(old, fresh, resetsForms) {
  const unused = Map.groupBy(old.childNodes, identity);
  const pairs = [...fresh.childNodes].map((node) => [unused.get(identity(node))?.shift(), node]);
  for (const node of [...unused.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [twin, node] of pairs) {
    if (twin && twin === next) next = next.nextSibling;
    else old.insertBefore(twin ?? node, next);
    if (twin) update(twin, node, resetsForms);
  }
}

function update(old, fresh, resetsForms) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  const isControl = old.matches("input, select");
  const isOverruled = resetsForms && (old.matches("select") || old.defaultValue !== fresh.defaultValue);
  if ("own" in old.dataset || (isControl && old === document.activeElement && !isOverruled)) return;
  const value = isControl && (resetsForms ? fresh : old).value;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const wanted = fresh.getAttribute(name);
    if (name === "open" || wanted === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (wanted === null) old.removeAttribute(name);
    else old.setAttribute(name, wanted);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  updateChildren(old, fresh, resetsForms);
  if (isControl && old.value !== value) old.value = value;
}
