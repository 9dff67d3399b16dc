"""Classify each frame of a video or camera: python classify.py BUNDLE (VIDEO | CAMERA_INDEX)..."""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, at the import.
import cv2
import onnxruntime

if len(sys.argv) < 3:
    sys.exit(__doc__)
bundle = Path(sys.argv[1])
labels = (bundle / "labels.txt").read_text(encoding="utf-8").split("\n")
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(bundle / "classifier.onnx", options)

for source in sys.argv[2:]:
    video = cv2.VideoCapture(int(source) if source.isdecimal() else source)
    if (frame := video.read()[1]) is None:
        sys.exit(f"Cannot read a frame from {source}")
    while frame is not None:
        image = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)  # At its own size: the model resizes it.
        outputs = session.run(["class", "confidence", "unsure", "unfamiliar"], {"image": image})
        index, confidence, unsure, unfamiliar = (output.item() for output in outputs)
        print(f"{labels[index]}\t{confidence:.4f}\tunsure={unsure:d}\tunfamiliar={unfamiliar:d}")
        frame = video.read()[1]
