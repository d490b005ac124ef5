// The patterns page. Choosing a concept lists and highlights the concepts that occur with it.
const companions = new Map(JSON.parse($("#companions").textContent));
watch(() => {
  const concept = state().get("concept"), found = companions.get(concept), answer = $("#answer");
  const hadFocus = answer.contains(document.activeElement);
  const tags = (found ?? []).map(([name, photos]) =>
    make("button", { className: "tag", value: name }, name, photos && make("small", {}, ` ${count(photos)}`)));
  const words = !found ? `The model has no concept “${concept}”.` : tags.length ? `With ${concept}, closest first: ` : `Nothing is known to occur with ${concept}.`;
  answer.replaceChildren(...(concept ? [words, ...tags] : []));
  if (hadFocus) answer.querySelector("button")?.focus();
  for (const tag of all("main .tag, #alone .tag")) {
    tag.classList.toggle("chosen", tag.value === concept);
    tag.classList.toggle("near", tags.some(each => each.value === tag.value));
  }
});
pickConcept($("#concept"));
addEventListener("click", ({ target }) => {
  const tag = target.closest("button.tag");
  if (tag) go({ concept: tag.matches(".chosen") ? null : tag.value });
});
