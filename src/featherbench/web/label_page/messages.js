// What the page tells the user.
import {find} from "./dom.js";

// A fast typist is several photos further on before they look up.
const READING_MS = 6000;
let warnedAt = 0;

export function say(text) {
  find("#status").textContent = find("#status").title = text;
}

export function warn(text) {
  warnedAt = performance.now();
  find("#problem span").textContent = text;
  find("#problem").hidden = false;
}

export function dismiss() {
  find("#problem").hidden = true;
}

export function dismissIfRead() {
  if (performance.now() - warnedAt > READING_MS) dismiss();
}

export function showStopped(stopped) {
  find("#stopped").hidden = !stopped;
}
