// For an answer that can take long. The page is then drawn without it, and again when it has come.

import { refresh } from "./address.js";

const MILLISECONDS = 2000;

/** Makes a function that asks once for each key, and gives null while the answer is late. */
export function newPatience() {
  let pending;
  return async (key, ask) => {
    if (pending?.key !== key) pending = { key, answer: ask() };
    const mine = pending;
    const late = new Promise((resolve) => setTimeout(resolve, MILLISECONDS, true));
    const done = Promise.allSettled([mine.answer]).then(() => false);
    if (await Promise.race([done, late])) {
      mine.isAwaited ||= done.then(() => pending === mine && refresh());
      return null;
    }
    if (pending === mine) pending = null;
    return mine.answer;
  };
}
