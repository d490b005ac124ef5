// The page of a report, whose findings' commands can be copied.
import "written/page";
import { all, one } from "shared/dom";

const COPIED_MS = 1500;

for (const command of all(".command", HTMLElement)) {
  const code = one("code", HTMLElement, command);
  const copy = one("button", HTMLElement, command);
  copy.onclick = async () => {
    try {
      await navigator.clipboard.writeText(code.textContent ?? "");
    } catch {
      // The browser refuses, so the command is selected, ready to be copied by hand.
      getSelection()?.selectAllChildren(code);
      return;
    }
    copy.textContent = "Copied";
    setTimeout(() => copy.replaceChildren("Copy"), COPIED_MS);
  };
}

// These links only scroll, as the part of the address after the # is the page's state.
for (const link of all(".tiles a", HTMLAnchorElement)) {
  link.onclick = (event) => {
    event.preventDefault();
    one(link.hash, HTMLElement).scrollIntoView();
  };
}
