// The teaching view of the served page. Answers are kept in sessionStorage until the index has stored them.
const canTeach = () => index.teachable && !index.read_only;
const taughtName = () => (state().get("teach") ?? "").normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");
const marksOf = concept => JSON.parse(sessionStorage.getItem(`${index.name}/${concept}`) ?? "{}");

function mark(concept, id, answer) {
  sessionStorage.setItem(`${index.name}/${concept}`, JSON.stringify({ ...marksOf(concept), [id]: answer }));
}

async function teachingView(query) {
  const concept = taughtName(), lesson = index.taught.find(each => each.concept === concept);
  if (!canTeach()) throw new Error(index.read_only ? "This index is served read-only." : "This index's model has no embeddings to teach it by.");
  if (!concept) {
    const taught = index.taught.map(each => tagOf(each.concept, `${each.yes} yes, ${each.no} no`, { teach: each.concept }));
    return { parts: [make("p", {}, "Name a new concept, or one to correct. ", taught.length && "Taught so far: ", taught)] };
  }
  const { photos, more } = await ask("photos", query), searched = ["text", "like", "dropped"].some(name => query.has(name));
  const send = make("button", { id: "send", onclick: () => sendLesson(concept, false) });
  const showMarks = (within = document) => {
    const marks = marksOf(concept), answers = Object.keys(marks).length;
    for (const button of all(".answer", within)) button.ariaPressed = String(marks[button.name] === button.value);
    send.textContent = `Teach ${answers} answer${answers === 1 ? "" : "s"}`;
    send.disabled = !answers;
  };
  const answer = (id, value, label) => make("button", { className: "answer", name: id, value, onclick: () => {
    mark(concept, id, marksOf(concept)[id] === value ? undefined : value);
    showMarks();
  } }, label);
  const grid = make("div", { className: "grid" }, photos.map(photo =>
    cardOf(photo, false, make("div", { className: "row" }, answer(photo.id, "yes", "Yes"), answer(photo.id, "no", "No")))));
  grid.onkeydown = ({ key, target, ctrlKey, metaKey }) => {
    const figure = target.closest("figure"), value = { y: "yes", n: "no" }[key];
    if (!value || ctrlKey || metaKey) return;
    mark(concept, figure.querySelector(".open").value, value);
    showMarks();
    (figure.nextElementSibling?.querySelector(".open") ?? send).focus();
  };
  showMarks(grid);
  const forget = lesson && make("button", { id: "forget", onclick: () => confirm(`Forget all that was taught of “${concept}”?`) && sendLesson(concept, true) }, "Forget");
  const soFar = lesson ? `Taught by ${lesson.yes} yes and ${lesson.no} no. ` : "";
  const which = searched ? "These match your search." : photos[0]?.score === null ? "Start with a few that do; search for them if none is here." : photos.length ? "These are the photos that it is least sure of." : "There is no photo to ask about. Search for some.";
  return { more, parts: [
    make("p", {}, make("b", {}, `Which photos show “${concept}”? `), soFar, which, make("small", {}, " Keys: y, n and the arrows.")),
    grid, make("p", { id: "sending", className: "row" }, send, forget),
  ] };
}

async function sendLesson(concept, forget) {
  const marks = forget ? [] : Object.entries(marksOf(concept)), ids = answer => marks.filter(([, each]) => each === answer).map(([id]) => id);
  say(forget ? "Forgetting…" : "Teaching…");
  $("#sending").inert = true;
  try {
    const done = await ask("teach", {}, JSON.stringify({ concept, yes: ids("yes"), no: ids("no"), forget }));
    sessionStorage.removeItem(`${index.name}/${concept}`);
    go({ ...NO_QUERY, teach: forget ? null : concept });
    await follow();
    say(forget ? `Forgot “${concept}”.` : `Photos that now match “${concept}”: ${count(done.matches)}. `);
    if (!forget) $("#message").append(tagOf("Show them", "", { view: null, with: concept, ...NO_QUERY }));
    ($(".open") ?? $("#teach")).focus({ preventScroll: true });
  } catch (error) {
    say(error.message, true);
    if ($("#sending")) $("#sending").inert = false;
  }
  scrollTo(0, 0);
}
