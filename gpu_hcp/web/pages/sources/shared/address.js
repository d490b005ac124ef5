// A page's state is kept in its address, after the #, so that reload, Back and bookmarks work.

/** @typedef {Record<string, string | string[] | null>} Changes New values by name. Null removes a name. */

/** @type {(() => unknown)[]} */
const watchers = [];

export function state() {
  return new URLSearchParams(location.hash.slice(1));
}

/**
 * Calls a function now, and whenever the state may have changed.
 * @param {() => unknown} show
 */
export function watch(show) {
  watchers.push(show);
  show();
}

/**
 * Changes the state. With `replace`, Back does not return to the present one.
 * @param {Changes} changes
 */
export function go(changes, replace = false) {
  const next = state();
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of new Set([values].flat())) if (value) next.append(name, value);
  }
  if (`${next}` !== `${state()}`) history[replace ? "replaceState" : "pushState"](null, "", `#${next}`);
  notify();
}

/**
 * Replaces the whole state.
 * @param {Changes} values
 */
export function goAfresh(values) {
  go({ ...Object.fromEntries([...state().keys()].map((name) => [name, null])), ...values });
}

function notify() {
  for (const show of watchers) show();
}

addEventListener("hashchange", notify);
