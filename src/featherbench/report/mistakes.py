"""Images that deserve a look, as pictures."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.analysis.results import TeacherRow
from featherbench.core.layout import Layout
from featherbench.data.images import resize
from featherbench.data.store import open_store
from featherbench.deploy.records import load_heat_maps
from featherbench.report.decision import Decision

_MISTAKES, _SUSPECTS, _SIDE_PX = 12, 24, 160
_DIMMED, _GLOW = 0.45, (255, 170, 0)


@dataclass(frozen=True)
class Picture:
    """``photo`` and ``heat`` are PNGs. ``answer`` is what a model says in place of ``label``."""

    id: str
    label: str
    answer: str
    photo: bytes
    confidence: float | None = None
    heat: bytes | None = None
    unsure: bool = False


def mistake_pictures(layout: Layout, decision: Decision) -> list[Picture]:
    """The most confident mistakes, each as the model was shown it."""
    run, outcome, test = decision.run, decision.outcome, decision.outcome.test
    store = open_store(layout.dataset(run.dataset))
    rows = {example: row for row, example in enumerate(store.ids)}
    maps = load_heat_maps(layout, decision.pick.runtime, run.key)
    pictures = []
    for at in outcome.confident_mistakes(_MISTAKES):
        example, answer = test.ids[at], test.classes[test.predicted[at]]
        photo = _thumbnail(resize(Image.fromarray(store.images[rows[example]]), run.shape))
        found = maps.get(example)
        heat = _png(_lit(photo, found.values)) if found and found.prediction == answer else None
        pictures.append(
            Picture(
                example,
                test.classes[test.labels[at]],
                answer,
                _png(photo),
                float(test.confidence[at]),
                heat,
                bool(outcome.unsure[at]),
            )
        )
    return pictures


def suspect_pictures(layout: Layout, teacher: TeacherRow) -> list[Picture]:
    store = open_store(layout.dataset(teacher.dataset))
    rows = {example: row for row, example in enumerate(store.ids)}
    return [
        Picture(each.id, each.label, each.suggested, _png(_thumbnail(store.images[rows[each.id]])))
        for each in teacher.suspects[:_SUSPECTS]
    ]


def _thumbnail(pixels: NDArray[np.uint8]) -> Image.Image:
    image = Image.fromarray(pixels)
    image.thumbnail((_SIDE_PX, _SIDE_PX))
    return image


def _lit(photo: Image.Image, values: NDArray[np.uint8]) -> Image.Image:
    """The photo in grey, glowing where the map is high, so that its own colours cannot mislead."""
    smooth = Image.fromarray(values).resize(photo.size, Image.Resampling.BICUBIC)
    heat = (np.asarray(smooth)[..., None] / 255) ** 2
    grey = np.asarray(photo.convert("L"))[..., None] / 255
    lit = (1 - heat) * 255 * _DIMMED * grey + heat * np.array(_GLOW) * (0.55 + 0.45 * grey)
    return Image.fromarray(lit.round().astype(np.uint8))


def _png(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "png")
    return content.getvalue()
