// Changes to the table, and undoing them. Nothing shows as changed until the server has saved it.
import {Refused, post} from "./api.js";
import {addSaved, passKey, savedNames, withKey} from "./classes.js";
import {current, nextOpen, select, zoom, zoomed} from "./cursor.js";
import {counted, find, quoted} from "./dom.js";
import {dismiss, dismissIfRead, say, warn} from "./messages.js";
import {markKnown} from "./queue.js";
import {
  acceptable, classOf, elementOf, isGroup, isOpen, paint, photos, scrollToUnseen, sectionOf,
  sectionsInOrder, setName, sheet,
} from "./sheet.js";
import {load, refresh, show} from "./views.js";

const NAMED_CONFLICTS = 3;
// Each has the server's `step`, the `sheet` and `item` it was made on, and `revert` for the page.
const steps = [];

function remember(step, revert) {
  steps.push({step, revert, sheet, item: current});
  find("[data-command=undo]").disabled = false;
}

/** Save [photo, label] pairs, where no label means a skip. Return whether all were saved. */
async function save(pairs) {
  const changes = pairs.map(([{path, label: was}, label]) => ({path, was, label, skip: !label}));
  const {step, conflicts, labels} = await post("labels", {changes});
  const refused = new Set(conflicts.map(({path}) => path));
  const made = pairs.filter(([{path}]) => !refused.has(path));
  const before = made.map(([photo]) => [photo, {label: photo.label, skipped: photo.skipped}]);
  if (step !== null) remember(step, () => before.forEach(([photo, old]) => Object.assign(photo, old)));
  const stored = new Map(Object.entries(labels));
  for (const [photo, label] of made) {
    Object.assign(photo, {label: stored.get(photo.path) ?? label, skipped: !label});
  }
  addSaved(stored.values());
  say(summaryOf(made.map(([photo]) => photo)));
  dismissIfRead();
  showConflicts(conflicts);
  paint();
  return !conflicts.length;
}

function summaryOf(changed) {
  if (!changed.length) return "";
  if (changed[0].skipped) return `Skipped ${counted(changed.length, "photo")}.`;
  return `Saved ${changed.length > 1 ? counted(changed.length, "photo") : quoted(changed[0].label)}.`;
}

function showConflicts(conflicts) {
  if (!conflicts.length) return;
  for (const {path, label} of conflicts) {
    const photo = photos().find(each => each.path === path);
    if (photo) Object.assign(photo, {label, skipped: photo.skipped && !label});
  }
  const named = conflicts.slice(0, NAMED_CONFLICTS).map(
    ({path, label}) => `${quoted(path)} ${label ? `is ${quoted(label)}` : "has no label"}`);
  const more = conflicts.length > NAMED_CONFLICTS ? ", and more" : "";
  const count = counted(conflicts.length, "photo");
  warn(`${count} had been changed elsewhere, and that change was kept: ${named.join(", ")}${more}.`);
}

/** Give a class to a photo or a group. With no class, skip it. */
export async function give(name, item = current) {
  if (!elementOf(item)) return;
  select(item, {scroll: false});
  if (isGroup(item) && name) return nameGroup(item, name);
  const chosen = isGroup(item) ? item.photos.filter(isOpen) : [item];
  if (!chosen.length) return;
  await save(chosen.map(photo => [photo, name]));
  if (sheet.kind === "blind" && !nextOpen()) return load(sheet.place);
  select(sheet.kind === "blind" ? nextOpen() : item, {scroll: sheet.kind === "blind"});
  await refresh();
}

export function giveByKey(key) {
  const name = withKey(key);
  return name === undefined ? say(`No class has the key ${key}. Press + to make a class.`) : give(name);
}

function nameGroup(group, name) {
  const old = group.name ?? "";
  remember(null, () => setName(group, old));
  setName(group, name);
  say(`Named the group ${quoted(name)}. Accept to save it.`);
  const later = sectionsInOrder().slice(sectionsInOrder().indexOf(group));
  select(later.find(each => !classOf(each)) ?? group);
}

export async function accept() {
  if (!["groups", "suggested"].includes(sheet.kind)) return;
  if (zoomed) return zoom(false);
  if (scrollToUnseen()) return say("Check these too, then accept.");
  const pairs = acceptable().map(photo => [photo, classOf(sectionOf(photo))]);
  if (sheet.kind === "groups" && !sheet.sections.some(classOf)) {
    if (photos().every(isOpen)) return warn("No group has a name yet. Name at least one.");
    say("No group was named.");
  }
  dismiss();
  if (pairs.length && !(await save(pairs))) return refresh();
  await load(sheet.place);
}

export async function rename(old, wanted) {
  const before = savedNames();
  const {step, name} = await post("rename", {old, new: wanted});
  if (step === null) return;
  const merged = before.includes(name);
  const reverts = [];
  const swap = (holder, field) => {
    if (holder[field] !== old) return;
    holder[field] = name;
    reverts.push(() => (holder[field] = old));
  };
  swap(sheet.place, "label");
  if (!merged) passKey(old, name);
  for (const section of sheet.sections) {
    swap(section, "label");
    if (section.name && classOf(section) === old) {
      reverts.push(() => setName(section, old));
      setName(section, name);
    }
  }
  for (const photo of photos()) {
    for (const field of ["label", "listedAs"]) swap(photo, field);
    for (const at of photo.alternatives.keys()) swap(photo.alternatives, at);
  }
  remember(step, () => reverts.forEach(revert => revert()));
  say(`${merged ? "Merged" : "Renamed"} ${quoted(old)} ${merged ? "into" : "to"} ${quoted(name)}.`);
  if (sheet.place.label === name) return load({view: "labelled", label: name});
  select(current, {scroll: false});
  await refresh();
}

export async function undo() {
  const last = steps.at(-1);
  if (!last) return say("There is nothing to undo.");
  const forget = () => {
    steps.pop();
    find("[data-command=undo]").disabled = !steps.length;
  };
  let conflicts = [];
  try {
    if (last.step !== null) ({conflicts} = await post("undo", {step: last.step}));
  } catch (error) {
    // A step that the server will never undo must not bar the ones before it.
    if (error instanceof Refused) forget();
    throw error;
  }
  forget();
  dismiss();
  markKnown();
  // The sheet is drawn before `show` waits, so the next lines act on it.
  const shown = last.sheet === sheet ? refresh() : show(last.sheet, last.item);
  last.revert();
  showConflicts(conflicts);
  paint();
  select(last.item);
  say("Undone.");
  await shown;
}
