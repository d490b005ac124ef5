// The page that gpu-hcp serve shows. Each view is drawn from the state in the URL, and redrawn when the index changes.
const token = new URLSearchParams(location.search).get("token");
const FIELDS = ["text", "under", "from", "to", "teach"], NO_QUERY = { text: null, like: null, dropped: null, page: null };
let index = null, drawn = null, turn = 0;

function address(route, parameters) {
  const query = new URLSearchParams(parameters);
  query.set("token", token);
  return `api/${route}?${query}`;
}

// Calls a route of the API, by POST if there is a body. Returns its JSON, or throws an Error with a message for the user.
async function ask(route, parameters, body) {
  let response;
  try {
    response = await fetch(address(route, parameters), body === undefined ? {} : { method: "POST", body });
  } catch {
    throw new Error("The server does not answer. Start gpu-hcp serve again, and open the address that it prints.");
  }
  const isJson = response.headers.get("content-type") === "application/json";
  if (response.ok) return isJson ? response.json() : null;
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

function say(message, isError = false) {
  $("#message").textContent = message;
  $("#message").classList.toggle("error", isError);
}

function pictureOf(parameters, name) {
  const picture = make("img", { src: address("picture", parameters), alt: name, loading: "lazy" });
  picture.onerror = () => ask("picture", parameters).catch(error => picture.replaceWith(make("span", { className: "blank note" }, error.message)));
  return picture;
}

function tagOf(concept, note, changes) {
  const wanted = () => [...new Set([...state().getAll("with"), concept])];
  const onclick = () => go(changes ?? { with: wanted(), page: null });
  return make("button", { type: "button", className: "tag", value: concept, onclick }, concept, note && make("small", {}, ` ${note}`));
}

function cardOf(photo, wholePath, ...caption) {
  const name = make("div", { className: "name", title: photo.name }, wholePath ? photo.name : photo.short_name);
  const opener = make("button", { className: "open", value: photo.id }, pictureOf({ id: photo.id }, photo.name));
  return make("figure", {}, opener, make("figcaption", {}, name, ...caption));
}

function summaryOf(photo) {
  return [photo.width && `${photo.width}×${photo.height}`, photo.taken?.slice(0, 10)].filter(Boolean).join(", ");
}

// Each view fetches its data and returns the elements to show, and whether more pages follow.
const VIEWS = {
  async search(query) {
    query.delete("teach");
    const { photos, more } = await ask("photos", query);
    const cards = photos.map(photo => cardOf(photo, false, photo.score !== null && make("b", {}, `${photo.score.toFixed(2)} `), photo.concepts.map(each => tagOf(each))));
    return { more, parts: [cards.length ? make("div", { className: "grid" }, cards) : make("p", {}, index.images ? "No photo matches." : "The index has no photos yet.")] };
  },
  async duplicates(query) {
    const { groups, total, spare, more } = await ask("duplicates", query);
    const card = photo => Object.assign(cardOf(photo, true,
      make("b", {}, { true: "Keep", false: "Can be deleted", null: "Similar" }[photo.keep]),
      make("div", { className: "reason" }, photo.reason),
      make("small", {}, [summaryOf(photo), `${count(Math.ceil(photo.bytes / 1000))} kB`].filter(Boolean).join(", ")),
    ), { className: { true: "keep", false: "copy", null: "similar" }[photo.keep] });
    const sections = groups.map(({ number, size, photos }) => make("section", {},
      make("h2", {}, `Group ${number} `, size > photos.length && make("small", {}, `${photos.length} of ${count(size)} photos`)),
      make("div", { className: "grid" }, photos.map(card))));
    const summary = total ? `Groups: ${count(total)}. Files that can be deleted: ${count(spare)}. Nothing is ever deleted here.` : "No duplicates were found.";
    return { more, parts: [make("p", {}, summary), ...sections] };
  },
  teach: teachingView,
};

// Draws the current view if the state has changed, or regardless with `again`. A newer call discards an older one's result.
async function draw(again = false) {
  const query = state(), view = Object.hasOwn(VIEWS, query.get("view")) ? query.get("view") : "search";
  query.delete("photo");
  if (!index || (`${query}` === drawn && !again)) return;
  if (`${query}` !== drawn) drawControls(query, view);
  const own = ++turn;
  drawn = `${query}`;
  $("main").ariaBusy = "true";
  if (!again) say(view === "duplicates" ? "Comparing photos…" : "Searching…");
  const found = await VIEWS[view](new URLSearchParams(query)).catch(error => ({ error, parts: [] }));
  if (own !== turn) return;
  if (found.error || !again) say(found.error?.message ?? "", Boolean(found.error));
  const focused = $("main").contains(document.activeElement) && document.activeElement.closest("figure")?.querySelector(".open").value;
  $("main").replaceChildren(...found.parts);
  $("main").ariaBusy = "false";
  if (focused) (all(".open").find(each => each.value === focused) ?? $(".open"))?.focus({ preventScroll: again });
  const page = Number(query.get("page")) || 1;
  $("#pages").hidden = page === 1 && !found.more;
  $("#page").textContent = `Page ${page}`;
  [$("#earlier").disabled, $("#later").disabled] = [page === 1, !found.more];
  $("#together").replaceChildren();
  if (view === "search" && query.has("with") && !found.error) drawCompanions(query, own);
}

async function drawCompanions(query, own) {
  const { photos, companions } = await ask("together", query).catch(() => ({}));
  if (own !== turn || !photos) return;
  const tags = companions.map(({ concept, share }) => tagOf(concept, `${Math.max(1, Math.round(100 * share))}%`));
  const names = query.getAll("with").join(" and ");
  $("#together").replaceChildren(`Photos with ${names}: ${count(photos)}. `, ...(tags.length ? ["Often with: ", ...tags] : []));
}

function drawControls(query, view) {
  document.body.dataset.view = view;
  for (const tab of all("#views button")) tab.ariaPressed = String(tab.value === view);
  for (const name of FIELDS) $(`#${name}`).value = query.get(name) ?? "";
  $("#concept").value = "";
  const chip = (label, changes, picture) => make("button",
    { type: "button", className: "tag chosen", ariaLabel: `Remove ${label}`, onclick: () => { go({ ...changes, page: null }); $("#concept").focus(); } }, picture, `${label} ×`);
  $("#chips").replaceChildren(
    ...["with", "without"].flatMap(name => query.getAll(name).map(concept =>
      chip(name === "with" ? concept : `without ${concept}`, { [name]: query.getAll(name).filter(each => each !== concept) }))),
    ...[["like", "id"], ["dropped", "dropped"]].filter(([name]) => query.has(name) && view !== "duplicates").map(([name, key]) =>
      chip("like this photo", { [name]: null }, make("img", { src: address("picture", { [key]: query.get(name) }), alt: "", onerror: ({ target }) => target.remove() }))),
  );
}

function submit(kind) {
  const changes = Object.fromEntries(FIELDS.map(name => [name, $(`#${name}`).value.trim()])), typed = $("#concept").value.trim();
  if (typed) changes[kind] = [...new Set([...state().getAll(kind), conceptLike(typed, $("#concepts")) ?? typed])];
  go({ ...(changes.text ? NO_QUERY : {}), ...changes, page: null });
}

async function searchBy(file) {
  if (!file) return;
  if (file.size > $("#file").dataset.most) return say(`A dropped photo can have ${$("#file").dataset.most / 2 ** 20} MB.`, true);
  say("Reading the photo…");
  try {
    go({ ...NO_QUERY, ...await ask("upload", {}, file), photo: null, view: state().get("view") === "teach" ? "teach" : null });
  } catch (error) {
    say(error.message, true);
  }
}

async function describe(id) {
  const photo = await ask("photo", { id }).catch(error => ({ error }));
  if (photo.error) return { name: "", picture: make("span", { className: "blank" }, photo.error.message), details: [] };
  const action = (label, changes) => make("button", { onclick: () => go({ view: null, page: null, ...changes, photo: null }) }, label);
  const actions = make("p", { className: "row" }), always = [action("Similar photos", { ...NO_QUERY, like: id }), ...(photo.folder ? [action("Its folder", { ...NO_QUERY, with: null, under: photo.folder })] : [])];
  const tags = photo.tags.map(({ concept, score, box, sure }) => {
    const tag = tagOf(concept, score.toFixed(2));
    tag.classList.toggle("doubtful", !sure);
    if (box) tag.dataset.box = [...box, photo.width, photo.height].join(" ");
    tag.onclick = () => {
      for (const each of tags) each.classList.toggle("chosen", each === tag);
      const correct = action(`This is no “${concept}”`, { ...NO_QUERY, with: null, view: "teach", teach: concept });
      correct.addEventListener("click", () => mark(concept, photo.id, "no"), true);
      actions.replaceChildren(...always, action(`Photos with “${concept}”`, { ...NO_QUERY, with: concept }), ...(canTeach() ? [correct] : []));
      outline();
    };
    return tag;
  });
  actions.append(...always);
  const place = photo.latitude !== null && `, at ${photo.latitude.toFixed(5)}, ${photo.longitude.toFixed(5)}`;
  return { name: photo.name, picture: pictureOf({ id, size: "large" }, photo.name), details: [...tags, make("p", { className: "note" }, summaryOf(photo), place), actions] };
}

// Polls the server for the index's status, and redraws the view if the index has a new generation.
async function follow() {
  const before = index;
  try {
    index = await ask("state");
  } catch (error) {
    return void ($("#status").textContent = error.message);
  }
  const notes = [`${count(index.images)} photos.`, index.locked && "The index is locked by a running job, whose new photos appear here.", index.read_only && "Read-only.", ...index.damage];
  const status = notes.filter(Boolean).join(" ");
  if ($("#status").textContent !== status) $("#status").textContent = status;
  $("#text").disabled = !index.reads_text;
  $("#views [value=teach]").hidden = !canTeach();
  if (index.generation === before?.generation) return;
  $("#roots").replaceChildren(...index.roots.slice(0, 200).map(value => make("option", { value })));
  // The duplicates view is not redrawn: comparing all photos again at each commit of a running job would never end.
  if (!before || state().get("view") !== "duplicates") await draw(Boolean(before));
  const concepts = await ask("concepts").catch(() => []);
  $("#concepts").replaceChildren(...concepts.map(([value, photos]) => make("option", { value, label: `${value} (${count(photos)})` })));
}

$("form").onsubmit = event => { event.preventDefault(); submit(event.submitter?.value ?? "with"); };
$("#concept").oninput = event => event.inputType === "insertReplacementText" && submit("with");
for (const tab of all("#views button")) tab.onclick = () => go({ view: tab.value === "search" ? null : tab.value, page: null });
for (const [button, step] of [["#earlier", -1], ["#later", 1]]) {
  $(button).onclick = () => { go({ page: (Number(state().get("page")) || 1) + step }); $("main").focus(); scrollTo(0, 0); };
}
$("#choose").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => { searchBy(target.files[0]); target.value = ""; };
addEventListener("dragover", event => event.preventDefault());
addEventListener("drop", event => { event.preventDefault(); searchBy(event.dataTransfer.files[0]); });
addEventListener("paste", event => searchBy(event.clipboardData.files[0]));
watch(() => draw());
follow().then(async () => {
  startViewer(describe);
  for (;;) {
    await new Promise(resolve => setTimeout(resolve, 2000));
    if (!document.hidden) await follow();
  }
});
