// The page of an audit. Choosing a concept or a problem shows only the photos that have such a finding.
import "written/page";
import "written/concept_field";
import { go, state, watch } from "shared/address";
import { all, one } from "shared/dom";
import { resetTabStops } from "shared/keyboard";
import { counted } from "shared/numbers";

const figures = all("main figure", HTMLElement);
const problemButtons = all("#problems button", HTMLButtonElement);

watch(() => {
  const concept = state().get("concept");
  const problem = state().get("problem") ?? "";
  for (const figure of figures) {
    figure.hidden = !all(".finding", HTMLElement, figure).some(
      ({ dataset }) => (!concept || dataset.concept === concept) && (!problem || dataset.problem === problem),
    );
  }
  for (const button of problemButtons) button.ariaPressed = `${button.value === problem}`;
  one("#shown", HTMLOutputElement).value = counted(figures.filter((figure) => !figure.hidden).length);
  resetTabStops();
});

for (const button of problemButtons) button.onclick = () => go({ problem: button.value });
