// Sends the user's answers to the server as they are given. One that could not be stored stays on view until it is.
/** @import { Summary } from "served/replies" */
import { messageOf, post } from "served/api";
import { button, fill, make, one } from "shared/dom";

/** @typedef {{concept: string, photo: Summary, yes: boolean | null}} Answer A `yes` of null takes an answer back. */

/** @type {Map<string, Answer & {problem?: string}>} The answers that are on their way, or have failed. */
const unsaved = new Map();
/** @type {Set<(answer: Answer) => unknown>} */
const listeners = new Set();
/** @type {Promise<unknown>} */
let lastChange = Promise.resolve();

/**
 * Runs a change of the index after all earlier ones, so that they take effect in the order in which they were made.
 * @template T
 * @param {() => Promise<T>} change
 */
export function inTurn(change) {
  const done = lastChange.then(change);
  lastChange = done.catch(() => {});
  return done;
}

/**
 * Stores an answer. Returns why that failed, or nothing.
 * @param {Answer} answer
 */
export async function save({ concept, photo, yes }) {
  const key = JSON.stringify([concept, photo.id]);
  /** @type {Answer & {problem?: string}} */
  const sent = { concept, photo, yes };
  unsaved.set(key, sent);
  drawFailures();
  try {
    await inTurn(() => post("answer", { concept, id: photo.id, yes }));
    if (unsaved.get(key) === sent) unsaved.delete(key);
    for (const listener of listeners) listener(sent);
  } catch (error) {
    sent.problem = messageOf(error);
    drawFailures();
  }
  return sent.problem;
}

/**
 * Calls a function with each answer that has been stored, until the signal is aborted.
 * @param {(answer: Answer) => unknown} listener
 * @param {AbortSignal} until
 */
export function onSaved(listener, until) {
  if (until.aborted) return;
  listeners.add(listener);
  until.addEventListener("abort", () => listeners.delete(listener));
}

/** @param {Pick<Answer, "concept" | "yes">} answer */
export function inWords({ concept, yes }) {
  if (yes === null) return `no answer about “${concept}”`;
  return yes ? `“${concept}”` : `not “${concept}”`;
}

function drawFailures() {
  const failed = [...unsaved].filter(([, answer]) => answer.problem);
  const lines = failed.map(([, each]) => make("li", {}, `${each.photo.short_name}: ${inWords(each)}. ${each.problem}`));
  const retry = () => failed.map(([, answer]) => save(answer));
  const discard = () => {
    for (const [key] of failed) unsaved.delete(key);
    drawFailures();
  };
  const banner = one("#unsaved", HTMLElement);
  const heading = make("b", {}, "These answers are not saved");
  fill(banner, heading, make("ul", {}, lines), button("Save again", retry), " ", button("Discard them", discard));
  banner.hidden = !failed.length;
}

addEventListener("beforeunload", (event) => {
  if (unsaved.size) event.preventDefault();
});
