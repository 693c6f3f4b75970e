// Numbers, times and names as people read them.

const formatter = (options) => new Intl.NumberFormat("en", options).format;

export const whole = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumFractionDigits: 1 });
export const percent = formatter({ style: "percent" });
const threeDigits = formatter({ maximumSignificantDigits: 3 });
const decimals = (count) => formatter({ minimumFractionDigits: count, maximumFractionDigits: count });
const [twoDecimals, fourDecimals] = [decimals(2), decimals(4)];
const LEAST_AMOUNT = 0.0001;

export function money(amount, currency) {
  if (amount > 0 && amount < LEAST_AMOUNT / 2) return `<${money(LEAST_AMOUNT, currency)}`;
  const number = (amount >= 1 || !amount ? twoDecimals : fourDecimals)(amount);
  return currency === "USD" ? `$${number}` : currency ? `${number} ${currency}` : number;
}

/** Of a run or several. Unknown is never shown as zero. */
export function costOf({ cost, min_cost: least, currency }) {
  return cost !== null ? money(cost, currency) : least >= LEAST_AMOUNT ? `≥ ${money(least, currency)}` : "unknown";
}

export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");

export function bytes(count) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(count || 1) / 3), units.length - 1);
  return `${threeDigits(count / 1000 ** power)} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds < 0.001) return seconds ? "<1 ms" : "0 ms";
  if (seconds < 1) return `${whole(seconds * 1000)} ms`;
  if (seconds < 120) return `${threeDigits(seconds)} s`;
  return seconds < 7200 ? `${whole(seconds / 60)} min` : `${threeDigits(seconds / 3600)} h`;
}

const clock = (options) => {
  const { format } = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (time) => format(new Date(time));
};
const DAY = { month: "short", day: "numeric" };
const MINUTE = { hour: "2-digit", minute: "2-digit" };

export const day = clock(DAY);
export const minute = clock(MINUTE);
export const dayAndMinute = clock({ ...DAY, ...MINUTE });
export const moment = clock({ ...DAY, ...MINUTE, second: "2-digit" });
export const zonedMoment = clock({ year: "numeric", ...DAY, ...MINUTE, second: "2-digit", timeZoneName: "short" });

export function amountOf(rule, amount) {
  return ({ duration, cost: money }[rule] ?? whole)(amount);
}
