"""Finding the image that a table's cell means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from featherbench.data.names import splits_among

IMAGE_ENDING = r"\.(?i:jpe?g|jfif|png|bmp|tiff?|gif|webp|avif|p[pgbn]m|hei[cf])"

_ENDING = re.compile(IMAGE_ENDING + "$")
_FROM_ELSEWHERE = re.compile(r"/|\.\./|\w+:/")
_UPLOADED = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts this before a file's name.
_NUMBER = re.compile(r"0*(\d+)(?:\.0)?")


def as_typed(folder: Path, text: str) -> Path:
    """Find a file whose path may have been typed on Windows, or whose accents macOS split."""
    slashed = text.replace("\\", "/")
    spellings = [text, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)]
    return folder / next((name for name in spellings if os.path.exists(folder / name)), slashed)  # noqa: PTH110


class Finder:
    """The images under ``root``, which are listed only once a cell is not simply a path."""

    def __init__(self, root: Path, images: Callable[[], list[Path]]) -> None:
        self.root, self._images = root, images

    @cached_property
    def images(self) -> list[Path]:
        return self._images()

    @property
    def searched(self) -> bool:
        return "images" in vars(self)

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for image in self.images:
            index[_key(image.name)].append(image)
        return index

    def find(self, folder: Path, cells: list[str], splits: list[str]) -> list[list[Path]]:
        """For each cell of a table in ``folder``, the images that fit it best: ideally one."""
        typed = [as_typed(folder, cell) for cell in cells]
        found = [[path] if os.path.isfile(path) else [] for path in typed]  # noqa: PTH113
        # Where the cells are plain paths, a missing file must not be replaced by its namesake.
        if 2 * sum(map(len, found)) > len(found):
            return found
        rows = zip(found, cells, splits, strict=True)
        return [known or self._search(folder, cell, split) for known, cell, split in rows]

    def split_of(self, path: Path) -> str:
        """The split that a folder above a file names."""
        folders = self._folders(path)
        return next(filter(None, map(self._splits.get, folders)), "")

    def _folders(self, path: Path) -> tuple[str, ...]:
        return path.parts[len(self.root.parts) : -1] if path.is_relative_to(self.root) else ()

    @cached_property
    def _splits(self) -> dict[str, str]:
        one_each = {image.parent: image for image in self.images}.values()
        return splits_among({name for image in one_each for name in self._folders(image)})

    def _search(self, folder: Path, cell: str, split: str) -> list[Path]:
        text = cell.replace("\\", "/")
        if elsewhere := bool(_FROM_ELSEWHERE.match(text)):
            text = unquote(text.replace("?d=", "/").partition("?")[0])
        *above, name = [part for part in text.split("/") if part not in ("", ".")] or [""]
        if _key(name) not in self._by_stem:
            name = _UPLOADED.sub("", name)
        ranked = defaultdict(list)
        for image in self._by_stem.get(_key(name), ()):
            pairs = zip(reversed(above), reversed(self._folders(image)), strict=False)
            alike = [_folded(a) == _folded(b) for a, b in pairs]
            if elsewhere or all(alike):
                rank = (
                    [*alike, False].index(False),
                    image.is_relative_to(folder),
                    self.split_of(image) == (split or "train"),
                    name in (image.name, image.stem),
                )
                ranked[rank].append(image)
        return ranked[max(ranked)] if ranked else []


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace(" ", "_")


def _key(name: str) -> str:
    """A spreadsheet turns the id 007 into 7, and an id may lack its extension."""
    stem = _folded(_ENDING.sub("", name))
    return number[1] if (number := _NUMBER.fullmatch(stem)) else stem
