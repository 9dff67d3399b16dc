"""Checks on a finished bundle: ours of its ``classifier.onnx``, and images for a port's own."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from featherbench.core.files import write_json
from featherbench.data.images import resize
from featherbench.export.classifier import IMAGE
from featherbench.inference.bundle import CLASSIFIER_FILE, ClassifierCheck
from featherbench.inference.classifier import Pixels
from featherbench.inference.predict import Predictor
from featherbench.inference.runtimes.onnx import open_graph
from featherbench.profiling.timing import time_passes
from featherbench.runs.rule import decide, probabilities_of

CHECKS_FOLDER = "checks"
EXPECTED_FILE = "expected.json"
FRAME = (1920, 1080)

# Each takes another way through resizing.
_SIZES = {"wide": (640, 360), "tall": (203, 451), "small": (29, 22)}
_SHAPES, _FRAME_PASSES = 40, 5


def check_classifier(predictor: Predictor, images: list[Pixels]) -> ClassifierCheck:
    """Set the graph's answers against ``predict``'s, and time it on a camera's frame."""
    shipped = predictor.shipped
    session = open_graph(shipped.folder / CLASSIFIER_FILE)

    def agrees(pixels: Pixels) -> bool:
        (own,) = predictor.answers([resize(Image.fromarray(pixels), shipped.shape)])
        index, *flags = session.run(["class", "unsure", "unfamiliar"], {IMAGE: pixels})
        return (shipped.classes[index], *flags) == (own.prediction, own.unsure, own.unfamiliar)

    agreement = 100 * fmean(map(agrees, images))
    frame = {IMAGE: np.asarray(_drawn(FRAME))}
    times_ms = time_passes(lambda: session.run(None, frame), 1 + _FRAME_PASSES)[1:]
    return ClassifierCheck(images=len(images), agreement=agreement, frame_ms=median(times_ms))


def write_checks(predictor: Predictor) -> None:
    """Write drawn images, which hold nothing of the user's, with each step's result for them."""
    folder = predictor.shipped.folder / CHECKS_FOLDER
    folder.mkdir()
    write_json(folder / EXPECTED_FILE, list(_expected(predictor, folder)))


def _expected(predictor: Predictor, folder: Path) -> Iterator[dict[str, Any]]:
    shipped = predictor.shipped
    for name, size in _SIZES.items():
        files = {"image": f"{name}.png", "resized": f"{name}_resized.png"}
        pixels = resize(image := _drawn(size), shipped.shape)
        image.save(folder / files["image"])
        Image.fromarray(pixels).save(folder / files["resized"])
        logits, *features = predictor.session.outputs(shipped.batch([pixels]))
        (answer,) = predictor.answers([pixels])
        chosen, confidence, _ = decide(logits, shipped.rule)
        yield files | {
            "logits": logits[0].tolist(),
            "distance": shipped.detector and shipped.detector.distances(features)[0],
            "class": int(chosen[0]),
            **answer._asdict(),
            "probabilities": probabilities_of(logits[0], chosen[0], confidence[0]).tolist(),
        }


def _drawn(size: tuple[int, int]) -> Image.Image:
    """Draw colours to show swapped channels, and thin lines to show missing antialiasing."""
    image, random = Image.new("RGB", size, (200, 120, 40)), np.random.default_rng(size)
    draw = ImageDraw.Draw(image)
    for at in range(_SHAPES):
        corners = np.sort(random.integers(size, size=(2, 2)), axis=0).ravel().tolist()
        colour = tuple(random.integers(256, size=3).tolist())
        (draw.ellipse if at % 2 else draw.rectangle)(corners, colour)
    for x in range(0, size[0] // 2, 3):
        draw.line([x, 0, x, size[1] // 2], "white")
    return image
