"""Small sources of any shape, and what is read from them."""

import zlib
from collections import Counter

import numpy as np
from PIL import Image

from featherbench.data.listing import Reading
from featherbench.data.sources import open_source

PETS = ("cat", "dog")


def draw(root, *names):
    """Write a small image of noise, another for each name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(root / name)
    return root


def pets(root, folder, count=3, start=0):
    """Class folders under ``folder``, whose images are numbered alike."""
    numbers = range(start, start + count)
    return draw(root, *(f"{folder}/{pet}/{n}.png".lstrip("/") for pet in PETS for n in numbers))


def read(path, **keys):
    with open_source(path, reading=Reading(**keys)) as listing:
        return listing


def counts(listing):
    """{"split/label": images}, or just the label where there is no split."""
    return Counter(f"{e.split}/{e.label}".lstrip("/") for e, _ in listing.items)


def each_pet(**splits):
    return {f"{split}/{pet}": count for split, count in splits.items() for pet in PETS}


def said(listing):
    return "\n".join(listing.notes)
