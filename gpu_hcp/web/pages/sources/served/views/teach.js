// The view that asks about photos, to teach a concept. Each answer is stored at once, and `lesson` learns from them.
/** @import { Match } from "served/replies" */
/** @import { View } from "served/views/view" */
import { get } from "served/api";
import { cardOf, conceptForm, gridOf, tagButton } from "served/cards";
import { onSaved, save } from "served/saving";
import { canTeach, status } from "served/status";
import { lessonBar } from "served/views/lesson";
import { ORDERS } from "served/views/search";
import { goAfresh } from "shared/address";
import { button, make, one } from "shared/dom";
import { isForOthers } from "shared/keyboard";

/** @type {Record<string, boolean | undefined>} */
const KEYS = { y: true, n: false };

/** @type {View} */
export async function teachView(query, surroundings) {
  if (status().read_only) throw new Error("This index is served read-only.");
  if (!canTeach()) throw new Error("This index's model has no embeddings to teach it by.");
  const concept = query.get("teach");
  if (!concept) return { parts: choiceOfConcept() };
  const [{ photos, more, order }, bar] = await Promise.all([get("photos", query), lessonBar(concept, surroundings)]);
  const another = button("Another concept", () => goAfresh({ view: "teach" }), { className: "tag" });
  const which = order === "newest" ? "Search for a few that do, if none is here." : ORDERS[order];
  const hint = photos.length
    ? `${which} Each answer is saved at once. Keys: y, n and the arrows.`
    : "There is no photo to ask about. Search for some.";
  const cards = photos.map((photo) => questionCard(concept, photo, surroundings.replaced));
  const heading = make("h2", {}, `Which photos show “${concept}”? `, another);
  return { parts: [heading, make("p", { className: "note" }, hint), gridOf(cards), bar], more };
}

function choiceOfConcept() {
  /** @param {string} concept */
  const start = (concept) => goAfresh({ view: "teach", teach: concept });
  const taught = status().taught.map((each) =>
    tagButton(each.concept, () => start(each.concept), `${each.yes} yes, ${each.no} no`),
  );
  return [
    make("p", {}, "Name a new concept, or one that the model gets wrong. It then learns from your answers."),
    conceptForm("Concept", "Start", start),
    taught.length > 0 && make("p", {}, "Taught so far: ", taught),
  ];
}

/**
 * Returns a card with Yes and No. One looks pressed only when the server has stored that answer.
 * @param {string} concept
 * @param {Match} photo
 * @param {AbortSignal} replaced
 */
function questionCard(concept, photo, replaced) {
  let stored = photo.answer;
  const [yes, no] = [true, false].map((value) => {
    const properties = { className: value ? "answer yes" : "answer no" };
    return button(value ? "Yes" : "No", () => answer(stored === value ? null : value), properties);
  });
  const card = cardOf(photo, make("div", { className: "row" }, yes, no));

  function show() {
    yes.ariaPressed = `${stored === true}`;
    no.ariaPressed = `${stored === false}`;
  }

  /** @param {boolean | null} value */
  async function answer(value) {
    card.ariaBusy = "true";
    await save({ concept, photo, yes: value });
    card.ariaBusy = "false";
  }

  onSaved((saved) => {
    if (saved.concept === concept && saved.photo.id === photo.id) stored = saved.yes;
    show();
  }, replaced);
  card.onkeydown = (event) => {
    const value = KEYS[event.key];
    if (value === undefined || isForOthers(event)) return;
    answer(value);
    const next = card.nextElementSibling;
    (next ? one(".open", HTMLElement, next) : one("#lesson", HTMLElement)).focus();
  };
  show();
  return card;
}
