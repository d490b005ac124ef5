// Follows the index's status, and shows it beside the tabs and in the fields' suggestions.
/** @import { Status } from "served/replies" */
import { get, messageOf } from "served/api";
import { fill, make, one } from "shared/dom";
import { count, counted } from "shared/numbers";

/** @type {Status | null} */
let latest = null;

export function status() {
  if (!latest) throw new Error("The server has not answered yet.");
  return latest;
}

export function canTeach() {
  return status().teachable && !status().read_only;
}

/** Asks the server for the status. Returns whether it answered. */
export async function refreshStatus() {
  const before = latest;
  try {
    latest = await get("state");
  } catch (error) {
    show(messageOf(error));
    return false;
  }
  const locked = latest.locked && "The index is locked by a running job, whose new photos appear here.";
  const notes = [`${counted(latest.images)}.`, locked, latest.read_only && "Read-only.", ...latest.damage];
  show(notes.filter(Boolean).join(" "));
  if (latest.generation !== before?.generation) suggest(latest.roots);
  return true;
}

/** @param {string} text */
function show(text) {
  const line = one("#status", HTMLElement);
  if (line.textContent !== text) line.textContent = text; // A screen reader would announce even the same text again.
}

/** @param {string[]} roots */
async function suggest(roots) {
  const folders = roots.map((value) => make("option", { value }));
  fill(one("#roots", HTMLElement), folders);
  const concepts = await get("concepts").catch(() => []);
  const options = concepts.map(([value, photos]) => make("option", { value, label: `${value} (${count(photos)})` }));
  fill(one("#concepts", HTMLElement), options);
}
