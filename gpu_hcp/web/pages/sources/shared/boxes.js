// Outlines where in a photo a tag shows. Such a tag has `data-box`: "x y width height photo-width photo-height".
import { all, around, make } from "shared/dom";

/**
 * Draws the boxes of the chosen tags, and of one that is under the pointer or has the focus.
 * @param {HTMLElement | null} pointed
 */
export function drawBoxes(pointed = null) {
  for (const box of all(".box", HTMLElement)) box.remove();
  const tags = new Set([...all(".chosen[data-box]", HTMLElement), ...(pointed ? [pointed] : [])]);
  // All pictures are measured before any box is added, so that the page is laid out only once.
  const boxes = [...tags].flatMap((tag) => {
    const picture = tag.closest("figure, dialog")?.querySelector("img");
    return picture ? [{ picture, box: boxOn(picture, tag.dataset.box ?? "") }] : [];
  });
  for (const { picture, box } of boxes) picture.after(box);
}

/**
 * @param {HTMLImageElement} picture It is scaled to fit its frame, and centred.
 * @param {string} numbers
 */
function boxOn(picture, numbers) {
  const [x, y, width, height, photoWidth, photoHeight] = numbers.split(" ").map(Number);
  const scale = Math.min(picture.clientWidth / photoWidth, picture.clientHeight / photoHeight);
  const box = make("div", { className: "box" });
  box.style.left = `${(picture.clientWidth - photoWidth * scale) / 2 + x * scale}px`;
  box.style.top = `${(picture.clientHeight - photoHeight * scale) / 2 + y * scale}px`;
  box.style.width = `${width * scale}px`;
  box.style.height = `${height * scale}px`;
  return box;
}

for (const kind of ["pointerover", "focusin"]) {
  addEventListener(kind, ({ target }) => {
    if (document.querySelector("[data-box]")) drawBoxes(around(target, "[data-box]"));
  });
}
addEventListener("resize", () => drawBoxes());
