// All that the user does runs here, one thing at a time and in order. So a key acts on the photo
// that the keys before it led to, however slow the server is.
import {Stopped} from "./api.js";
import {find} from "./dom.js";
import {say, warn} from "./messages.js";

let last = Promise.resolve();
let pending = 0;
// Tasks for a sheet are numbered. Those up to these two came before it was drawn, or was loaded.
let issued = 0;
let drawnAt = 0;
let loadedAt = 0;

export function enqueue(task) {
  pending += 1;
  showBusy();
  last = last.then(task).catch(fail).finally(() => {
    pending -= 1;
    showBusy();
  });
}

/** Enqueue a task that is meant for the photos now on screen, and for no others. */
export function enqueueOnSheet(task, {needsPictures = false} = {}) {
  const number = ++issued;
  enqueue(() => (number > drawnAt && (number > loadedAt || !needsPictures) ? task() : tooEarly()));
}

export const markDrawn = () => (drawnAt = issued);
export const markLoaded = () => (loadedAt = issued);
/** The user knows the photo that an undo returns to, so the keys that follow one hold. */
export const markKnown = () => (drawnAt = 0);

function tooEarly() {
  if (find("#problem").hidden && find("#stopped").hidden) {
    warn("A key came before these photos were shown, so it was not used.");
  }
}

function fail(error) {
  // The keys that wait were typed in the belief that this one would work.
  drawnAt = issued;
  say("");
  if (!(error instanceof Stopped)) warn(error.message);
}

function showBusy() {
  const main = find("main");
  const waiting = main.dataset.kind === "wait" && find("#stopped").hidden;
  main.setAttribute("aria-busy", pending > 0 || waiting);
}
