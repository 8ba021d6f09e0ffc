export const UNKNOWN = "–";

const known = (format) => (value) => (value === null || value === undefined ? UNKNOWN : format(value));
const number = (options) => new Intl.NumberFormat("en", options).format;
const money = (digits) => number({ style: "currency", currency: "USD", minimumFractionDigits: digits });
const [cents, fractionsOfACent] = [money(2), money(4)];

export const dollars = known((usd) => (Math.abs(usd) < 0.01 && Math.abs(usd) >= 5e-5 ? fractionsOfACent : cents)(usd));
export const count = known(number({}));
const compact = number({ notation: "compact", maximumSignificantDigits: 3 });
export const tokens = known((amount) => compact(amount).replace("K", "k"));
export const percent = known((share) =>
  share >= 0.995 && share < 1 ? `${Math.min(100 * share, 99.9).toFixed(1)}%` : `${Math.round(100 * share)}%`,
);
export const plural = (amount, noun) =>
  `${count(amount)} ${noun}${amount === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

export const duration = known((seconds) => {
  const [unit, size] = Object.entries({ d: 86400, h: 3600, m: 60 }).find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Number((seconds / size).toFixed(seconds < 60 && seconds >= 10 ? 0 : 1))}${unit}`;
});

/** The ledger's times are in UTC, and do not say so. */
export const instant = (text) => new Date(text.endsWith("Z") ? text : `${text}Z`);

function clock(options) {
  const { format } = new Intl.DateTimeFormat([], { hourCycle: "h23", ...options });
  return known((text) => format(instant(text)));
}
export const when = clock({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
export const fullTime = clock({ dateStyle: "medium", timeStyle: "medium" });
export const timeOfDay = clock({ timeStyle: "medium" });

export const shortId = (id) => (id ? id.replace(/^([\w-]{8})[\w-]{8,}$/, "$1") : "[no session]");
