"""What a source holds, before any image is decoded, and what its names say."""

import json
import os
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TypeVar, get_args
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from featherbench.core.config import DatasetConfig, Role
from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.archives import is_unpacked
from featherbench.data.store import Example

UNLABELLED = "unlabelled"
NO_COLUMN = "none"
# The two answers to a doubt about a folder or a label. Either may follow another value of `labels`.
TIDY, VERBATIM = "tidy", "verbatim"

_SPLIT_WORDS = {
    word: split
    for split, words in {
        "train": "train training trn trainval entrenamiento treino treinamento "
        "entrainement entraînement 训练集",
        "val": "val valid validation validate validating dev devel development eval evaluation "
        "validacion validación validação validierung 验证集",
        "test": "test tests testing tst holdout heldout prueba teste 测试集",
        UNLABELLED: "pred predict prediction predictions inference unlabeled unlabelled",
    }.items()
    for word in words.split()
}
_PICTURES = r"images?|imgs?|photos?|pictures?|pics|data|datasets?|files|jpe?g|png|bmp|tiff?|webp"
_FILLER = re.compile(rf"{_PICTURES}|sets?|split|list|folder|dir")
_GLUED = re.compile(rf"({'|'.join(_SPLIT_WORDS)})(?:{_FILLER.pattern})")
_CONTAINER = re.compile(rf"(?:(?:all|raw|jpeg|original) )?(?:{_PICTURES})(?: (?:{_PICTURES}))?")
_PART = re.compile(
    rf"(?:.* )?(?:(?:part|batch|fold|shard|chunk|{_FILLER.pattern}) \d+|images|imgs)"
    r"|(?:.* )?(?:part|batch) (?:[a-z]|one|two|three)"
    r"|voc \d+|masks|labels|annotations|thumbnails|gif|heic|dicom|dcm"
)
_WHOLE_NUMBER = re.compile(r"(-?)0*(\d+)(?:[.,]00?)?")

T = TypeVar("T")
Content = Path | NDArray[np.uint8]

IMAGE_ENDING = r"\.(?i:jpe?g|jfif|png|bmp|tiff?|gif|webp|avif|p[pgbn]m|hei[cf])"

_ENDING = re.compile(IMAGE_ENDING + "$")
_FROM_ELSEWHERE = re.compile(r"/|\.\./|\w+:/")
_UPLOADED = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts this before a file's name.
_NUMBER = re.compile(r"0*(\d+)(?:\.0)?")


def most(findings: Iterable[bool]) -> bool:
    found = list(findings)
    return 2 * sum(found) > len(found)


def sample(items: Sequence[T], count: int = 5) -> Sequence[T]:
    """Take at most ``count`` items, evenly spread."""
    return items[:: (len(items) - 1) // count + 1 or 1]


def words(name: str) -> list[str]:
    """Split a name into its words: ``TrainSet_2`` is train, set and 2."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


@lru_cache(maxsize=4096)
def split_in(name: str) -> tuple[str, str]:
    """Return the split that a name mentions, if any, and its other words.

    ``seg_train`` leaves "seg".
    """
    text = " ".join(words(name)).replace("train val", "train")
    parts = re.sub(r"\b(hold|held) out\b", "holdout", text).split()
    parts = [glued[1] if (glued := _GLUED.fullmatch(part)) else part for part in parts]
    splits = {_SPLIT_WORDS[part] for part in parts if part in _SPLIT_WORDS}
    rest = [p for p in parts if not (p in _SPLIT_WORDS or p.isdecimal() or _FILLER.fullmatch(p))]
    return splits.pop() if len(splits) == 1 else "", " ".join(rest)


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """Return the names that are splits.

    ``seg_train`` is one beside ``seg_test``; ``test_tube`` is not.
    """
    found = {name: split_in(name) for name in names if split_in(name)[0]}
    kinds = Counter(rest for _, rest in set(found.values()))
    splits = {name: split for name, (split, rest) in found.items() if not rest or kinds[rest] > 1}
    # Beside a validation set, and with no test set, "evaluation" is the test set.
    last = [name for name in splits if "eval" in name.lower()]
    if "test" not in splits.values() and any(splits[n] == "val" for n in splits.keys() - last):
        splits |= dict.fromkeys(last, "test")
    return splits


def is_container(name: str) -> bool:
    """Say whether a folder's name says only that it holds pictures."""
    return _CONTAINER.fullmatch(" ".join(words(name))) is not None


def is_structural(name: str) -> bool:
    """Say whether a name is that of a split, a part or a file type, and so an unlikely class."""
    part = _PART.fullmatch(" ".join(words(name)))
    return bool(part or is_container(name) or splits_among([name]))


def plain(name: str) -> str:
    """Strip a name of case, gaps, a final point, and the zeros around a number."""
    text = unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".") or name
    if number := _WHOLE_NUMBER.fullmatch(text):
        return number[1] + number[2]
    # "1-11" is not "11-1", and a sign at either end stays: "A-" is not "A".
    gaps = r"(?<=(\w))[\s_-]+(?=(\w))"
    return re.sub(gaps, lambda gap: " " if (gap[1] + gap[2]).isdecimal() else "", text)


def spellings(names: Iterable[str], *, letters_differ: bool = False) -> list[list[str]]:
    """Group the spellings of each name, the shortest and then the commonest first."""
    counts = Counter(names)
    sets: dict[str, list[str]] = defaultdict(list)
    for name in sorted(counts, key=lambda n: (len(n), -counts[n], not n.islower(), n)):
        is_letter = letters_differ and len(name) == 1 and name.isalpha()
        sets[name if is_letter else plain(name)].append(name)
    return [each for _, each in sorted(sets.items()) if each[1:]]


@dataclass(frozen=True)
class Listing:
    """Each example with its file or pixels. ``classes`` adds those named without any image.

    ``how`` says in a line how the source was read. ``copies`` holds the sets of ids whose names
    show one original. ``to_label`` is the command that labels further photos of the source.
    """

    kind: str
    items: Sequence[tuple[Example, Content]]
    classes: Sequence[str] = ()
    notes: Sequence[str] = ()
    derived_from_imagenet: bool = False
    how: str = ""
    copies: Sequence[list[str]] = ()
    to_label: str = "`featherbench label`"

    @property
    def summary(self) -> str:
        return f"Read as {self.how or self.kind}."


@dataclass(frozen=True)
class Reading:
    """How to read a source: the keys under ``datasets.<name>``, or the flags for them."""

    labels: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    name: str = "<name>"

    @classmethod
    def of(cls, name: str, config: DatasetConfig) -> "Reading":
        return cls(config.labels, {str(k): v for k, v in config.columns.items()}, name)

    @classmethod
    def from_flags(cls, labels: str | None, columns: Sequence[str] | None) -> "Reading":
        """Build the settings from ``--labels`` and each ``--column ROLE=NAME``."""
        pairs = [text.partition("=") for text in columns or ()]
        for role, _, title in pairs:
            if role not in get_args(Role) or not title:
                raise FeatherbenchError(
                    f'--column: "{role}" is not ROLE=NAME, such as label=species. The roles are '
                    f"{some(get_args(Role))}."
                )
        return cls(labels=labels, columns={role: title for role, _, title in pairs})

    @property
    def keys(self) -> dict[str, object]:
        """Those that are set, as ``params.yaml`` has them."""
        keys = {"labels": self.labels, "columns": dict(self.columns)}
        return {key: value for key, value in keys.items() if value}

    @property
    def where(self) -> str:
        """What ``labels`` says of where they are: a way, the names of tables, or nothing."""
        return ",".join(p for p in (self.labels or "").split(",") if p not in (TIDY, VERBATIM))

    @property
    def answer(self) -> str:
        """What ``labels`` says of things in doubt: ``TIDY``, ``VERBATIM`` or nothing."""
        return next((p for p in (self.labels or "").split(",") if p in (TIDY, VERBATIM)), "")

    def declines(self, role: str) -> bool:
        """Say whether the source's own ``split`` or ``group`` is not to be used."""
        return self.columns.get(role) == NO_COLUMN

    def option(self, key: str, value: str) -> str:
        """Name the flag and key that set ``labels``, or the column for a role like ``label``."""
        if key == "labels":  # What an earlier question settled stays settled.
            parts = (self.where, value) if value in (TIDY, VERBATIM) else (value, self.answer)
            value = ",".join(filter(None, parts))
        text = value if value.replace(".", "").isidentifier() else json.dumps(value)
        if key == "labels":
            flag = f"--labels {shlex.quote(value)}"
        else:
            flag, key = f"--column {shlex.quote(f'{key}={value}')}", f"columns.{key}"
        return f"`{flag}` (in params.yaml, `datasets.{self.name}.{key}: {text}`)"

    def choices(self, meanings: Mapping[str, str]) -> str:
        """Return a line for each value of ``labels``, with what it would give."""
        return "".join(f"\n  {what}: {self.option('labels', v)}" for v, what in meanings.items())


AS_FOUND = Reading()


def label_command(folder: Path, table: Path = Path("labels.csv")) -> str:
    """Return the command that labels a folder's photos, for use in a message."""
    if is_unpacked(folder):
        return "`featherbench label PHOTOS --out labels.csv` on the unpacked archive"
    return f"`{shlex.join(['featherbench', 'label', str(folder.resolve()), '--out', str(table)])}`"


def unlabelled_note(ids: Sequence[str]) -> list[str]:
    if not ids:
        return []
    count = (
        "1 image has no label, and is"
        if len(ids) == 1
        else f"{len(ids):,} images have no label, and are"
    )
    return [f"{count} left out: {some(ids)}."]


def portable(name: str) -> str:
    """Spell a name alike on every system: macOS splits accents, and Linux allows any bytes."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def example_id(path: Path, root: Path) -> str:
    """Name an image by its path below ``root``, alike on every system."""
    return portable(Path(os.path.relpath(path, root)).as_posix())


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
        """Find the images that best fit each cell of a table in ``folder``: ideally one."""
        typed = [as_typed(folder, cell) for cell in cells]
        found = [[path] if os.path.isfile(path) else [] for path in typed]  # noqa: PTH113
        # Where the cells are plain paths, a missing file must not be replaced by its namesake.
        if 2 * sum(map(len, found)) > len(found):
            return found
        rows = zip(found, cells, splits, strict=True)
        return [known or self._search(folder, cell, split) for known, cell, split in rows]

    def split_of(self, path: Path) -> str:
        """Return the split that a folder above a file names."""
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
    """Normalize an id for matching.

    A spreadsheet turns the id 007 into 7, and an id may lack its extension.
    """
    stem = _folded(_ENDING.sub("", name))
    return number[1] if (number := _NUMBER.fullmatch(stem)) else stem
