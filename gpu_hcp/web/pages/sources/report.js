// Copies a finding's command. Where the browser refuses, the command is selected, ready to be copied by hand.
addEventListener("click", async ({ target }) => {
  if (!target.matches(".copy-command")) return;
  const code = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    target.textContent = "Copied";
    setTimeout(() => { target.textContent = "Copy"; }, 1500);
  } catch {
    getSelection().selectAllChildren(code);
  }
});

// The URL's fragment holds the open photo, and closing that would clear a section's name and lose the place.
for (const link of all(".tiles a")) {
  link.addEventListener("click", event => { event.preventDefault(); $(link.hash).scrollIntoView(); });
}
