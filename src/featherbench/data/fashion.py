"""The sample of Fashion-MNIST inside the package. Its credit lies beside it."""

from pathlib import Path

import numpy as np

from featherbench.data.listing import Listing
from featherbench.data.store import Example

SAMPLE_FILE = Path(__file__).with_name("fashion_sample") / "sample.npz"

_CLASSES = (
    *("t_shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle_boot"),
)


def list_fashion_sample() -> Listing:
    """An id is the split and the image's position in the full Fashion-MNIST."""
    with np.load(SAMPLE_FILE) as sample:
        items = [
            (Example(f"{split}/{row:05}", _CLASSES[label], split), image)
            for split in ("train", "test")
            for row, label, image in zip(
                *(sample[f"{split}_{part}"] for part in ("rows", "labels", "images")), strict=True
            )
        ]
    return Listing("Fashion-MNIST sample", items)
