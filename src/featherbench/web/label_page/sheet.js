// The sheet on screen. Its photos hold only what the server has said is saved.
import {photoUrl} from "./api.js";
import {keyOf, setDrafts, tidy} from "./classes.js";
import {counted, find, findAll, make, setText} from "./dom.js";

const area = find("#sheet");
const SMALLEST_TILE = 84;
const LARGEST_TILE = 220;
const SCROLLING_TILE = 112;
const SEEN_SHARE = 0.75;
const PATIENCE_MS = 5000;

/** The server's sheet, with `place`, the query that gave it. A group's `name` is its box's text. */
export let sheet = {kind: "wait", sections: [], place: {view: "next"}};
let elements = new Map();
let seen = new Set();

export const photos = () => sheet.sections.flatMap(section => section.photos);
export const isGroup = item => Boolean(item?.photos);
export const isOpen = photo => !photo.label && !photo.skipped;
export const elementOf = item => elements.get(item);
export const sectionOf = item =>
  sheet.sections.find(section => section === item || section.photos.includes(item));
export const classOf = section => section.label ?? tidy(section.name ?? "");
const imageOf = photo => find("img", elementOf(photo));

/** The photo or group that an element stands for. A group is reached by its heading. */
export function itemAt(target) {
  const element = target.closest(".tile") ?? target.closest(".group-name")?.parentElement;
  return [...elements].find(([, each]) => each === element)?.[0];
}

/** The sections as the eye reads them, which packing makes another order than the server's. */
export function sectionsInOrder() {
  return sheet.sections.toSorted((first, second) => {
    const [a, b] = [elementOf(first), elementOf(second)];
    return a.offsetTop - b.offsetTop || a.offsetLeft - b.offsetLeft;
  });
}

export function draw(next) {
  [sheet, elements, seen] = [next, new Map(), new Set()];
  const {dataset} = find("main");
  Object.assign(dataset, {kind: sheet.kind, sheet: Number(dataset.sheet) + 1});
  setText(find("#instruction"), sheet.text);
  area.replaceChildren(...sheet.sections.map(makeSection));
  area.scrollTop = 0;
  paint();
}

function makeSection(section, index) {
  const element = make("section", {className: "section"});
  if (sheet.kind === "groups") {
    const box = make("input", {
      placeholder: "Name this group",
      ariaLabel: `Name of group ${index + 1}`,
      value: section.name ?? "",
      dir: "auto",
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: false,
    });
    element.append(make("div", {className: "group-name"}, box, make("kbd")));
  } else if (section.label) {
    element.append(make("h2", {}, make("kbd"), make("bdi")));
  } else if (sheet.kind === "suggested") {
    const title = "These are unlike any photo with a label. Accepting leaves them out, so label each.";
    element.append(make("h2", {title}, make("span", {}, "New class?")));
  }
  element.append(make("div", {className: "tiles"}, ...section.photos.map(makeTile)));
  elements.set(section, element);
  return element;
}

function makeTile(photo) {
  const image = make("img", {src: photoUrl(photo.path, "small"), alt: photo.path, draggable: false});
  const button = make("button", {className: "photo", tabIndex: -1}, image);
  const tile = make("div", {className: "tile"}, button);
  if (sheet.kind !== "blind") {
    if (photo.hint) button.append(make("span", {className: "hint"}, photo.hint));
    const choices = photo.alternatives.map(() => make("button", {tabIndex: -1, dir: "auto"}));
    tile.append(make("div", {className: "alternatives"}, ...choices));
  }
  button.append(make("bdi", {className: "badge"}));
  tile.dataset.path = photo.path;
  elements.set(photo, tile);
  return tile;
}

/** Bring the elements up to date in place, so that nothing moves under the pointer. */
export function paint() {
  setDrafts(sheet.kind === "groups" ? sheet.sections.map(classOf).filter(Boolean) : []);
  for (const section of sheet.sections) {
    const [element, name] = [elementOf(section), classOf(section)];
    const [key, heading] = [find("kbd", element), find("h2 bdi", element)];
    element.dataset.label = name;
    if (key) setText(key, keyOf(name));
    if (heading) setText(heading, (heading.title = name));
    for (const photo of section.photos) paintTile(photo, name);
  }
  const accept = find("#accept");
  const count = acceptable().length;
  accept.hidden = !["groups", "suggested"].includes(sheet.kind);
  const idle = sheet.kind === "groups" ? "Accept" : "Go on";
  setText(find("span", accept), count ? `Accept ${counted(count, "photo")}` : idle);
}

function paintTile(photo, heading) {
  const tile = elementOf(photo);
  const plain = sheet.kind === "labelled" && photo.label === heading;
  const badge = photo.skipped ? "Skipped" : plain ? "" : photo.label;
  tile.dataset.label = photo.label;
  tile.classList.toggle("skipped", photo.skipped);
  tile.classList.toggle("moved", sheet.kind !== "blind" && ![heading, ""].includes(photo.label));
  setText(find(".badge", tile), badge);
  findAll(".alternatives button", tile).forEach((button, at) => {
    const name = photo.alternatives[at];
    setText(button, (button.value = name));
    button.title = keyOf(name) ? `${name} (${keyOf(name)})` : name;
  });
}

export function setName(group, name) {
  find("input", elementOf(group)).value = group.name = name;
  paint();
}

/** Take the largest tiles with which the whole sheet fits, or a handy size if there are none. */
export function fit() {
  const columnsAt = size => Math.max(2, Math.floor(area.clientWidth / size));
  const smallest = sheet.kind === "blind" ? SMALLEST_TILE * 0.75 : SMALLEST_TILE;
  const top = area.scrollTop;
  for (let columns = columnsAt(LARGEST_TILE); columns <= columnsAt(smallest); columns++) {
    pack(columns);
    if (area.scrollHeight <= area.clientHeight) return;
  }
  pack(columnsAt(SCROLLING_TILE));
  area.scrollTop = top;
}

function pack(columns) {
  area.style.setProperty("--columns", columns);
  for (const section of sheet.sections) {
    const count = Math.max(section.photos.length, sheet.kind === "groups" ? 2 : 1);
    const rows = Math.ceil(count / columns);
    const across = sheet.sections.length === 1 ? columns : Math.ceil(count / rows);
    elementOf(section).classList.toggle("narrow", across === 1);
    elementOf(section).style.setProperty("--across", across);
    elementOf(section).style.setProperty("--rows", rows);
  }
}

export function loaded() {
  const images = Promise.allSettled(photos().map(photo => imageOf(photo).decode()));
  return Promise.race([images, new Promise(resume => setTimeout(resume, PATIENCE_MS))]);
}

/** The photos that accepting would label. One whose picture failed was never seen, so it stays. */
export function acceptable() {
  const failed = image => image.complete && !image.naturalWidth;
  const named = sheet.sections.filter(classOf).flatMap(section => section.photos);
  return named.filter(photo => isOpen(photo) && !failed(imageOf(photo)));
}

export function noteSeen() {
  const frame = area.getBoundingClientRect();
  for (const photo of photos()) {
    const {top, bottom, height} = imageOf(photo).getBoundingClientRect();
    const inside = Math.min(bottom, frame.bottom) - Math.max(top, frame.top);
    if (imageOf(photo).complete && inside >= SEEN_SHARE * Math.min(height, frame.height)) {
      seen.add(photo);
    }
  }
}

/** Scroll to the first photo to accept that has not been on screen. Return whether there is one. */
export function scrollToUnseen() {
  noteSeen();
  const topOf = element => element.getBoundingClientRect().top;
  const unseen = acceptable().filter(photo => !seen.has(photo)).map(elementOf);
  if (!unseen.length) return false;
  unseen.sort((a, b) => topOf(a) - topOf(b))[0].scrollIntoView({block: "start"});
  noteSeen();
  return true;
}
