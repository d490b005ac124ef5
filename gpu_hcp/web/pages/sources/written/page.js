// What every page that is written to a file does. It has no server, so a photo's large view is made from its figure.
import { all, one } from "shared/dom";
import { startKeyboard } from "shared/keyboard";
import { startViewer } from "shared/viewer";

// Photos are numbered in the order of the file, before any script sorts them.
const figures = all("figure:has(.open)", HTMLElement);
for (const [position, figure] of figures.entries()) one(".open", HTMLButtonElement, figure).value = `${position + 1}`;

/** @param {string} id */
async function describe(id) {
  const figure = figures[Number(id) - 1]?.cloneNode(true);
  if (!(figure instanceof HTMLElement)) return undefined;
  const name = one(".name", HTMLElement, figure);
  name.remove();
  for (const control of all("button", HTMLElement, figure)) control.tabIndex = 0;
  const details = [...one("figcaption", HTMLElement, figure).childNodes];
  return { name: name.title, picture: one("img, .blank", HTMLElement, figure), details };
}

const hasOnePage = async () => false;
startKeyboard(hasOnePage);
startViewer(describe, hasOnePage);
