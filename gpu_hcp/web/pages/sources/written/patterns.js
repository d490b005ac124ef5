// The page of patterns. Choosing a concept lists and highlights the concepts that occur with it.
import "written/page";
import "written/concept_field";
import { go, state, watch } from "shared/address";
import { all, around, fill, make, one } from "shared/dom";
import { count } from "shared/numbers";

/** @type {Map<string, [string, number][]>} For each concept, others with the number of photos that have both. */
const companions = new Map(JSON.parse(one("#companions", HTMLScriptElement).text));
const answer = one("#answer", HTMLElement);

/** @param {string} concept */
function introduction(concept) {
  const found = companions.get(concept);
  if (!found) return `The model has no concept “${concept}”.`;
  if (!found.length) return `Nothing is known to occur with ${concept}.`;
  return `With ${concept}, ${found[0][1] ? "by the number of photos that have both" : "the most related first"}: `;
}

watch(() => {
  const concept = state().get("concept") ?? "";
  const hadFocus = answer.contains(document.activeElement);
  const tags = (companions.get(concept) ?? []).map(([name, photos]) =>
    make("button", { className: "tag", value: name }, name, photos > 0 && make("small", {}, ` ${count(photos)}`)),
  );
  fill(answer, concept && introduction(concept), tags);
  if (hadFocus) tags[0]?.focus();
  const near = new Set(tags.map((tag) => tag.value));
  for (const tag of all("main .tag, #alone .tag", HTMLButtonElement)) {
    tag.classList.toggle("chosen", tag.value === concept);
    tag.classList.toggle("near", near.has(tag.value));
  }
});

addEventListener("click", ({ target }) => {
  const tag = around(target, ".tag[value]");
  if (tag instanceof HTMLButtonElement) go({ concept: tag.matches(".chosen") ? null : tag.value });
});
