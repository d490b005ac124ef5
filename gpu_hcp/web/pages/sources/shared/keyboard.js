// Moves among photos by keyboard. Tab enters a grid at one photo and then leaves it, and the arrows move within it.
import { all, around, one } from "shared/dom";

/** @typedef {(step: number) => Promise<boolean>} TurnPage Shows the next (1) or previous (-1) page, if there is one. */

/** @type {Record<string, number | undefined>} */
export const SIDEWAYS = { ArrowLeft: -1, ArrowRight: 1 };
/** @type {Record<string, number | undefined>} */
const UPRIGHT = { ArrowUp: -1, ArrowDown: 1 };

/** Returns the buttons that open the photos which are on view, in order. */
export function openers() {
  return all(".open", HTMLButtonElement).filter((opener) => opener.checkVisibility());
}

/**
 * Returns the opener after (1) or before (-1) another. Past the end of the page, it turns the page.
 * @param {HTMLButtonElement | undefined} opener
 * @param {number} step
 * @param {TurnPage} turnPage
 */
export async function neighbourOf(opener, step, turnPage) {
  if (!opener) return undefined;
  const shown = openers();
  return shown[shown.indexOf(opener) + step] ?? ((await turnPage(step)) ? openers().at(step > 0 ? 0 : -1) : undefined);
}

/** Leaves each grid one photo that Tab stops at: the one with the focus, or its first. Call it after drawing. */
export function resetTabStops() {
  for (const grid of all(".grid", HTMLElement)) keepOneTabStop(grid);
}

/** @param {HTMLElement} grid */
function keepOneTabStop(grid) {
  const figures = all("figure", HTMLElement, grid);
  const stop = figures.find((each) => each.contains(document.activeElement)) ?? figures.find((each) => !each.hidden);
  for (const figure of figures) {
    for (const control of all("button", HTMLElement, figure)) control.tabIndex = figure === stop ? 0 : -1;
  }
}

/**
 * Whether a key is meant for a field, a video's controls or the browser, and not for the page.
 * @param {KeyboardEvent} event
 */
export function isForOthers(event) {
  return event.altKey || event.ctrlKey || event.metaKey || around(event.target, "input, select, video") !== null;
}

/** @param {TurnPage} turnPage */
export function startKeyboard(turnPage) {
  resetTabStops();
  addEventListener("focusin", ({ target }) => {
    const grid = around(target, ".grid");
    if (grid) keepOneTabStop(grid);
  });
  addEventListener("keydown", async (event) => {
    if (isForOthers(event)) return;
    if (event.key === "/") focusSearch(event);
    const figure = around(event.target, ".grid > figure");
    const [sideways, upright] = [SIDEWAYS[event.key], UPRIGHT[event.key]];
    if (!figure?.parentElement || !(sideways || upright)) return;
    event.preventDefault();
    const opener = one(".open", HTMLButtonElement, figure);
    if (sideways) (await neighbourOf(opener, sideways, turnPage))?.focus();
    if (upright) {
      const columns = getComputedStyle(figure.parentElement).gridTemplateColumns.split(" ").length;
      const shown = openers();
      shown[shown.indexOf(opener) + upright * columns]?.focus();
    }
  });
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const within = document.querySelector("dialog[open]") ?? document;
  const field = all("input[type=search]:enabled", HTMLInputElement, within).find((each) => each.checkVisibility());
  if (!field) return;
  field.focus();
  field.select();
  event.preventDefault();
}
