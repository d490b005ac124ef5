// The view of the index's report. Each finding leads to its photos.
/** @import { Finding } from "served/replies" */
/** @import { View } from "served/views/view" */
import { get } from "served/api";
import { cardOf, gridOf } from "served/cards";
import { status } from "served/status";
import { goAfresh } from "shared/address";
import { button, make } from "shared/dom";
import { count, counted, percent } from "shared/numbers";

/** @type {View} */
export async function overviewView() {
  if (!status().images) return { parts: [make("p", { className: "empty" }, "The index has no photos yet.")] };
  const { themes, problems, concepts, years, widths } = await get("overview");
  const charts = [
    chartOf("Commonest concepts", concepts),
    chartOf("Years", years),
    chartOf("Widths in pixels", widths),
  ];
  return {
    parts: [
      sectionOf("Themes", themes, "These photos have too few tags in common to form themes."),
      sectionOf("Quality flags and outliers", problems, "No photo has a flag or stands apart from the rest."),
      make("section", { className: "charts narrow" }, charts),
    ],
  };
}

/**
 * @param {string} title
 * @param {Finding[]} findings
 * @param {string} ifNone
 */
function sectionOf(title, findings, ifNone) {
  const content = findings.length ? findings.map(articleOf) : make("p", {}, ifNone);
  return make("section", {}, make("h2", {}, title), content);
}

/** @param {Finding} finding */
function articleOf({ name, images, share, filters, examples, parts }) {
  const showAll = button(`${counted(images)}, ${percent(share)} →`, () => goAfresh(filters), { className: "tag" });
  const cards = examples.map((photo) => cardOf(photo));
  const bars = parts.map((part) => barOf(part, share));
  return make(
    "article",
    {},
    make("h3", {}, `${name} `, showAll),
    cards.length > 0 && gridOf(cards, "strip"),
    make("div", { className: "parts" }, bars),
  );
}

/**
 * @param {string} title
 * @param {Finding[]} findings
 */
function chartOf(title, findings) {
  const longest = Math.max(...findings.map(({ share }) => share));
  const bars = findings.map((finding) => barOf(finding, longest));
  return bars.length > 0 && make("div", {}, make("h3", {}, title), bars);
}

/**
 * @param {Finding} finding
 * @param {number} longest The share that fills the whole width.
 */
function barOf({ name, images, share, filters }, longest) {
  const filled = make("i", {});
  filled.style.width = `${(100 * share) / longest}%`;
  const parts = [
    make("span", { className: "label" }, name),
    make("span", { className: "track" }, filled),
    make("span", { className: "value" }, `${count(images)} `, make("small", {}, percent(share))),
  ];
  return button(parts, () => goAfresh(filters), { className: "bar" });
}
