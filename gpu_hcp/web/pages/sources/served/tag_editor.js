// The open photo's tags, which can be removed and added. It always shows what the server has stored.
/** @import { Photo, Tag } from "served/replies" */
import { get, messageOf } from "served/api";
import { conceptForm } from "served/cards";
import { inWords, save } from "served/saving";
import { status } from "served/status";
import { goAfresh } from "shared/address";
import { drawBoxes } from "shared/boxes";
import { button, fill, make } from "shared/dom";

/** @typedef {(concept: string, yes: boolean | null) => unknown} Correct */

/** @param {Photo} opened */
export function tagEditor(opened) {
  let photo = opened;
  const tags = make("div", { id: "tags" });
  const answers = make("div", { id: "answers" });
  const outcome = make("p", { id: "outcome", role: "status", tabIndex: -1 });

  function draw() {
    const correctable = status().read_only ? null : correct;
    const given = photo.answers.map(([concept, yes]) => answerOf(concept, yes, correctable));
    const shown = photo.tags.map((tag) => tagOf(tag, photo, correctable));
    fill(tags, shown);
    fill(answers, given.length > 0 && "Your answers: ", given);
    drawBoxes();
  }

  /**
   * @param {string} concept
   * @param {boolean | null} yes
   */
  async function correct(concept, yes, isUndo = false) {
    const before = new Map(photo.answers).get(concept) ?? null;
    outcome.className = "";
    fill(outcome, "Saving…");
    if (!document.activeElement?.matches("input")) outcome.focus(); // The button that was pressed is about to go.
    const problem = await save({ concept, photo, yes });
    outcome.className = problem ? "error" : "saved";
    if (problem) {
      const retry = button("Try again", () => correct(concept, yes, isUndo));
      return fill(outcome, `Not saved. ${problem} `, retry);
    }
    try {
      photo = await get("photo", { id: photo.id });
    } catch (error) {
      return fill(outcome, `Saved, but the tags above may be out of date. ${messageOf(error)}`);
    }
    draw();
    const undo = button("Undo", () => correct(concept, before, true));
    fill(outcome, isUndo ? "Undone." : [`Saved: ${inWords({ concept, yes })}. `, undo]);
  }

  draw();
  const adder = !status().read_only && conceptForm("Add a tag", "Add", (concept) => correct(concept, true));
  return make("div", {}, tags, answers, adder, outcome);
}

/**
 * @param {Tag} tag
 * @param {Photo} photo
 * @param {Correct | null} correct
 */
function tagOf({ concept, score, box, sure }, photo, correct) {
  const label = [concept, make("small", {}, ` ${score.toFixed(2)}`)];
  const search = button(label, () => goAfresh({ with: concept }), { title: `Photos with “${concept}”` });
  const remove = correct && cross(`This is no “${concept}”`, () => correct(concept, false));
  const tag = make("span", { className: sure ? "tag split" : "tag split doubtful" }, search, remove);
  if (box) tag.dataset.box = [...box, photo.width, photo.height].join(" ");
  return tag;
}

/**
 * @param {string} concept
 * @param {boolean} yes
 * @param {Correct | null} correct
 */
function answerOf(concept, yes, correct) {
  const text = inWords({ concept, yes });
  const takeBack = correct && cross(`Take back ${text}`, () => correct(concept, null));
  return make("span", { className: yes ? "tag split yes" : "tag split no" }, make("span", {}, text), takeBack);
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 */
function cross(label, onclick) {
  return button("×", onclick, { className: "remove", title: label, ariaLabel: label });
}
