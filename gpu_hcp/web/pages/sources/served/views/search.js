// The view of the photos that match the search.
/** @import { Match, Order } from "served/replies" */
/** @import { View } from "served/views/view" */
import { get } from "served/api";
import { cardOf, gridOf, tagButton } from "served/cards";
import { adding, refine } from "served/filters";
import { status } from "served/status";
import { button, fill, make } from "shared/dom";
import { counted, percent } from "shared/numbers";

/** @type {Record<Order, string>} */
export const ORDERS = {
  newest: "The most recently indexed come first.",
  score: "The highest scores come first.",
  similar: "The most similar come first.",
  likely: "These likely show your words, the best match first.",
  nearest: "These are the nearest to your words, and may not show them.",
  uncertain: "These are the photos that the model is least sure of.",
  typical: "The most typical come first.",
  unusual: "The most unusual come first.",
};

/** @type {View} */
export async function searchView(query) {
  query.delete("teach");
  const { photos, more, order, advice } = await get("photos", query);
  const notes = advice.map((text) => make("p", { className: "caution" }, text));
  const showNearest = () => refine({ nearest: "1" });
  const nearest = order === "likely" && !more && make("p", {}, button("Show the nearest photos anyway", showNearest));
  if (!photos.length) return { parts: [...notes, make("p", { className: "empty" }, whyNone(query, order)), nearest] };
  const summary = make("p", { id: "together" }, make("span", { className: "note" }, ORDERS[order]));
  if (order === "score") addCompanions(query, summary);
  return { parts: [...notes, summary, gridOf(photos.map(matchCard)), nearest], more };
}

/**
 * @param {URLSearchParams} query
 * @param {Order} order
 */
function whyNone(query, order) {
  if (!status().images) return "The index has no photos yet.";
  if (query.has("page")) return "There are no more photos.";
  return order === "likely" ? `Nothing matches: no photo likely shows “${query.get("text")}”.` : "No photo matches.";
}

/** @param {Match} photo */
function matchCard(photo) {
  const flags = photo.flags.map((flag) => tagButton(flag, () => refine(adding("flag", flag))));
  for (const flag of flags) flag.classList.add("flag");
  const concepts = photo.concepts.map((concept) => conceptButton(concept));
  return cardOf(photo, photo.score !== null && make("b", {}, `${photo.score.toFixed(2)} `), concepts, flags);
}

/** @param {string} concept */
function conceptButton(concept, note = "") {
  return tagButton(concept, () => refine(adding("with", concept)), note);
}

/**
 * Adds the number of matches and their commonest concepts, which take longer to count than one page takes to find.
 * @param {URLSearchParams} query
 * @param {HTMLElement} summary
 */
async function addCompanions(query, summary) {
  const found = await get("together", query).catch(() => null);
  if (!found) return;
  const tags = found.companions.map(({ concept, share }) => conceptButton(concept, percent(share)));
  const note = `${counted(found.photos)}. ${ORDERS.score}${tags.length ? " Their commonest other concepts: " : ""}`;
  fill(summary, make("span", { className: "note" }, note), tags);
}
