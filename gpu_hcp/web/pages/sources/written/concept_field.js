// Binds the field #concept to the state's `concept`. A name that is not in its list gets suggestions, never a guess.
import { go, state, watch } from "shared/address";
import { all, button, fill, one } from "shared/dom";

const MAX_SUGGESTIONS = 6;
const field = one("#concept", HTMLInputElement);
const options = all("#concepts option", HTMLOptionElement);

/** @param {string} text */
function normalForm(text) {
  return text.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");
}

/** @param {string} name */
function isListed(name) {
  return options.some((option) => option.value === name);
}

/**
 * Returns the concepts that have the name as a synonym, and then those that contain it.
 * @param {string} name
 */
function suggestionsFor(name) {
  const synonyms = options.filter((option) => option.dataset.synonyms?.split("|").includes(name));
  const containing = options.filter((option) => option.value.includes(name));
  return [...new Set([...synonyms, ...containing])].slice(0, MAX_SUGGESTIONS).map((option) => option.value);
}

// While a name is typed, each complete one on the way replaces the last in the history.
let isTyping = false;
field.addEventListener("input", () => {
  const concept = normalForm(field.value);
  if (concept && !isListed(concept)) return;
  go({ concept }, isTyping);
  isTyping = true;
});
field.addEventListener("change", () => {
  isTyping = false;
});
field.addEventListener("keydown", ({ key }) => {
  if (key === "Enter") go({ concept: normalForm(field.value) });
});

let shown = state().get("concept") ?? "";
watch(() => {
  const concept = state().get("concept") ?? "";
  if (normalForm(field.value) !== concept) field.value = concept;
  const names = concept && !isListed(concept) ? suggestionsFor(concept) : [];
  const buttons = names.map((name) => button(name, () => go({ concept: name }), { className: "tag" }));
  fill(one("#suggestions", HTMLElement), names.length > 0 && "Did you mean ", buttons);
  if (concept !== shown) scrollTo(0, 0);
  shown = concept;
});
