"""The most confident mistakes, as pictures."""

import io
from dataclasses import dataclass

from PIL import Image

from featherbench.analysis.results import Diagnosis, Mistake, Results
from featherbench.core.layout import Layout
from featherbench.data.store import open_store

_SIDE_PX = 128


@dataclass(frozen=True)
class Gallery:
    """Each of a model's mistakes, with its picture as a PNG."""

    diagnosis: Diagnosis
    pictures: list[tuple[Mistake, bytes]]


def load_galleries(layout: Layout, results: Results) -> list[Gallery]:
    """A gallery for the model of each dataset and schedule that did best on validation."""
    galleries = []
    for dataset in results.datasets:
        store = open_store(layout.dataset(dataset.name))
        rows = {example: row for row, example in enumerate(store.ids)}
        for found in results.diagnoses:
            if found.best and found.dataset == dataset.name:
                pictures = [
                    (mistake, _thumbnail(Image.fromarray(store.images[rows[mistake.id]])))
                    for mistake in found.mistakes
                ]
                galleries.append(Gallery(found, pictures))
    return galleries


def _thumbnail(image: Image.Image) -> bytes:
    image.thumbnail((_SIDE_PX, _SIDE_PX))
    content = io.BytesIO()
    image.save(content, "png")
    return content.getvalue()
