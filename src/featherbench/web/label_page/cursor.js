// The current photo or group, and the large picture of it.
import {photoUrl} from "./api.js";
import {find, findAll, make} from "./dom.js";
import {classOf, elementOf, isGroup, isOpen, photos, sectionOf, sectionsInOrder, sheet} from "./sheet.js";

export let current = null;
export let zoomed = false;
let pinned = false;
let pictures = new Map();

export const isTyping = () => document.activeElement?.matches("input, dialog *");

export function select(item, {pin = false, scroll = true} = {}) {
  [current, pinned] = [item ?? null, pin];
  for (const element of findAll("#sheet [aria-current]")) {
    element.removeAttribute("aria-current");
    element.classList.remove("pinned");
    find(".photo", element).tabIndex = -1;
  }
  const element = elementOf(current);
  const button = element && !isGroup(current) ? find(".photo", element) : null;
  element?.setAttribute("aria-current", "true");
  element?.classList.toggle("pinned", pinned);
  if (button) button.tabIndex = 0;
  if (!isTyping()) (button ?? find("#sheet")).focus({preventScroll: true});
  if (scroll) element?.scrollIntoView({block: "nearest"});
  showLarge();
}

/** Follow the pointer, unless it is on its way to the class list, or a name is being typed. */
export function point(item) {
  if (elementOf(item) && item !== current && !pinned && !isTyping()) select(item, {scroll: false});
}

export function togglePin(item) {
  if (elementOf(item)) select(item, {pin: !(pinned && item === current), scroll: false});
}

function stops() {
  const withHeadings = sheet.kind === "groups" && !zoomed;
  return sectionsInOrder().flatMap(each => (withHeadings ? [each, ...each.photos] : each.photos));
}

export const first = () => (sheet.kind === "blind" && photos().find(isOpen)) || stops()[0];

/** The next photo with no label, starting again from the top if need be. */
export function nextOpen() {
  const at = photos().indexOf(current) + 1;
  return [...photos().slice(at), ...photos().slice(0, at)].find(isOpen);
}

export function moveAlong(by) {
  select(stops()[stops().indexOf(current) + by] ?? current);
}

export function moveVertically(by) {
  if (!current) return;
  const boxOf = item => elementOf(item).firstElementChild.getBoundingClientRect();
  const from = boxOf(current);
  const gap = box => (by > 0 ? box.top - from.bottom : from.top - box.bottom);
  const aside = box => Math.max(0, box.left - from.left, from.left + from.width / 8 - box.right);
  const distance = item => gap(boxOf(item)) + 4 * aside(boxOf(item));
  const beyond = stops().filter(item => gap(boxOf(item)) > -1);
  select(beyond.sort((a, b) => distance(a) - distance(b))[0] ?? current);
}

export function zoom(on) {
  zoomed = on && photos().length > 0;
  find("main").classList.toggle("zoomed", zoomed);
  find("[data-command=zoom]").setAttribute("aria-pressed", zoomed);
  select(zoomed && isGroup(current) ? current.photos[0] : current);
}

function showLarge() {
  const stage = find("#stage");
  stage.hidden = !current || isGroup(current) || !(zoomed || sheet.kind === "blind");
  if (stage.hidden) return find("div", stage).replaceChildren();
  // Each photo has its own elements, since one whose source changes shows the last photo meanwhile.
  const wanted = [current, nextOpen() ?? current];
  pictures = new Map(wanted.map(photo => [photo, pictures.get(photo) ?? makePicture(photo)]));
  find("div", stage).replaceChildren(...pictures.get(current));
  const [state, path] = findAll("bdi", stage);
  const proposed = classOf(sectionOf(current));
  const open = proposed ? `${proposed}?` : "No label yet";
  state.textContent = current.skipped ? "Skipped" : current.label || open;
  state.className = current.label ? "saved" : "";
  // A file's name may give its class away.
  const position = `${photos().indexOf(current) + 1} of ${photos().length}`;
  path.textContent = sheet.kind === "blind" ? position : current.path;
}

function makePicture({path}) {
  return ["small", "large"].map(size => make("img", {src: photoUrl(path, size), alt: ""}));
}
