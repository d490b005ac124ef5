// The gallery. Choosing a concept shows only the photos that are tagged with it, the highest score first.
import "written/page";
import "written/concept_field";
import { go, state, watch } from "shared/address";
import { drawBoxes } from "shared/boxes";
import { all, around, one } from "shared/dom";
import { resetTabStops } from "shared/keyboard";
import { counted } from "shared/numbers";

const grid = one("main", HTMLElement);
const figures = all("figure", HTMLElement, grid);
const summary = one("#shown", HTMLOutputElement);
let sortedBy = "";

/**
 * Marks the concept's tags, and returns their scores by figure.
 * @param {string} concept
 */
function markTags(concept) {
  /** @type {Map<Element | null, number>} */
  const scores = new Map();
  for (const tag of all(".tag", HTMLButtonElement, grid)) {
    if (tag.classList.toggle("chosen", tag.value === concept)) {
      scores.set(tag.closest("figure"), Number(tag.dataset.score));
    }
  }
  return scores;
}

watch(() => {
  const concept = state().get("concept") ?? "";
  const scores = markTags(concept);
  if (concept !== sortedBy) {
    const focused = document.activeElement;
    for (const figure of figures) figure.hidden = concept !== "" && !scores.has(figure);
    grid.append(...figures.toSorted((a, b) => (scores.get(b) ?? 0) - (scores.get(a) ?? 0)));
    if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
    resetTabStops();
    sortedBy = concept;
  }
  const tagged = `${scores.size ? counted(scores.size) : "No photo"} with “${concept}” among ${summary.dataset.tags}`;
  summary.value = concept ? tagged : counted(figures.length);
  drawBoxes();
});

one("#all", HTMLElement).onclick = () => go({ concept: null });
grid.addEventListener("click", ({ target }) => {
  const tag = around(target, ".tag");
  if (tag instanceof HTMLButtonElement) go({ concept: tag.matches(".chosen") ? null : tag.value });
});
one("#details", HTMLElement).addEventListener("click", ({ target }) => {
  for (const tag of all("#details .tag", HTMLElement)) tag.classList.toggle("chosen", tag === around(target, ".tag"));
  drawBoxes();
});
