"""Small sources of any shape, and what is read from them."""

import re
import zlib
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from featherbench import FeatherbenchError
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


def outline(root, *names, **options):
    """Write a mask for each name: a white square on black, the size of what ``draw`` writes."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        mask = Image.new("L", (8, 8))
        mask.paste(255, (2, 2, 6, 6))
        mask.save(root / name, **options)
    return root


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def question(path, **keys):
    """The text of the error that reading gives."""
    with pytest.raises(FeatherbenchError) as stop:
        read(path, **keys)
    return str(stop.value)


def answers(path):
    """Read a source with each flag that its question prints: {value: listing}."""
    found = {}
    for flag, value in re.findall(r"`--(labels|column) (\S+)`", question(path)):
        reading = Reading.from_flags(*((value, []) if flag == "labels" else (None, [value])))
        found[value] = read(path, **reading.keys)
    return found


def offered(path):
    return {value: counts(listing) for value, listing in answers(path).items()}
