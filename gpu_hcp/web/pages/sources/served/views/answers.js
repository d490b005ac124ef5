// The view of all the answers that the user has given about a concept, each of which can be taken back.
/** @import { StoredAnswer } from "served/replies" */
/** @import { View } from "served/views/view" */
import { get } from "served/api";
import { cardOf, gridOf, tagButton } from "served/cards";
import { say } from "served/message";
import { inWords, onSaved, save } from "served/saving";
import { status } from "served/status";
import { goAfresh } from "shared/address";
import { button, make } from "shared/dom";
import { counted } from "shared/numbers";

/** @type {View} */
export async function answersView(query, { replaced, redraw }) {
  const chosen = query.get("concept");
  const { answers, total, more, concepts } = await get("answers", query);
  onSaved(() => document.querySelector("dialog[open]") || redraw(), replaced);
  if (!concepts.length) {
    const hint = "You have given no answers yet. Open a photo to remove or add a tag.";
    return { parts: [make("p", { className: "empty" }, hint)] };
  }
  const choices = concepts.map(({ concept, yes, no }) => {
    const tag = tagButton(concept, () => goAfresh({ view: "answers", concept }), `${yes} yes, ${no} no`);
    tag.classList.toggle("chosen", concept === chosen);
    return tag;
  });
  const list = make("p", {}, "Your answers, by concept: ", choices);
  if (!chosen) return { parts: [list] };
  const heading = make("h2", {}, `${counted(total, "answer")} about “${chosen}”`);
  return { parts: [list, heading, gridOf(answers.map((photo) => answerCard(chosen, photo)))], more };
}

/**
 * @param {string} concept
 * @param {StoredAnswer} photo
 */
function answerCard(concept, photo) {
  const answer = { concept, photo, yes: photo.answer };
  async function takeBack() {
    if (await save({ ...answer, yes: null })) return;
    const restore = photo.indexed && button("Give it again", () => save(answer).then(() => say()));
    say(`Taken back for ${photo.short_name}: ${inWords(answer)}. `, restore);
  }
  const notes = [photo.learned && "learned from", !photo.indexed && "no longer indexed"].filter(Boolean).join(", ");
  return cardOf(
    photo,
    make("b", { className: photo.answer ? "tag yes" : "tag no" }, photo.answer ? "Yes" : "No"),
    !status().read_only && button("Take back", takeBack, { className: "tag" }),
    make("small", {}, ` ${notes}`),
  );
}
