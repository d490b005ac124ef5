// The helpers that all pages share. Names only ever become text nodes or attribute values, never markup.
"use strict";

const $ = selector => document.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const count = number => number.toLocaleString("en");

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

// The page's state is kept in the URL, after the #, so that reload and Back work.
const state = () => new URLSearchParams(location.hash.slice(1));
const watchers = [];
function watch(show) { watchers.push(show); show(); }
addEventListener("hashchange", () => watchers.forEach(show => show()));

// Updates the state and notifies its watchers. Each change is a value, a list of values, or null to remove the key.
function go(changes, replace = false) {
  const next = state();
  for (const [name, value] of Object.entries(changes)) {
    next.delete(name);
    for (const each of [value].flat()) if (each) next.append(name, each);
  }
  if (`${next}` === `${state()}`) return;
  history[replace ? "replaceState" : "pushState"](null, "", `#${next}`);
  watchers.forEach(show => show());
}

// Returns the concept in a datalist that matches typed text: exactly, or else the first that starts with it or contains it.
function conceptLike(text, list, exactly = false) {
  const typed = text.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " "), names = [...list.options].map(o => o.value);
  if (!typed || names.includes(typed)) return typed;
  return exactly ? undefined : names.find(name => name.startsWith(typed)) ?? names.find(name => name.includes(typed));
}

// Binds an input to the state's concept, which is set as soon as a complete name is typed, or on Enter.
function pickConcept(input) {
  let typing = false;
  const choose = (concept, isTyping) => {
    const replace = typing;
    typing = isTyping;
    if (concept !== undefined) go({ concept }, replace);
  };
  input.addEventListener("input", () => {
    const concept = conceptLike(input.value, input.list, true);
    if (concept !== undefined) choose(concept, true);
  });
  input.addEventListener("change", () => { typing = false; });
  input.addEventListener("keydown", event => {
    if (event.key === "Enter") choose(input.value = conceptLike(input.value, input.list) ?? input.value.trim(), false);
  });
  watch(() => {
    const concept = state().get("concept") ?? "";
    if (conceptLike(input.value, input.list, true) !== concept) input.value = concept;
  });
}

// Returns an element that outlines a box, "x y width height photo-width photo-height", on a picture scaled to fit its frame.
function boxOn(picture, box) {
  const [x, y, w, h, width, height] = box.split(" ").map(Number), across = picture.clientWidth, down = picture.clientHeight;
  const scale = Math.min(across / width, down / height), outline = make("div", { className: "box" });
  Object.assign(outline.style, {
    left: `${(across - width * scale) / 2 + x * scale}px`, width: `${w * scale}px`,
    top: `${(down - height * scale) / 2 + y * scale}px`, height: `${h * scale}px`,
  });
  return outline;
}

// Draws the boxes of the selected tags, and of the tag that is under the pointer or has the focus.
function outline(pointed) {
  for (const box of all(".box")) box.remove();
  const tags = [...new Set([...all(".chosen"), pointed])].filter(tag => tag?.dataset.box);
  const pictures = tags.map(tag => tag.closest("figure, dialog").querySelector("img"));
  const boxes = tags.map((tag, at) => pictures[at] && boxOn(pictures[at], tag.dataset.box));
  boxes.forEach((box, at) => box && pictures[at].after(box));
}
for (const kind of ["pointerover", "focusin"]) {
  addEventListener(kind, event => $("[data-box]") && outline(event.target.closest?.(".tag")));
}
addEventListener("resize", () => outline());

// Starts the dialog that enlarges the state's photo. describe(id) returns its name, picture and details, or nothing.
function startViewer(describe) {
  const dialog = $("dialog"), shown = () => all("figure:not([hidden]) .open");
  const step = by => {
    const buttons = shown(), next = buttons[buttons.findIndex(each => each.value === state().get("photo")) + by];
    if (next) go({ photo: next.value }, true);
  };
  let last = null;
  watch(async () => {
    const id = state().get("photo");
    if (id === last) return;
    const left = last;
    last = id;
    const photo = id && await describe(id);
    if (id !== last) return;
    if (!photo) {
      dialog.close();
      return shown().find(each => each.value === left)?.focus();
    }
    $("dialog h2").textContent = photo.name;
    $("#stage").replaceChildren(photo.picture);
    $("#details").replaceChildren(...photo.details);
    if (!dialog.open) dialog.showModal();
    else if (!dialog.contains(document.activeElement)) $("#close").focus();
    outline();
  });
  $("#close").onclick = () => go({ photo: null });
  $("#previous").onclick = () => step(-1);
  $("#next").onclick = () => step(1);
  dialog.addEventListener("cancel", event => { event.preventDefault(); go({ photo: null }); });
  dialog.addEventListener("close", () => dialog.open || go({ photo: null }));
  addEventListener("click", ({ target }) => {
    if (target === dialog) go({ photo: null });
    else if (target.closest(".open")) go({ photo: target.closest(".open").value });
  });
  addEventListener("keydown", event => {
    if (event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
    const sideways = { ArrowLeft: -1, ArrowRight: 1 }[event.key], upright = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    const grid = event.target.closest("figure")?.parentElement;
    if (dialog.open) return sideways && step(sideways);
    if (!grid || !(sideways || upright)) return;
    const buttons = shown(), columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
    buttons[buttons.indexOf(event.target.closest("figure").querySelector(".open")) + (sideways ?? upright * columns)]?.focus();
    event.preventDefault();
  });
}

addEventListener("keydown", event => {
  const field = event.key === "/" && !event.target.matches("input") && all("input[type=search]").find(each => each.offsetParent);
  if (field) { field.focus(); field.select(); event.preventDefault(); }
});
