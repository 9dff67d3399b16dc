// The classes, their keys, and their list. Maps hold them, since a class may be named __proto__.
import {get, post} from "./api.js";
import {find, make} from "./dom.js";

const KEYS = [..."abcdefghijklmnopqrstuvwxyz1234567890"];

let saved = new Map();
let drafts = [];
let keys = new Map();
// A class that goes and comes back, as by undo, gets the key that it had.
const remembered = new Map();
const rows = new Map();
let sent = "[]";

export const savedNames = () => [...saved.keys()];
export const names = () => [...new Set([...saved.keys(), ...drafts])];
export const keyOf = name => keys.get(name) ?? "";
export const withKey = key => names().find(name => keys.get(name) === key);
export const sizeOf = name => (saved.get(name)?.train ?? 0) + (saved.get(name)?.held_out ?? 0);
export const tidy = text => text.normalize("NFC").trim().replace(/\s+/g, " ");

/** Take the keys that the classes had when the page was last open. */
export async function recallKeys() {
  const {keys: known} = await get("keys");
  for (const [name, key] of known) remembered.set(name, key);
  sent = JSON.stringify(known);
}

export function setSaved(classes) {
  saved = new Map(classes.map(each => [each.name, each]));
  update();
  const own = savedNames().filter(keyOf).map(name => [name, keyOf(name)]);
  if (JSON.stringify(own) === sent) return;
  sent = JSON.stringify(own);
  // Keys are a convenience, and no label depends on their being kept.
  post("keys", {keys: own}).catch(() => {});
}

/** Classes that were just saved, so that they hold their keys until the state tells of them. */
export function addSaved(given) {
  for (const name of given) if (name && !saved.has(name)) saved.set(name, {train: 0, held_out: 0});
  update();
}

/** Names of groups that are not accepted yet. They get keys, for the photos in other groups. */
export function setDrafts(given) {
  drafts = given;
  update();
}

/** A renamed class keeps its key. */
export function passKey(from, to) {
  if (keyOf(from)) remembered.set(to, keyOf(from));
  saved.delete(from);
}

function update() {
  keys = new Map([...keys].filter(([name]) => saved.has(name) || drafts.includes(name)));
  const lacking = () => names().filter(name => !keys.has(name));
  const isFree = key => KEYS.includes(key) && ![...keys.values()].includes(key);
  const isUnused = key => isFree(key) && ![...remembered.values()].includes(key);
  const lettersOf = name => [...name.normalize("NFD").toLowerCase()];
  // Initials go first, so that no class loses its own to the second letter of another.
  const choices = [
    name => [remembered.get(name)].find(isFree),
    name => lettersOf(name).slice(0, 1).find(isUnused),
    name => lettersOf(name).find(isUnused),
    () => KEYS.find(isUnused) ?? KEYS.find(isFree),
  ];
  for (const choose of choices) {
    for (const name of lacking()) {
      const key = choose(name);
      if (key) keys.set(name, key);
    }
  }
  for (const [name, key] of keys) if (saved.has(name)) remembered.set(name, key);
  draw();
}

function draw() {
  const list = find("#classes");
  const sorted = names().sort((a, b) => a.localeCompare(b));
  const items = sorted.map(rowOf);
  // Replacing a button between the press and the release would lose the click.
  if (items.length !== list.children.length || items.some((row, at) => row !== list.children[at])) {
    list.replaceChildren(...items);
  }
  find("#no-classes").hidden = items.length > 0;
}

function rowOf(name) {
  if (!rows.has(name)) {
    const parts = [make("kbd"), make("bdi", {}, name), make("span", {className: "soft"})];
    rows.set(name, make("li", {}, make("button", {}, ...parts)));
  }
  const button = find("button", rows.get(name));
  const {train, held_out} = saved.get(name) ?? {train: 0, held_out: 0};
  Object.assign(button.dataset, {class: name, key: keyOf(name)});
  button.title = `${name}: ${train} to train, ${held_out} held out`;
  find("kbd", button).textContent = keyOf(name);
  find("span", button).textContent = sizeOf(name);
  return rows.get(name);
}

/** Complete what was just typed in a box. The rest is selected, so that typing replaces it. */
export function complete({target: box, inputType, isComposing}) {
  if (inputType !== "insertText" || isComposing || box.selectionEnd < box.value.length) return;
  // The letters as typed, whose case an earlier completion may have changed.
  const before = box.dataset.typed ?? "";
  const goesOn = box.value.slice(0, -1).toLowerCase() === before.toLowerCase();
  const typed = (box.dataset.typed = goesOn ? before + box.value.slice(-1) : box.value);
  const fitting = names().filter(name => name.toLowerCase().startsWith(typed.toLowerCase()));
  const shortest = fitting.sort((a, b) => a.length - b.length)[0];
  box.value = fitting.includes(typed) ? typed : (shortest ?? typed);
  box.setSelectionRange(typed.length, box.value.length);
}
