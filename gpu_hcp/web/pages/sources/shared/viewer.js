// The dialog that enlarges one photo. The state's `photo` says which: it is the value of that photo's `.open` button.
/** @import { Child } from "shared/dom" */
/** @import { TurnPage } from "shared/keyboard" */
import { go, state, watch } from "shared/address";
import { drawBoxes } from "shared/boxes";
import { around, fill, one } from "shared/dom";
import { isForOthers, neighbourOf, openers, SIDEWAYS } from "shared/keyboard";

/** @typedef {{name: string, picture: Node, details: Child[]}} LargeView */
/** @typedef {(id: string) => Promise<LargeView | undefined>} Describe */

const dialog = one("dialog", HTMLDialogElement);
const closeButton = one("#close", HTMLButtonElement);
const stage = one("#stage", HTMLElement);

/**
 * @param {Describe} describe
 * @param {TurnPage} turnPage
 */
export function startViewer(describe, turnPage) {
  /** @type {string | null} */
  let shown = null;
  watch(async () => {
    const id = state().get("photo");
    if (id === shown) return;
    const left = shown;
    shown = id;
    const view = id && (await describe(id));
    if (id !== shown) return;
    if (view) open(view);
    else close(left);
  });

  /** @param {number} step */
  async function move(step) {
    const next = await neighbourOf(openerOf(shown), step, turnPage);
    if (next) go({ photo: next.value }, true);
  }
  one("#previous", HTMLElement).onclick = () => move(-1);
  one("#next", HTMLElement).onclick = () => move(1);
  addEventListener("keydown", (event) => {
    const step = SIDEWAYS[event.key];
    if (dialog.open && step && !isForOthers(event)) move(step);
  });

  closeButton.onclick = () => go({ photo: null });
  dialog.addEventListener("close", () => dialog.open || go({ photo: null }));
  addEventListener("click", ({ target }) => {
    const opener = around(target, ".open");
    if (opener instanceof HTMLButtonElement) go({ photo: opener.value });
    else if (target === dialog) go({ photo: null });
  });
}

/** @param {LargeView} view */
function open({ name, picture, details }) {
  one("h2", HTMLElement, dialog).textContent = name;
  fill(stage, picture);
  fill(one("#details", HTMLElement), details);
  if (!dialog.open) dialog.showModal();
  else if (!dialog.contains(document.activeElement)) closeButton.focus();
  drawBoxes();
}

/** @param {string | null} id The photo that was open. */
function close(id) {
  dialog.close();
  fill(stage); // This also stops a video.
  openerOf(id)?.focus();
}

/** @param {string | null} id */
function openerOf(id) {
  return openers().find((opener) => opener.value === id);
}
