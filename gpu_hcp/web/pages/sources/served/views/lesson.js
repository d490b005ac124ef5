// The bar below the teaching view. It shows the answers that have not been learned from, and learns from just those.
/** @import { StoredAnswer } from "served/replies" */
/** @import { Surroundings } from "served/views/view" */
import { get, post } from "served/api";
import { pictureOf, tagButton } from "served/cards";
import { NO_ORDER, refine } from "served/filters";
import { offerRetry, say } from "served/message";
import { inTurn, onSaved } from "served/saving";
import { refreshStatus, status } from "served/status";
import { goAfresh } from "shared/address";
import { button, fill, make } from "shared/dom";
import { count, counted } from "shared/numbers";

/**
 * @param {string} concept
 * @param {Surroundings} surroundings
 */
export async function lessonBar(concept, { replaced, redraw }) {
  /** @type {StoredAnswer[]} */
  let shown = [];
  let [isBusy, requests] = [false, 0];
  const pictures = make("div", { className: "unlearned" });
  const learnButton = button("", learn, { id: "learn", className: "primary" });

  async function update() {
    const request = ++requests;
    const { answers, total } = await get("answers", { concept, unlearned: "1" });
    if (request !== requests) return;
    shown = answers;
    fill(pictures, shown.map(smallPicture), total > shown.length && ` and ${count(total - shown.length)} to follow`);
    learnButton.textContent = `Learn from ${counted(shown.length, "answer")}`;
    learnButton.disabled = isBusy || !shown.length;
  }

  /**
   * Changes the model, and then says how it went.
   * @param {{ids: string[]} | {forget: true}} request
   * @param {(result: {matches: number, left_out: string[]}) => unknown} report
   */
  async function teach(request, report) {
    isBusy = learnButton.disabled = true;
    say("forget" in request ? "Forgetting…" : "Learning… You can go on answering.");
    try {
      const result = await inTurn(() => post("teach", { concept, ...request }));
      await inTurn(refreshStatus); // This waits for the answers that were given meanwhile.
      await report(result);
    } catch (error) {
      isBusy = learnButton.disabled = false;
      offerRetry(error, () => teach(request, report));
    }
  }

  function learn() {
    return teach({ ids: shown.map(({ id }) => id) }, async ({ matches, left_out }) => {
      if (!replaced.aborted) {
        refine(NO_ORDER);
        await redraw();
        scrollTo(0, 0);
      }
      const leftOut = left_out.length > 0 && ` Left out, as no longer indexed or answered: ${left_out.join(", ")}.`;
      const showThem = tagButton("Show them", () => goAfresh({ with: concept }));
      say(`Photos that now match “${concept}”: ${count(matches)}. `, showThem, leftOut);
    });
  }

  function forget() {
    if (!confirm(`Forget all that was taught of “${concept}”?`)) return;
    teach({ forget: true }, async () => {
      goAfresh({ view: "teach" });
      await redraw();
      say(`Forgot “${concept}”.`);
    });
  }

  await update();
  onSaved(() => update().catch((error) => offerRetry(error, redraw)), replaced);
  const isTaught = status().taught.some((each) => each.concept === concept);
  const allAnswers = button("All answers", () => goAfresh({ view: "answers", concept }));
  const parts = [learnButton, pictures, allAnswers, isTaught && button("Forget", forget)];
  return make("div", { id: "lesson", className: "row", tabIndex: -1 }, parts);
}

/** @param {StoredAnswer} photo */
function smallPicture(photo) {
  const title = `${photo.short_name}: ${photo.answer ? "yes" : "no"}`;
  const mark = make("b", {}, photo.answer ? "✓" : "✕");
  return make("span", { className: photo.answer ? "yes" : "no", title }, pictureOf(photo), mark);
}
