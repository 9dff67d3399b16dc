// Which sheet is shown: the views, their pages, and the state that goes with them.
import {get} from "./api.js";
import {savedNames, setSaved, sizeOf} from "./classes.js";
import {current, first, isTyping, select, zoom, zoomed} from "./cursor.js";
import {find, findAll, make} from "./dom.js";
import {refreshCurve, showState} from "./progress.js";
import {enqueue, markDrawn, markLoaded} from "./queue.js";
import {draw, elementOf, fit, isGroup, loaded, noteSeen, paint, photos, sheet} from "./sheet.js";

const POLL_MS = 1000;
const PAGE = 40;
let poll;
let skippedCount = 0;

const tabOf = ({view}) => (view === "skipped" ? "labelled" : view);
const shelves = () => [...savedNames().map(label => ({view: "labelled", label})), {view: "skipped"}];
const shelfIndex = () =>
  shelves().findIndex(({view, label}) => view === sheet.place.view && label === sheet.place.label);

export async function refresh() {
  const state = await get("state");
  skippedCount = state.counts.skipped;
  setSaved(state.classes);
  showState(state);
  paint();
  showPlace();
  clearTimeout(poll);
  if (state.reading || sheet.kind === "wait") poll = setTimeout(() => enqueue(askAgain), POLL_MS);
}

const askAgain = () => (sheet.kind === "wait" ? load(sheet.place) : refresh());

export async function load(place) {
  find("main").classList.add("loading");
  let next;
  try {
    next = await get("sheet", place);
  } finally {
    find("main").classList.remove("loading");
  }
  if (next.kind === "wait" && sheet.kind === "wait" && place === sheet.place) return refresh();
  for (const photo of next.sections.flatMap(section => section.photos)) photo.listedAs = photo.label;
  markDrawn();
  await show({...next, place});
}

export async function show(next, item) {
  draw(next);
  select(null);
  zoom(false);
  showPlace();
  fit();
  select(item ?? first());
  if (!item && isGroup(current) && !isTyping()) find("input", elementOf(current)).focus();
  await Promise.all([refresh(), loaded()]).finally(markLoaded);
  noteSeen();
  if (sheet.kind !== "wait") refreshCurve();
}

export const openView = view => load(view === "labelled" ? shelves()[0] : {view});
export const openShelf = label => load(label ? {view: "labelled", label} : {view: "skipped"});

export function turnView(by) {
  const views = findAll("nav button:not([hidden])").map(button => button.dataset.view);
  return openView(views.at((views.indexOf(tabOf(sheet.place)) + by) % views.length));
}

/** The place before or after this one. In All labels, the pages run on from class to class. */
function neighbour(by) {
  if (sheet.kind !== "labelled") return undefined;
  const offset = sheet.place.offset ?? 0;
  if (by < 0 && offset > 0) return {...sheet.place, offset: Math.max(0, offset - PAGE)};
  if (by > 0 && offset + photos().length < sheet.total) {
    // A corrected photo has left the server's list, and the later ones have moved up.
    const staying = photos().filter(photo => photo.label === photo.listedAs);
    return {...sheet.place, offset: offset + staying.length};
  }
  return tabOf(sheet.place) === "labelled" ? shelves()[shelfIndex() + by] : undefined;
}

export function turnPage(by) {
  if (neighbour(by)) return load(neighbour(by));
  if (!zoomed) find("#sheet").scrollBy(0, by * 0.8 * find("#sheet").clientHeight);
}

function showPlace() {
  for (const button of findAll("nav button")) {
    button.setAttribute("aria-pressed", button.dataset.view === tabOf(sheet.place));
  }
  const offset = sheet.place.offset ?? 0;
  const range = `${offset + 1}–${offset + photos().length} of ${sheet.total}`;
  find("#pages").hidden = sheet.kind !== "labelled";
  find("#pages span").textContent = photos().length ? range : "No photos";
  find("[data-command=earlier]").disabled = !neighbour(-1);
  find("[data-command=later]").disabled = !neighbour(1);

  const browse = find("#browse");
  browse.hidden = tabOf(sheet.place) !== "labelled";
  // New options would close the list while the user is choosing.
  if (browse.hidden || document.activeElement === browse) return;
  const option = name => make("option", {value: name}, `${name} (${sizeOf(name)})`);
  const skipped = make("option", {value: ""}, `Skipped photos (${skippedCount})`);
  browse.replaceChildren(...savedNames().map(option), skipped);
  browse.value = sheet.place.label ?? "";
}
