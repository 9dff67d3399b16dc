"""The side of a split that each image was given, kept in git so that it never changes.

An image is known by a hash of its pixels, and failing that by a hash of its name. Each way of
drawing has a column, so trying another seed or fraction loses nothing.
"""

import csv
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Self

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import atomic_file, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.records import check_version
from featherbench.data.store import HASHES_FILE, Store

_VERSION = 1
_OWN_COLUMNS = ["pixels", "name", "format_version"]


@dataclass
class Ledger:
    """``keys`` holds the pixels and the name of each row of a store. With none, nothing is kept.

    ``entries`` outlive their images, so that one which comes back gets its side again.
    """

    file: Path | None = None
    keys: Sequence[tuple[str, str]] = ()
    entries: dict[str, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        present = {pixels for pixels, _ in self.keys}
        gone = [entry for pixels, entry in self.entries.items() if pixels not in present]
        stems = Counter(_stem(entry["name"]) for entry in gone)
        self._gone = {_stem(e["name"]): e for e in gone if stems[_stem(e["name"])] == 1}
        self._gone |= {entry["name"]: entry for entry in gone}

    def _namesake(self, name: str) -> dict[str, str]:
        """The entry of an image that is gone, and had this path or alone had this file name."""
        return self._gone.get(name) or self._gone.get(_stem(name), {})

    @classmethod
    def open(cls, layout: Layout, store: Store) -> Self:
        """A built-in dataset never changes, so needs none."""
        source = store.info.source
        if source.rules == 1 or source.path is None:
            return cls()
        hashes = (layout.dataset(source.name) / HASHES_FILE).read_text().split()
        names = map(_name_hash, store.ids)
        file = layout.ledger(source.name)
        return cls(
            file, list(zip(hashes, names, strict=True)), _read(file) if file.exists() else {}
        )

    def recall(self, draw: str, rows: Sequence[int]) -> set[int]:
        """What these rows got in a draw. A name counts only if none is known by its pixels."""
        keys = [self.keys[row] for row in rows] if self.keys else []
        by_pixels = [self.entries.get(pixels, {}) for pixels, _ in keys]
        by_name = [self._namesake(name) for _, name in keys]
        for entries in (by_pixels, by_name):
            if found := {int(entry[draw]) for entry in entries if entry.get(draw)}:
                return found
        return set()

    def remember(self, draw: str, values: Mapping[int, int]) -> None:
        for row, value in values.items() if self.keys else ():
            pixels, name = self.keys[row]
            entry = self.entries.setdefault(pixels, dict(self._namesake(name)))
            entry.update({"name": name, draw: str(value)})

    def save(self) -> None:
        if not self.file:
            return
        draws = sorted({key for entry in self.entries.values() for key in entry} - {*_OWN_COLUMNS})
        with atomic_file(self.file) as partial, partial.open("w", newline="") as file:
            writer = csv.DictWriter(file, [*_OWN_COLUMNS, *draws], lineterminator="\n")
            writer.writeheader()
            for pixels, entry in sorted(self.entries.items()):
                writer.writerow(entry | {"pixels": pixels, "format_version": _VERSION})


def _name_hash(name: str) -> str:
    """Of the folder and of the file, without the extension, which converting an image changes."""
    path = PurePosixPath(name)
    folder, stem = (json_sha256(part) for part in (str(path.parent), path.stem))
    return f"{folder[:4]}/{stem[:8]}"


def _stem(name_hash: str) -> str:
    return name_hash.rpartition("/")[2]


def _read(path: Path) -> dict[str, dict[str, str]]:
    with path.open(errors="replace", newline="") as file:
        rows = list(csv.DictReader(file))
    for line, row in enumerate(rows, 2):
        values = [value for key, value in row.items() if key not in _OWN_COLUMNS[:2]]
        whole = set(_OWN_COLUMNS) <= row.keys() and all(isinstance(v, str) for v in row.values())
        if not whole or not "".join(values).isdecimal() or len(row["pixels"]) != 12:
            raise FeatherbenchError(
                f"{path}, line {line} is damaged. Resolve any merge conflict by keeping the rows "
                "of both sides, or restore the file from git. Without it, this split is drawn anew."
            )
    for version in {row["format_version"] for row in rows}:
        check_version(path, int(version or 0), _VERSION)
    return {row["pixels"]: row for row in rows}
