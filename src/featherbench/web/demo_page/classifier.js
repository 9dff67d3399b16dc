// From a picture to the answer of classifier.onnx, which does its own resizing.
import * as ort from "./ort.js";

async function fetched(name) {
  const response = await fetch(name, {cache: "no-cache"});
  if (!response.ok) throw new Error(`${name} gave HTTP ${response.status}`);
  return response;
}

/** Return the model's description, and a function that classifies an ImageBitmap. */
export async function load() {
  const [description, wasm, graph] = await Promise.all([
    fetched("model.json").then(response => response.json()),
    fetched("ort.wasm").then(response => response.arrayBuffer()),
    fetched("classifier.onnx").then(response => response.arrayBuffer()),
  ]);
  // More threads need headers that a static server does not send.
  Object.assign(ort.env.wasm, {wasmBinary: wasm, numThreads: 1});
  const session = await ort.InferenceSession.create(graph, {logSeverityLevel: 3});

  async function run(bitmap) {
    const image = new ort.Tensor("uint8", rgbOf(bitmap), [bitmap.height, bitmap.width, 3]);
    const outputs = await session.run({image});
    return {
      index: Number(outputs.class.data[0]),
      confidence: outputs.confidence.data[0],
      probabilities: [...outputs.probabilities.data],
      unsure: Boolean(outputs.unsure.data[0]),
      unfamiliar: Boolean(outputs.unfamiliar.data[0]),
    };
  }

  // A session takes one run at a time, and photos may come while the camera is on.
  let last = Promise.resolve();
  const classify = bitmap => (last = last.catch(() => {}).then(() => run(bitmap)));
  return {description, classify};
}

function rgbOf(bitmap) {
  const {width, height} = bitmap;
  const context = new OffscreenCanvas(width, height).getContext("2d", {willReadFrequently: true});
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0);
  const rgba = context.getImageData(0, 0, width, height).data;
  // A canvas past the browser's limit stays blank, with no error.
  if (rgba[3] !== 255) throw new Error("it is too large for this browser");
  const rgb = new Uint8Array(width * height * 3);
  for (let from = 0, to = 0; to < rgb.length; from += 4, to += 3) {
    rgb[to] = rgba[from];
    rgb[to + 1] = rgba[from + 1];
    rgb[to + 2] = rgba[from + 2];
  }
  return rgb;
}
