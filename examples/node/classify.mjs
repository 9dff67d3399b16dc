// Classify photos: node classify.mjs BUNDLE PHOTO...
import {readFileSync} from "node:fs";
import sharp from "sharp";

process.env.ORT_DISABLE_TELEMETRY = "1"; // Read once, as the library loads.
const ort = await import("onnxruntime-node");

const [bundle, ...photos] = process.argv.slice(2);
if (!photos.length) throw new Error("Usage: node classify.mjs BUNDLE PHOTO...");
const labels = readFileSync(`${bundle}/labels.txt`, "utf8").split("\n");
const session = await ort.InferenceSession.create(`${bundle}/classifier.onnx`, {intraOpNumThreads: 1});

for (const photo of photos) {
  // Upright, on white, and at its own size: the model resizes it.
  const decoded = sharp(photo).autoOrient().flatten({background: "white"}).toColourspace("srgb");
  const {data, info} = await decoded.raw().toBuffer({resolveWithObject: true});
  const outputs = await session.run({image: new ort.Tensor("uint8", data, [info.height, info.width, 3])});
  const [index, confidence, unsure, unfamiliar] =
    ["class", "confidence", "unsure", "unfamiliar"].map(name => Number(outputs[name].data[0]));
  console.log(`${labels[index]}\t${confidence.toFixed(4)}\tunsure=${unsure}\tunfamiliar=${unfamiliar}`);
}
