// What the page shows and does. Names of classes and files are only ever set as text.
import {watch} from "./camera.js";
import {load} from "./classifier.js";

const ROWS = 4;
const THUMBNAIL = 480;
const READY = "The model runs in this browser. No photo leaves your device.";

const find = (selector, within = document) => within.querySelector(selector);
const copyOf = template => find(template).content.cloneNode(true);
const paragraph = (className, textContent) =>
  Object.assign(document.createElement("p"), {className, textContent});

let description, classify;

export async function start() {
  ({description, classify} = await load());
  forbidRequests();
  describe();
  takePhotos();
  takeCamera();
  find("#status").textContent = READY;
  find("#choose").disabled = find("#camera").disabled = false;
}

/** From here on, the page can fetch nothing, even from its own server. */
function forbidRequests() {
  const policy = {httpEquiv: "Content-Security-Policy", content: "default-src 'none'; img-src data:"};
  document.head.append(Object.assign(document.createElement("meta"), policy));
}

function describe() {
  const {model, classes, verdict, heading, reason, notes} = description;
  find("#model").textContent = `${model} · ${classes.length}\u00a0classes`;
  find("#verdict strong").textContent = `${heading}.`;
  find("#verdict span").textContent = reason;
  find("#verdict").append(...notes.map(note => paragraph("soft", note)));
  Object.assign(find("#verdict"), {className: verdict ?? "", hidden: false});
}

function percent(share) {
  return share > 0.99 ? ">99%" : share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`;
}

function showAnswer(card, {index, confidence, probabilities, unsure, unfamiliar}) {
  const view = copyOf("#answer");
  find("h2", view).textContent = description.classes[index];
  Object.assign(find("data", view), {value: confidence, textContent: percent(confidence)});
  const ranked = [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]);
  const shown = ranked.slice(0, ROWS);
  if (!shown.includes(index)) shown[ROWS - 1] = index;
  for (const each of shown) {
    const row = copyOf("#row");
    find("li", row).classList.toggle("chosen", each === index);
    find(".class", row).textContent = description.classes[each];
    find(".share", row).textContent = percent(probabilities[each]);
    find(".bar span", row).style.width = `${100 * probabilities[each]}%`;
    find("ol", view).append(row);
  }
  const overruled = probabilities[ranked[0]] > probabilities[index];
  const says = {unsure, unfamiliar, overruled, plain: !unsure && !unfamiliar};
  for (const [name, holds] of Object.entries(says)) if (!holds) find(`.${name}`, view).remove();
  find(".answer", card).replaceChildren(view);
}

async function cardOf(file) {
  const card = copyOf("#card").firstElementChild;
  find(".name", card).textContent = file.name;
  let bitmap;
  try {
    bitmap = await createImageBitmap(file, {
      imageOrientation: "from-image",
      colorSpaceConversion: description.to_srgb ? "default" : "none",
    });
    showAnswer(card, await classify(bitmap));
    drawThumbnail(find("canvas", card), bitmap);
  } catch (error) {
    const problem = bitmap
      ? `The model could not take this photo (${error.message ?? error}). Try a smaller copy.`
      : "This browser cannot read that as a photo. Give it JPEG, PNG or WebP files.";
    find("canvas", card).remove();
    find(".answer", card).replaceChildren(paragraph("problem", problem));
  } finally {
    bitmap?.close();
  }
  return card;
}

function drawThumbnail(canvas, bitmap) {
  const scale = THUMBNAIL / Math.max(bitmap.width, bitmap.height);
  canvas.width = Math.ceil(scale * bitmap.width);
  canvas.height = Math.ceil(scale * bitmap.height);
  const context = Object.assign(canvas.getContext("2d"), {fillStyle: "white", imageSmoothingQuality: "high"});
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
}

function takePhotos() {
  const photos = find("#photos");
  const picker = find("#files");
  let queue = Promise.resolve();

  // Each batch goes above the earlier ones, in its own order.
  async function showAll(files) {
    const earlier = photos.firstChild;
    Object.assign(find("#clear"), {disabled: true, hidden: false});
    for (const [done, file] of files.entries()) {
      find("#status").textContent = `Photo ${done + 1} of ${files.length}…`;
      const card = photos.insertBefore(await cardOf(file), earlier);
      if (!done) card.scrollIntoView({block: "nearest"});
    }
    find("#status").textContent = READY;
    find("#clear").disabled = false;
  }

  function add([...files]) {
    if (files.length) queue = queue.then(() => showAll(files));
  }

  find("#choose").onclick = () => picker.click();
  picker.onchange = () => {
    add(picker.files);
    picker.value = "";
  };
  find("#clear").onclick = () => {
    photos.replaceChildren();
    find("#clear").hidden = true;
  };
  addEventListener("dragover", () => find("#inputs").classList.add("over"));
  addEventListener("dragleave", () => find("#inputs").classList.remove("over"));
  addEventListener("drop", ({dataTransfer: {files}}) => {
    find("#inputs").classList.remove("over");
    showProblem(files.length ? "" : "That was not a file. Save the photo, and drop it here.");
    add(files);
  });
}

function takeCamera() {
  const button = find("#camera");
  const live = find("#live");
  let watching;

  async function showFrame(frame) {
    showAnswer(live, await classify(frame));
    if (!live.hidden) return;
    live.hidden = false;
    live.scrollIntoView({block: "nearest"});
  }

  button.onclick = async () => {
    if (watching) return watching.abort();
    watching = new AbortController();
    button.textContent = "Stop the camera";
    showProblem("");
    await watch(find("video"), showFrame, watching.signal).catch(error => showProblem(error.message));
    watching = null;
    live.hidden = true;
    button.textContent = "Start the camera";
  };
}

function showProblem(textContent) {
  Object.assign(find("#problem"), {textContent, hidden: !textContent});
}
