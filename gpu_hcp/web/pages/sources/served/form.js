// The search form. What is typed becomes part of the state once the server has said what it means.
/** @import { Changes } from "shared/address" */
import { get, post } from "served/api";
import { tagButton } from "served/cards";
import { adding, drawChips, NO_ORDER, refine } from "served/filters";
import { complain, offerRetry, say } from "served/message";
import { status } from "served/status";
import { goAfresh, state } from "shared/address";
import { all, fill, make, one } from "shared/dom";

const form = one("#search", HTMLFormElement);
const flagList = one("#flag", HTMLSelectElement);
const filePicker = one("#file", HTMLInputElement);

/** @param {string} name */
function field(name) {
  return one(`#${name}`, HTMLInputElement);
}

/** @param {string} name */
function typed(name) {
  return field(name).checkVisibility() ? field(name).value.trim() : "";
}

/**
 * Shows a new state. What was typed is now among the chips.
 * @param {URLSearchParams} query
 */
export function drawForm(query) {
  form.reset();
  field("text").value = query.get("text") ?? "";
  field("text").disabled = !status().reads_text;
  drawChips(query);
}

/** @param {string} kind Whether a typed concept is wanted, `with`, or not, `without`. */
async function submit(kind) {
  /** @type {Changes} */
  const changes = typed("text") === (state().get("text") ?? "") ? {} : { ...NO_ORDER, text: typed("text") };
  for (const name of ["from", "to"].filter(typed)) changes[name] = typed(name);
  for (const name of ["name", "keyword", "where"].filter(typed)) Object.assign(changes, adding(name, typed(name)));
  try {
    if (typed("under")) changes.under = await get("folders", { name: typed("under") });
    const meaning = typed("concept") && (await get("meaning", { name: typed("concept") }));
    /** @param {string} concept */
    const choose = (concept) => apply({ ...changes, ...adding(kind, concept) });
    if (!meaning) apply(changes);
    else if (meaning.concept) choose(meaning.concept);
    else {
      const suggestions = meaning.suggestions.map((concept) => tagButton(concept, () => choose(concept)));
      complain(meaning.problem, suggestions.length > 0 && " Did you mean ", suggestions);
    }
  } catch (error) {
    offerRetry(error, () => submit(kind));
  }
}

/** @param {Changes} changes */
function apply(changes) {
  say();
  refine(changes);
  drawForm(state()); // The state may be as it was, and then nothing else clears the fields.
}

/** @param {File | undefined} file */
async function searchBy(file) {
  if (!file) return;
  const maxBytes = Number(filePicker.dataset.maxBytes);
  if (file.size > maxBytes) return complain(`A dropped photo can have up to ${maxBytes / 2 ** 20} MB.`);
  say("Reading the photo…");
  try {
    const { dropped } = await post("upload", file);
    say();
    if (field("text").checkVisibility()) refine({ ...NO_ORDER, dropped });
    else goAfresh({ dropped });
  } catch (error) {
    offerRetry(error, () => searchBy(file));
  }
}

export function startForm() {
  form.onsubmit = (event) => {
    event.preventDefault();
    submit(event.submitter?.getAttribute("value") ?? "with");
  };
  for (const group of all("optgroup", HTMLOptGroupElement, flagList)) {
    const options = status().flags.map((value) => make("option", { value }, value));
    fill(group, options);
  }
  flagList.onchange = () => {
    const filter = flagList.selectedOptions[0].parentElement?.dataset.filter;
    if (filter) apply(adding(filter, flagList.value));
  };
  one("#choose", HTMLElement).onclick = () => filePicker.click();
  filePicker.onchange = () => {
    searchBy(filePicker.files?.[0]);
    filePicker.value = "";
  };
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => {
    event.preventDefault();
    searchBy(event.dataTransfer?.files[0]);
  });
  document.addEventListener("paste", (event) => searchBy(event.clipboardData?.files[0]));
}
