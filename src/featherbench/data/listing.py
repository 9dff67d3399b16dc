"""What a source holds, before any image is decoded."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from featherbench.data.store import Example

SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}

Content = Path | NDArray[np.uint8]


@dataclass(frozen=True)
class Listing:
    """Each example with its file or pixels. ``classes`` adds those named without any image.

    ``copies`` holds sets of ids whose names show one original.
    """

    kind: str
    items: Sequence[tuple[Example, Content]]
    classes: Sequence[str] = ()
    notes: Sequence[str] = ()
    derived_from_imagenet: bool = False
    copies: Sequence[list[str]] = ()


def portable(name: str) -> str:
    """Spell a name alike on every system: macOS splits accents, and Linux allows any bytes."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def example_id(path: Path, root: Path) -> str:
    return portable(Path(os.path.relpath(path, root)).as_posix())
