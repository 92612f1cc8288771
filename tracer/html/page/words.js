// Numbers and causes as people read them.

const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** @param {number} value */
export const number = (value) => grouped.format(value);

/**
 * @param {number} count
 * @param {string} noun
 */
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} value */
const threeDigits = (value) => value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0);

/** @param {number} nanos */
export function duration(nanos) {
  if (nanos < 1e3) return `${Math.round(nanos)} ns`;
  if (nanos < 1e6) return `${threeDigits(nanos / 1e3)} µs`;
  if (nanos < 1e9) return `${threeDigits(nanos / 1e6)} ms`;
  return `${threeDigits(nanos / 1e9)} s`;
}

/**
 * Seconds since the run began, with the digits that tell apart times that are `step` apart.
 * @param {number} nanos
 */
export function moment(nanos, step = 1e3) {
  const decimals = 9 - Math.floor(Math.log10(Math.max(step, 1)));
  return (nanos / 1e9).toFixed(Math.max(decimals, 0));
}

/** @param {number} count */
export function bytes(count) {
  const units = ["KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(count) / 10), units.length);
  if (power < 1) return `${Math.round(count)} B`;
  return `${threeDigits(count / 1024 ** power)} ${units[power - 1]}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

/**
 * Splits a request's text into the exchange, each of its causes, and each step of a chain of waits.
 * @param {string} text
 */
export const inLines = (text) => text.split(/ (?=\d+% )|(?<=[:,]) (?=(?:which|waits for) )/);
