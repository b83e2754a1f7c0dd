// Numbers as text, in the way of sonde's tables.

const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });
const SIGNIFICANT = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

/** @param {number} number */
export function numberText(number) {
  return Math.abs(number) < 1 ? SIGNIFICANT.format(number)
    : GROUPED.format(Math.abs(number) < 1000 ? number : Math.round(number));
}

/**
 * For an axis: 1.5k, 20M.
 * @param {number} number
 */
export function shortText(number) {
  const power = Math.min(Math.max(Math.floor(Math.log10(Math.abs(number)) / 3), 0), 5);
  return SIGNIFICANT.format(number / 1000 ** power) + ["", "k", "M", "G", "T", "P"][power];
}

/** @param {number} nanoseconds */
export function durationText(nanoseconds) {
  if (nanoseconds < 999.5) return `${Math.round(nanoseconds)} ns`;
  const power = nanoseconds < 999.5e3 ? 1 : nanoseconds < 999.5e6 ? 2 : 3;
  const value = nanoseconds / 1000 ** power;
  return `${value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0)} ${["", "µs", "ms", "s"][power]}`;
}

/**
 * @param {number} figure
 * @param {boolean} isTime
 */
export function figureText(figure, isTime) {
  return isTime && figure !== 0 ? durationText(figure) : numberText(figure);
}

/**
 * As figureText, but "~1.3 ms ±12%" for a sampled time, and "<2.0 ms" where samples give only a bound.
 * @param {number} figure
 * @param {boolean} isTime
 * @param {number} error
 */
export function estimateText(figure, isTime, error) {
  if (!isTime || error <= 0) return figureText(figure, isTime);
  const rough = (/** @type {number} */ time, /** @type {(value: number) => number} */ toInteger) => {
    const step = 10 ** (Math.floor(Math.log10(Math.max(time, 10))) - 1);
    // The third digit is now zero, and is left out where it is a decimal.
    return durationText(toInteger(time / step) * step).replace(/(\.\d)0 |\.0 /, "$1 ");
  };
  if (error >= figure) return `<${rough(figure + error, Math.ceil)}`;
  const time = error <= 0.01 * figure ? durationText(figure) : rough(figure, Math.round);
  return `~${time} ±${Math.ceil(100 * error / figure)}%`;
}

/**
 * @param {number} change
 * @param {boolean} isTime
 */
export function changeText(change, isTime) {
  return (change > 0 ? "+" : change < 0 ? "−" : "") + figureText(Math.abs(change), isTime);
}

/**
 * @param {number} share
 * @param {number} whole
 */
export function percentText(share, whole) {
  const percent = whole > 0 ? 100 * share / whole : 0;
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

/**
 * "1.00 ms → 1.20 ms (+200 µs, +20.0%)".
 * @param {number[]} figures The new and the old.
 * @param {boolean} isTime
 */
export function comparisonText([now, then], isTime) {
  const relative = then === 0 ? "new" : now === 0 ? "gone"
    : (now > then ? "+" : "−") + percentText(Math.abs(now - then), then);
  const change = now === then ? "no change" : `${changeText(now - then, isTime)}, ${relative}`;
  return `${figureText(then, isTime)} → ${figureText(now, isTime)} (${change})`;
}

/**
 * @param {number} count
 * @param {string} one
 */
export function countedText(count, one) {
  return `${numberText(count)} ${one}${count === 1 ? "" : "s"}`;
}
