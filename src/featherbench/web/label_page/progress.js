// How far the work has come: the counts, the notes, the unreadable photos and the curve.
import {get} from "./api.js";
import {counted, find, make, setText} from "./dom.js";

const PLOT = {left: 28, right: 194, top: 6, bottom: 60};
const number = value => value.toLocaleString("en");

export function showState({table, counts, reading, notes, unreadable, unreadable_count, has_bundle}) {
  document.title = `Label photos · ${table}`;
  setText(find("#stopped bdi"), table);
  find("[data-view=bundle]").hidden = !has_bundle;
  const labelled = counts.train + counts.val + counts.test;
  const parts = [
    `${number(labelled)} of ${number(counts.photos)} labelled`,
    `${number(counts.train)} train`,
    `${number(counts.val)} validation`,
    `${number(counts.test)} test`,
    ...(counts.waiting ? [`${number(counts.waiting)} waiting`] : []),
    ...(counts.skipped ? [`${number(counts.skipped)} skipped`] : []),
  ];
  setText(find("#counts"), parts.map(part => part.replaceAll(" ", "\u00a0")).join(" · "));

  find("#reading").hidden = !reading;
  setText(find("#reading span"), `Read ${number(counts.read)} of ${counted(counts.photos, "photo")}`);
  Object.assign(find("#reading progress"), {max: counts.photos || 1, value: counts.read});
  find("#notes").replaceChildren(...notes.map(note => make("p", {}, note)));

  find("#show-unreadable").hidden = !unreadable_count;
  setText(find("#show-unreadable"), counted(unreadable_count, "unreadable photo"));
  const some = unreadable.length < unreadable_count ? ` These are the first ${unreadable.length}.` : "";
  setText(find("#unreadable .soft"), `They are left out.${some}`);
  if (find("#unreadable").open) return;
  const row = ({path, reason}) =>
    make("li", {}, make("bdi", {}, path), " ", make("span", {className: "soft"}, reason));
  find("#unreadable ul").replaceChildren(...unreadable.map(row));
}

let fetching = false;
let stale = false;

/** The curve is slow, so it stays out of the queue, and only one is asked for at a time. */
export async function refreshCurve() {
  stale = true;
  if (fetching) return;
  fetching = true;
  while (stale) {
    stale = false;
    await get("curve").then(showCurve, error => showCurve({points: [], text: error.message}));
  }
  fetching = false;
}

function showCurve({points, n, stopped, text}) {
  const svg = find("#curve svg");
  find("#curve").hidden = !text && !points.length;
  find("#curve").classList.toggle("stopped", Boolean(stopped));
  setText(find("#curve figcaption"), text);
  svg.toggleAttribute("hidden", !points.length);
  svg.replaceChildren();
  if (!points.length) return;

  const add = (tag, attributes, content = "") => {
    const shape = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    svg.appendChild(shape).textContent = content;
  };
  const last = points.at(-1);
  const low = Math.min(90, 10 * Math.floor(Math.min(...points.map(each => each.low)) / 10));
  const high = Math.max(low + 10, 10 * Math.ceil(Math.max(...points.map(each => each.high)) / 10));
  const x = labels => PLOT.left + ((PLOT.right - PLOT.left) * labels) / (last.labels || 1);
  const y = score => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (score - low)) / (high - low);
  const line = field => points.map(each => `${x(each.labels)},${y(each[field])}`);
  for (const score of [low, high]) {
    add("line", {x1: PLOT.left, x2: PLOT.right, y1: y(score), y2: y(score)});
    add("text", {x: PLOT.left - 2, y: y(score) + 3}, `${score}%`);
  }
  add("polygon", {points: [...line("high"), ...line("low").reverse()].join(" ")});
  add("polyline", {points: line("score").join(" ")});
  add("circle", {cx: x(last.labels), cy: y(last.score), r: 2.5});
  const labels = counted(last.labels, "training label");
  add("text", {x: PLOT.right, y: PLOT.bottom + 12}, labels);
  svg.ariaLabel = `The teacher gets ${Math.round(last.score)}% of ${counted(n, "validation photo")} right with ${labels}.`;
}
