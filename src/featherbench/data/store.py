"""A decoded dataset: its pixels in one mapped array, a row for each example, and its split.

With ``split.folds``, it names a fold in place of train or val. A run validates on the fold of its
seed, counting round, and trains on the others.
"""

import csv
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import atomic_file, atomic_folder, csv_lines, write_text
from featherbench.core.records import Record, check_version
from featherbench.core.shape import Fit

INFO_FILE = "dataset.json"
IMAGES_FILE = "images.bin"
HASHES_FILE = "hashes.txt"
_EXAMPLES_FILE = "examples.csv"
_EXAMPLE_COLUMNS = ("id", "label", "split", "group")
_CSV_VERSION = 1

SPLITS = ("train", "val", "test")
UNUSED = "unused"  # The split of a photo whose twin is in the source's own val or test set.
_FOLD = "fold "


class DatasetInput(Record):
    """What a store is made from. ``fingerprint`` changes only when the source's content does.

    ``path`` is where that content was first read, and stays when it moves. ``reads_heic`` is set
    only with ``skip_unreadable``, where it decides which images there are.
    """

    name: str
    path: str | None = None
    skip_unreadable: bool = False
    fingerprint: str = ""
    image_fit: Fit = "stretch"
    black_level: float = 0.0
    white_level: float | None = None
    reads_heic: bool = False


class DatasetInfo(Record):
    """The description of a stored dataset.

    ``duplicates`` holds sets of ids with the same pixels; ``skipped`` maps an id to a reason.

    ``near_duplicates`` holds the sets of related photos, and ``times`` the capture times by id.
    ``one_scene`` names the classes with too few clips to keep each on one side.
    With ``found_levels``, the levels in ``source`` were not asked for but found in the images.
    """

    name: str
    classes: list[str]
    count: int
    height: int
    width: int
    duplicates: list[list[str]] = Field(default_factory=list)
    near_duplicates: list[list[str]] = Field(default_factory=list)
    skipped: dict[str, str] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)
    source: DatasetInput
    derived_from_imagenet: bool = False
    one_scene: list[str] = Field(default_factory=list)
    found_levels: bool = False
    times: dict[str, int] = Field(default_factory=dict)

    @property
    def asked(self) -> DatasetInput:
        """The input from which this store is made."""
        unset = {"black_level": 0.0, "white_level": None} if self.found_levels else {}
        return self.source.model_copy(update=unset)

    @property
    def copies(self) -> list[list[str]]:
        """Every set of ids that must stay on one side of a split."""
        return self.duplicates + self.near_duplicates


@dataclass(frozen=True)
class Example:
    """A labelled image. ``split`` and ``group`` are what the source says, or empty."""

    id: str
    label: str
    split: str = ""
    group: str = ""


@dataclass(frozen=True)
class Store:
    """A prepared dataset.

    ``images`` is read-only, [count, height, width, 3]. ``labels`` index ``info.classes``.
    """

    info: DatasetInfo
    images: NDArray[np.uint8]
    ids: list[str]
    labels: NDArray[np.int64]
    groups: list[str]
    examples: list[Example]


def open_store(folder: Path) -> Store:
    """Map a store's pixels and read its index. A damaged store is refused."""
    info = DatasetInfo.load(folder / INFO_FILE)
    examples = read_examples(folder / _EXAMPLES_FILE)
    shape = (info.count, info.height, info.width, 3)
    pixels = folder / IMAGES_FILE
    index = {name: position for position, name in enumerate(info.classes)}
    if (
        len(examples) != info.count
        or any(example.label not in index for example in examples)
        or not pixels.is_file()
        or pixels.stat().st_size != np.prod(shape)
    ):
        raise FeatherbenchError(f"The files in {folder} are damaged. {Record.REMEDY}")
    return Store(
        info,
        np.memmap(pixels, np.uint8, "r", shape=shape),
        [example.id for example in examples],
        np.array([index[example.label] for example in examples], dtype=np.int64),
        [example.group for example in examples],
        examples,
    )


def write_store(
    folder: Path,
    images: NDArray[np.uint8],
    labels: Iterable[int],
    classes: Sequence[str],
    *,
    ids: Sequence[str] | None = None,
    groups: Sequence[str] | None = None,
    derived_from_imagenet: bool = False,
) -> Store:
    """Write an array [count, height, width, 3] as a store that is named after its folder."""
    count, height, width, _ = images.shape
    info = DatasetInfo(
        name=folder.name,
        classes=list(classes),
        count=count,
        height=height,
        width=width,
        source=DatasetInput(name=folder.name),
        derived_from_imagenet=derived_from_imagenet,
    )
    rows = zip(ids or map(str, range(count)), labels, groups or [""] * count, strict=True)
    with atomic_folder(folder) as partial:
        images.tofile(partial / IMAGES_FILE)
        examples = [Example(name, classes[label], "", group) for name, label, group in rows]
        hashes = (hashlib.sha256(pixels.tobytes()).hexdigest()[:12] for pixels in images)
        write_index(partial, info, examples, hashes)
    return open_store(folder)


def write_index(
    folder: Path, info: DatasetInfo, examples: Iterable[Example], hashes: Iterable[str]
) -> None:
    """Write everything in a store but its pixels."""
    info.save(folder / INFO_FILE)
    write_examples(folder / _EXAMPLES_FILE, examples)
    write_text(folder / HASHES_FILE, "".join(f"{each}\n" for each in hashes))


def read_hashes(folder: Path) -> list[str]:
    """Read the hash by which the ledger knows each image of a store."""
    return (folder / HASHES_FILE).read_text().split()


def write_examples(path: Path, examples: Iterable[Example]) -> None:
    with atomic_file(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        rows = ((e.id, e.label, e.split, e.group, _CSV_VERSION) for e in examples)
        file.writelines(csv_lines([(*_EXAMPLE_COLUMNS, "format_version"), *rows]))


def read_examples(path: Path) -> list[Example]:
    try:
        with path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        for version in {row.get("format_version") or "" for row in rows}:
            check_version(path, int(version) if version.isdecimal() else None, _CSV_VERSION)
        return [Example(*(row[column] for column in _EXAMPLE_COLUMNS)) for row in rows]
    except (OSError, KeyError, UnicodeError, csv.Error) as error:
        raise FeatherbenchError(
            f"{path} is missing or damaged ({error!r}). {Record.REMEDY}"
        ) from None


def fold_name(fold: int) -> str:
    return f"{_FOLD}{fold}"


def fold_count(examples: Iterable[Example]) -> int:
    """Count the folds that the rows of a split file name: 0 for a plain split."""
    return len({example.split for example in examples if example.split.startswith(_FOLD)})


def for_seed(examples: list[Example], seed: int | None) -> list[Example]:
    """Return the rows of a split file, each in train, val or test. With no seed, fold 0 is val."""
    if not (count := fold_count(examples)):
        return examples
    roles = {fold_name(fold): "train" for fold in range(count)}
    roles[fold_name((seed or 0) % count)] = "val"
    return [replace(e, split=roles.get(e.split, e.split)) for e in examples]


def save_split(path: Path, store: Store, rows: Mapping[str, Iterable[int]]) -> None:
    """Save the rows of each split or fold. Every row of the store must be in exactly one."""
    placed = sorted((int(row), name) for name, part in rows.items() for row in part)
    if [row for row, _ in placed] != list(range(store.info.count)):
        raise ValueError("every row must be in exactly one split")
    write_examples(path, (replace(store.examples[row], split=name) for row, name in placed))


def load_split(path: Path, store: Store, seed: int | None = None) -> dict[str, NDArray[np.int64]]:
    """Return the store's rows, in ascending order, for each of a run's train, val and test."""
    examples = for_seed(read_examples(path), seed)
    if [(e.id, e.label) for e in examples] != [(e.id, e.label) for e in store.examples] or any(
        example.split not in (*SPLITS, UNUSED) for example in examples
    ):
        raise FeatherbenchError(
            f'{path} does not match the dataset "{store.info.name}". Run `dvc repro`.'
        )
    return rows_by_split([example.split for example in examples])


def rows_by_split(names: list[str], parts: Iterable[str] = SPLITS) -> dict[str, NDArray[np.int64]]:
    column = np.array(names)
    return {name: np.flatnonzero(column == name).astype(np.int64) for name in parts}
