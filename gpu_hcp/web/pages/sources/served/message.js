// The line above the results, which says what is going on or what went wrong.
/** @import { Child } from "shared/dom" */
import { messageOf } from "served/api";
import { button, fill, one } from "shared/dom";

const line = one("#message", HTMLElement);

/** @param {(Child | Child[])[]} parts */
export function say(...parts) {
  fill(line, ...parts);
  line.classList.remove("error");
}

/**
 * Shows a problem, and scrolls to it.
 * @param {(Child | Child[])[]} parts
 */
export function complain(...parts) {
  fill(line, ...parts);
  line.classList.add("error");
  scrollTo(0, 0);
}

/**
 * @param {unknown} error
 * @param {() => unknown} retry
 */
export function offerRetry(error, retry) {
  complain(messageOf(error), " ", button("Try again", retry));
}
