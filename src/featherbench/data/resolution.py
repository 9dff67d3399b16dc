"""Inputs of another shape than the store's, as variants have."""

import tempfile
from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.files import json_sha256, write_text
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.data.images import resize
from featherbench.data.scan import Scan, levels_of
from featherbench.data.sources import open_dataset
from featherbench.data.store import DatasetInput


def fit_images(images: NDArray[np.uint8], shape: InputShape) -> NDArray[np.uint8]:
    """Bring a store's images to ``shape``, in a temporary file, unless it only enlarges them."""
    count, height, width, _ = images.shape
    if shape.only_enlarges(height, width):
        return images
    with tempfile.TemporaryFile() as file:
        for pixels in images:
            file.write(resize(Image.fromarray(pixels), shape.direct).tobytes())
        file.flush()
        return np.memmap(file, np.uint8, "r", shape=(count, shape.height, shape.width, 3))


def loses_pixels(layout: Layout, source: DatasetInput, path: str | None, shape: InputShape) -> bool:
    """Say whether any of a dataset's images is larger than ``shape``, and so is stored smaller."""
    memo = layout.scratch / "checked" / json_sha256([source.fingerprint, shape.size])
    if memo.exists():
        return False
    # Only sizes count here, and with any levels no value is out of range.
    scan, shape = Scan(), replace(shape, levels=levels_of(source) or (0, 255))
    with (
        open_dataset(layout, source.name, path) as listing,
        closing(scan.read(listing, shape)) as images,
    ):
        for _ in images:
            if not all(shape.covers(height, width) for width, height in scan.sizes):
                return True
    write_text(memo, "")
    return False
