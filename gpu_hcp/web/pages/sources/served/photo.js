// The large view of one photo: its picture or video, its tags and facts, and where they lead.
/** @import { Photo } from "served/replies" */
/** @import { LargeView } from "shared/viewer" */
import { addressOf, get, messageOf } from "served/api";
import { blank, factsOf, pictureOf, pictureParameters, tagButton } from "served/cards";
import { tagEditor } from "served/tag_editor";
import { goAfresh } from "shared/address";
import { button, make } from "shared/dom";

/**
 * @param {string} id
 * @returns {Promise<LargeView>}
 */
export async function describePhoto(id) {
  try {
    const photo = await get("photo", { id });
    const picture = photo.shot ? videoOf(photo, photo.shot) : pictureOf(photo, "large");
    const lastLine = make("p", { className: "row" }, waysOn(photo), facts(photo));
    return { name: photo.name, picture, details: [tagEditor(photo), lastLine] };
  } catch (error) {
    return { name: "", picture: blank(messageOf(error)), details: [] };
  }
}

/**
 * Returns a player that shows the indexed frame, and plays the shot.
 * @param {Photo} photo
 * @param {[number, number]} shot
 */
function videoOf(photo, [start, end]) {
  const poster = addressOf("picture", pictureParameters(photo, "large"));
  const src = `${addressOf("video", { id: photo.id, version: photo.version })}#t=${start},${end}`;
  const video = make("video", { controls: true, preload: "metadata", playsInline: true, poster, src });
  const note = make("p", { className: "note" }, "This video cannot be played here.");
  video.onerror = () => video.replaceWith(pictureOf(photo, "large"), note);
  return video;
}

/** @param {Photo} photo */
function facts(photo) {
  const position = photo.position && `at ${photo.position.map((degrees) => degrees.toFixed(5)).join(", ")}`;
  const flags = photo.flags.map((flag) => tagButton(flag, () => goAfresh({ flag })));
  const keywords = photo.keywords.map((keyword) => tagButton(keyword, () => goAfresh({ keyword })));
  return [
    make("span", { className: "note" }, factsOf(photo, position)),
    flags.length > 0 && make("span", {}, "Flags: ", flags),
    keywords.length > 0 && make("span", {}, "Your keywords: ", keywords),
  ];
}

/** @param {Photo} photo */
function waysOn({ id, folder, shot }) {
  const similar = button("Similar photos", () => goAfresh({ like: id }));
  const siblings = folder && button(shot ? "Its video's shots" : "Its folder", () => goAfresh({ under: folder }));
  return [similar, siblings];
}
