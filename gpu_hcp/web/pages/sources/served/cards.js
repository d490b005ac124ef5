// The pieces that the views share: a photo's picture and card, tags, and a field for a concept's name.
/** @import { Summary } from "served/replies" */
/** @import { Child } from "shared/dom" */
import { addressOf, get, messageOf } from "served/api";
import { button, fill, make } from "shared/dom";

/**
 * @param {Summary} photo
 * @param {"small" | "large"} size
 */
export function pictureParameters(photo, size) {
  return { id: photo.id, version: photo.version, size };
}

/**
 * Returns a photo's picture. If that cannot be had, it gives way to the server's reason.
 * @param {Summary} photo
 * @param {"small" | "large"} size
 */
export function pictureOf(photo, size = "small") {
  const parameters = pictureParameters(photo, size);
  const picture = make("img", { loading: "lazy", src: addressOf("picture", parameters), alt: photo.name });
  picture.onerror = () => get("picture", parameters).catch((error) => picture.replaceWith(blank(messageOf(error))));
  return picture;
}

/** @param {string} reason */
export function blank(reason) {
  return make("span", { className: "blank note" }, reason);
}

/**
 * @param {Summary} photo
 * @param {(Child | Child[])[]} caption
 */
export function cardOf(photo, ...caption) {
  const opener = make("button", { className: "open", value: photo.id }, pictureOf(photo));
  const name = make("div", { className: "name", title: photo.name }, photo.short_name);
  return make("figure", {}, opener, make("figcaption", {}, name, ...caption));
}

/** @param {HTMLElement[]} cards */
export function gridOf(cards, kind = "") {
  return make("div", { className: `grid ${kind}` }, cards);
}

/**
 * Lists a photo's size and date, and any other facts.
 * @param {Summary} photo
 * @param {(string | null)[]} others
 */
export function factsOf(photo, ...others) {
  const facts = [photo.width && `${photo.width}×${photo.height}`, photo.taken?.slice(0, 10), ...others];
  return facts.filter(Boolean).join(", ");
}

/**
 * @param {string} name
 * @param {() => unknown} onclick
 */
export function tagButton(name, onclick, note = "") {
  return button([name, note && make("small", {}, ` ${note}`)], onclick, { className: "tag", value: name });
}

/**
 * Returns a form that takes a concept's name. A name that the model lacks becomes a new concept only if confirmed.
 * @param {string} label
 * @param {string} action The text of its button.
 * @param {(concept: string) => unknown} choose
 */
export function conceptForm(label, action, choose) {
  const input = make("input", { type: "search", required: true, autocapitalize: "off" });
  input.setAttribute("list", "concepts");
  const question = make("span", { className: "question", role: "status" });
  /** @param {string} concept */
  const accept = (concept) => {
    input.value = "";
    fill(question);
    choose(concept);
  };
  /** @param {SubmitEvent} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      const { name, concept, problem, suggestions } = await get("meaning", { name: input.value });
      if (concept) return accept(concept);
      const similar = suggestions.map((each) => tagButton(each, () => accept(each)));
      const asNew = name && tagButton(`Use “${name}” as a new concept`, () => accept(name));
      fill(question, problem, similar.length > 0 && " Did you mean ", similar, " ", asNew);
    } catch (error) {
      fill(question, messageOf(error));
    }
  };
  const parts = [make("label", {}, label, input), make("button", {}, action), question];
  return make("form", { className: "row", autocomplete: "off", onsubmit }, parts);
}
