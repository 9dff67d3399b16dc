"""Stores for the variants that cannot be cut from the study's own.

A padded or cropped photo cannot be brought to other proportions: it would be padded or cropped
twice. Such a variant's pixels are made from the photos, and kept among the study's caches.
"""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import atomic_file, atomic_folder, file_sha256, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.data.images import load_pixels, resize
from featherbench.data.listing import Listing
from featherbench.data.scan import Scan
from featherbench.data.sources import open_dataset, open_unlabelled
from featherbench.data.store import IMAGES_FILE, INFO_FILE, DatasetInfo, open_store


def can_be_cut(shape: InputShape, stored: InputShape) -> bool:
    """Say whether fitting a photo to ``stored`` first leaves the same part of it in ``shape``."""
    skew = abs(shape.height * stored.width - shape.width * stored.height)
    # A side that was rounded to whole pixels is off by up to half of one.
    return shape.fit == "stretch" or 2 * skew <= max(stored.height, stored.width)


def store_for(layout: Layout, dataset: str, shape: InputShape) -> Path:
    """Return the folder of the store from which a run of this shape takes its pixels."""
    own = layout.dataset(dataset)
    info = DatasetInfo.load(own / INFO_FILE)
    stored = InputShape(info.height, info.width)
    if shape.stored or can_be_cut(shape, stored):
        return own
    config = Config.load(layout.root)
    if stored.size != config.image_size:  # It holds the images as they came.
        return own
    index = sorted(file for file in own.iterdir() if file.name != IMAGES_FILE)
    folder = layout.scratch / "refitted" / json_sha256([file_sha256(*index), shape.fields])[:24]
    if folder.exists():
        return folder
    settings = config.dataset(dataset)
    _require(layout, settings.path, shape)
    store = open_store(own)
    changed = FeatherbenchError(f'The images of "{dataset}" have changed. Run `dvc repro` first.')
    with open_dataset(layout, dataset, settings.path) as listing, atomic_folder(folder) as partial:
        by_id = {item[0].id: item for item in listing.items}
        if not by_id.keys() >= set(store.ids):
            raise changed
        listing = replace(listing, items=[by_id[name] for name in store.ids])
        again = _pixels(listing, replace(shape, height=info.height, width=info.width))
        if not all(np.array_equal(*pair) for pair in zip_longest(again, store.images)):
            raise changed
        with (partial / IMAGES_FILE).open("wb") as file:
            file.writelines(pixels.tobytes() for pixels in _pixels(listing, shape))
        for each in index:
            shutil.copyfile(each, partial / each.name)
        sides = {"height": shape.height, "width": shape.width}
        info.model_copy(update=sides).save(partial / INFO_FILE)
    return folder


def unlabelled_for(
    layout: Layout, dataset: str, shape: InputShape, ids: Sequence[str], pixels: Path
) -> Path:
    """Return the unlabelled photos that go with ``store_for``, given those of the study's store."""
    if store_for(layout, dataset, shape) == layout.dataset(dataset):
        return pixels
    refitted = pixels.with_name(f"{pixels.name}-{shape.pixels}")
    if not refitted.exists():
        path = Config.load(layout.root).dataset(dataset).unlabelled or ""
        _require(layout, path, shape)
        with (
            open_unlabelled(layout.user_path(path), layout.scratch) as photos,
            atomic_file(refitted) as partial,
            partial.open("wb") as file,
        ):
            by_id = dict(photos)
            file.writelines(load_pixels(by_id[name], shape).tobytes() for name in ids)
    return refitted


def _pixels(listing: Listing, shape: InputShape) -> Iterator[NDArray[np.uint8]]:
    return (resize(Image.fromarray(pixels), shape) for pixels in Scan().read(listing, shape))


def _require(layout: Layout, path: str | None, shape: InputShape) -> None:
    if path and not layout.has_source(path):
        raise FeatherbenchError(
            f"{path} does not exist, or is empty. A variant at {shape} has other proportions than "
            "image_size, so it needs the photos themselves. Bring them here, or correct the path."
        )
