// The parts of the state that choose photos. Each one that applies is shown as a chip, which removes it.
/** @import { Changes } from "shared/address" */
import { addressOf } from "served/api";
import { go, state } from "shared/address";
import { button, fill, make, one } from "shared/dom";

/** Photos are ordered by only one of these at a time. So a change that sets one starts from this. */
export const NO_ORDER = { text: null, nearest: null, like: null, dropped: null, theme: null, outliers: null };

/** @type {Record<string, (value: string) => string>} */
const LABELS = {
  text: (text) => `“${text}”`,
  like: () => "like this photo",
  dropped: () => "like this photo",
  theme: (theme) => `theme ${theme}`,
  outliers: () => "outliers",
  with: (concept) => concept,
  without: (concept) => `without ${concept}`,
  under: (id) => `in ${pathOf(id).split("/").slice(-2).join("/")}`,
  name: (text) => `name has “${text}”`,
  keyword: (word) => `keyword ${word}`,
  from: (date) => `from ${date}`,
  to: (date) => `to ${date}`,
  flag: (flag) => `flagged ${flag}`,
  without_flag: (flag) => `not flagged ${flag}`,
  where: (comparison) => comparison,
};

/**
 * Changes what is searched for, and returns to the first page.
 * @param {Changes} changes
 */
export function refine(changes) {
  go({ ...changes, page: null, photo: null });
}

/**
 * Returns the change that adds values to a filter.
 * @param {string} name
 * @param {string[]} values
 */
export function adding(name, ...values) {
  return { [name]: [...state().getAll(name), ...values] };
}

/** @param {URLSearchParams} query */
export function drawChips(query) {
  const chips = [...query].filter(([name]) => Object.hasOwn(LABELS, name)).map(([name, value]) => chipOf(name, value));
  const clear = () => refine(Object.fromEntries(Object.keys({ ...LABELS, ...NO_ORDER }).map((name) => [name, null])));
  fill(one("#chips", HTMLElement), chips, chips.length > 1 && button("Clear all", clear, { className: "tag" }));
}

/**
 * @param {string} name
 * @param {string} value
 */
function chipOf(name, value) {
  const label = LABELS[name](value);
  const remove = () => {
    const others = state().getAll(name);
    refine(Object.hasOwn(NO_ORDER, name) ? NO_ORDER : { [name]: others.filter((other) => other !== value) });
    one("#chips", HTMLElement).focus();
  };
  const parameter = { like: "id", dropped: "dropped" }[name];
  const picture = parameter && make("img", { src: addressOf("picture", { [parameter]: value }), alt: "" });
  if (picture) picture.onerror = () => picture.remove();
  return button([picture, `${label} ×`], remove, { className: "tag chosen", ariaLabel: `Remove ${label}` });
}

/** @param {string} id The path's bytes in base64, which an edited address may not hold. */
function pathOf(id) {
  try {
    const bytes = atob(id.replaceAll("-", "+").replaceAll("_", "/"));
    return new TextDecoder().decode(Uint8Array.from(bytes, (character) => character.charCodeAt(0)));
  } catch {
    return "an unknown folder";
  }
}
