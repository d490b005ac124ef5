// The view of the groups of copies, with the reason why each file is kept or not.
/** @import { Duplicate } from "served/replies" */
/** @import { View } from "served/views/view" */
import { get } from "served/api";
import { cardOf, factsOf, gridOf } from "served/cards";
import { make } from "shared/dom";
import { count, counted, fileSize } from "shared/numbers";

/** @type {View} */
export async function duplicatesView(query) {
  const { groups, total, spare, more } = await get("duplicates", query);
  if (!total) return { parts: [make("p", { className: "empty" }, "No duplicates were found.")] };
  const summary = `${counted(total, "group")}. Files that can be deleted: ${count(spare)}. Nothing is deleted here.`;
  const sections = groups.map(({ number, size, photos }) => {
    const shown = size > photos.length && make("small", {}, `${photos.length} of ${counted(size)}`);
    return make("section", {}, make("h2", {}, `Group ${number} `, shown), gridOf(photos.map(duplicateCard)));
  });
  return { parts: [make("p", { className: "note" }, summary), ...sections], more };
}

/** @param {Duplicate} photo */
function duplicateCard(photo) {
  const card = cardOf(
    { ...photo, short_name: photo.name },
    make("b", {}, photo.keep === false ? "Can be deleted" : "Keep"),
    make("div", { className: "reason" }, photo.reason),
    make("small", {}, factsOf(photo, fileSize(photo.bytes))),
  );
  card.className = photo.keep === false ? "copy" : "keep";
  return card;
}
