// Shows the view that the state names, and keeps it up to date with the index.
/** @import { Content, View } from "served/views/view" */
import { drawForm } from "served/form";
import { offerRetry, say } from "served/message";
import { status } from "served/status";
import { answersView } from "served/views/answers";
import { duplicatesView } from "served/views/duplicates";
import { overviewView } from "served/views/overview";
import { searchView } from "served/views/search";
import { teachView } from "served/views/teach";
import { go, state } from "shared/address";
import { all, around, fill, one } from "shared/dom";
import { openers, resetTabStops } from "shared/keyboard";

/** @type {Record<string, {fetch: View, waiting: string, isSlow?: boolean}>} */
const VIEWS = {
  search: { fetch: searchView, waiting: "Searching…" },
  overview: { fetch: overviewView, waiting: "Looking at every photo's tags…", isSlow: true },
  duplicates: { fetch: duplicatesView, waiting: "Comparing photos…", isSlow: true },
  teach: { fetch: teachView, waiting: "Loading…" },
  answers: { fetch: answersView, waiting: "Loading…" },
};

const main = one("main", HTMLElement);

/** The latest drawing, which may still be waiting for the server. */
let latest = { query: "none", generation: -1, failed: false, more: false, done: Promise.resolve() };
let onView = new AbortController();

function viewName() {
  const name = state().get("view") ?? "";
  return Object.hasOwn(VIEWS, name) ? name : "search";
}

/** Returns the part of the state that a view depends on. */
function viewQuery() {
  const query = state();
  query.delete("photo");
  return query;
}

function pageNumber() {
  return Number(state().get("page")) || 1;
}

/** Draws the view if the state asks for another, if it failed, or if it is out of date. */
export function drawIfNeeded() {
  if (`${viewQuery()}` !== latest.query || latest.failed) draw(true);
  else drawIfOutdated();
}

/** @param {boolean} filesMayDiffer Whether the user may have changed files, which the index need not know of. */
export function drawIfOutdated(filesMayDiffer = false) {
  const isOutdated = filesMayDiffer || latest.generation !== status().generation;
  // Photos must not move while the user steps through them or answers about them.
  const isInUse = state().has("photo") || viewName() === "teach" || main.ariaBusy === "true";
  // A running job commits faster than a slow view can be drawn.
  const wouldNeverEnd = status().locked && VIEWS[viewName()].isSlow;
  if (isOutdated && !isInUse && !wouldNeverEnd && !latest.failed) draw(false);
}

/** @param {boolean} isNew Whether the user has asked for this, in which case it is shown from its top. */
function draw(isNew) {
  const [query, name] = [viewQuery(), viewName()];
  const content = new AbortController();
  main.ariaBusy = "true";
  if (isNew) {
    document.body.dataset.view = name === "teach" && !query.has("teach") ? "choose" : name;
    for (const tab of all("#views button", HTMLButtonElement)) tab.ariaPressed = `${tab.value === name}`;
    drawForm(query);
    say(VIEWS[name].waiting);
    scrollTo(0, 0);
  }

  async function fetchAndShow() {
    const surroundings = { replaced: content.signal, redraw: () => draw(false) };
    const found = await VIEWS[name].fetch(viewQuery(), surroundings).catch((error) => ({ error, parts: [] }));
    if (drawing !== latest) return content.abort();
    drawing.failed = "error" in found;
    if ("error" in found) offerRetry(found.error, drawIfNeeded);
    else if (one("#message", HTMLElement).textContent === VIEWS[name].waiting) say();
    onView.abort();
    onView = content;
    show(found);
  }

  const { generation } = status();
  const drawing = { query: `${query}`, generation, failed: false, more: false, done: fetchAndShow() };
  latest = drawing;
  return drawing.done;
}

/** @param {Content} content */
function show({ parts, more = false }) {
  const hadFocus = main.contains(document.activeElement);
  const focusedPhoto = around(document.activeElement, "figure")?.querySelector(".open")?.getAttribute("value");
  fill(main, parts);
  main.ariaBusy = "false";
  if (hadFocus) (openers().find(({ value }) => value === focusedPhoto) ?? main).focus({ preventScroll: true });
  resetTabStops();
  latest.more = more;
  one("#pages", HTMLElement).hidden = pageNumber() === 1 && !more;
  one("#page", HTMLElement).textContent = `Page ${pageNumber()}`;
  one("#earlier", HTMLButtonElement).disabled = pageNumber() === 1;
  one("#later", HTMLButtonElement).disabled = !more;
}

/**
 * Shows the next (1) or previous (-1) page, and returns whether there is one.
 * @param {number} step
 */
export async function turnPage(step) {
  if (main.ariaBusy === "true" || (step > 0 ? !latest.more : pageNumber() === 1)) return false;
  go({ page: pageNumber() + step > 1 ? `${pageNumber() + step}` : null });
  await latest.done;
  return true;
}
