// The gallery page. Choosing a concept shows only the photos that have it, highest score first.
const grid = $("main"), figures = [...grid.children];
let sortedBy = "";
watch(() => {
  const concept = state().get("concept") ?? "", scores = new Map();
  for (const tag of all(".tag", grid)) {
    if (tag.classList.toggle("chosen", tag.value === concept)) scores.set(tag.closest("figure"), Number(tag.dataset.score));
  }
  if (concept !== sortedBy) {
    const focused = document.activeElement;
    for (const figure of figures) figure.hidden = concept !== "" && !scores.has(figure);
    grid.append(...[...figures].sort((a, b) => (scores.get(b) ?? 0) - (scores.get(a) ?? 0)));
    focused.focus();
    sortedBy = concept;
  }
  $("#shown").value = concept && !scores.size ? `No photo here is tagged “${concept}”` : `${concept ? scores.size : figures.length} shown`;
  outline();
});
pickConcept($("#concept"));
$("#all").onclick = () => go({ concept: null });
grid.addEventListener("click", ({ target }) => {
  const tag = target.closest(".tag");
  if (tag) go({ concept: tag.matches(".chosen") ? null : tag.value });
});
$("#details").addEventListener("click", ({ target }) => {
  for (const tag of all("#details .tag")) tag.classList.toggle("chosen", tag === target.closest(".tag"));
  outline();
});
