// Starts the page of gpu-hcp serve. Its only state is its address and what the server replies.
import { drawIfNeeded, drawIfOutdated, turnPage } from "served/drawing";
import { startForm } from "served/form";
import { describePhoto } from "served/photo";
import { canTeach, refreshStatus } from "served/status";
import { goAfresh, watch } from "shared/address";
import { all, one } from "shared/dom";
import { startKeyboard } from "shared/keyboard";
import { startViewer } from "shared/viewer";

const POLLING_MS = 2000;

function pause() {
  return new Promise((resolve) => setTimeout(resolve, POLLING_MS));
}

async function followIndex(filesMayDiffer = false) {
  if (await refreshStatus()) drawIfOutdated(filesMayDiffer);
}

function startControls() {
  for (const tab of all("#views button", HTMLButtonElement)) {
    tab.onclick = () => goAfresh({ view: tab.value === "search" ? null : tab.value });
  }
  one("#views [value=teach]", HTMLElement).hidden = !canTeach();
  for (const [selector, step] of Object.entries({ "#earlier": -1, "#later": 1 })) {
    one(selector, HTMLElement).onclick = () => {
      one("main", HTMLElement).focus();
      turnPage(step);
    };
  }
}

async function run() {
  while (!(await refreshStatus())) await pause();
  startControls();
  startForm();
  startKeyboard(turnPage);
  startViewer(describePhoto, turnPage);
  watch(drawIfNeeded);
  addEventListener("focus", () => followIndex(true));
  for (;;) {
    await pause();
    if (!document.hidden) await followIndex();
  }
}

run();
