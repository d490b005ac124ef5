// Formats numbers for people to read.

/** @param {number} number */
export function count(number) {
  return number.toLocaleString("en");
}

/**
 * Returns a text such as "1 photo" or "1,200 photos".
 * @param {number} number
 */
export function counted(number, noun = "photo") {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * Never rounds a part to none or to all.
 * @param {number} share
 */
export function percent(share) {
  if (share > 0 && share < 0.01) return "<1%";
  return `${Math.min(Math.round(100 * share), share < 1 ? 99 : 100)}%`;
}

/** @param {number} bytes */
export function fileSize(bytes) {
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${count(Math.round(bytes / 1e5) / 10)} MB`;
}
