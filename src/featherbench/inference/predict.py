"""Classifying image files with a bundle. Nothing here imports torch or DVC."""

import io
import json
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import file_sha256
from featherbench.core.shape import InputShape
from featherbench.core.system import map_batches, usable_cores
from featherbench.data.images import UnreadableImageError, find_images, load_pixels
from featherbench.inference.ood import MahalanobisDetector
from featherbench.inference.runtimes import is_installed, session_of
from featherbench.inference.session import Floats, Session, batch_size, normalize
from featherbench.models.records import Rgb
from featherbench.runs.rule import decide
from featherbench.tables.write import csv_text

BUNDLE_FILE = "bundle.json"
KIT_FILE = "kit.json"
COPY_AGAIN = "Copy the whole folder again, or write it anew with featherbench."

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[str, int], AbstractContextManager[Callable[[float], None]]]


def files_sha256(folder: Path, runtime: str) -> str:
    return file_sha256(*(folder / name for name in session_of(runtime).FILES))


@dataclass(frozen=True)
class Shipped:
    """A model in a bundle or a kit: its files, and how to feed and read it."""

    model: str
    runtime: str
    folder: Path
    sha256: str
    classes: list[str]
    shape: InputShape
    mean: Rgb
    std: Rgb
    rule: Mapping[str, Any] | None
    unfamiliar: Mapping[str, Any] | None

    @classmethod
    def of(cls, model: str, folder: Path, record: Mapping[str, Any]) -> Self:
        steps = record["preprocessing"]
        sizing = steps["image_size"], steps["image_fit"], steps["stored_size"]
        return cls(
            model=model,
            runtime=record["runtime"],
            folder=folder,
            sha256=record["model_sha256"],
            classes=record["classes"],
            shape=InputShape.of(*sizing, steps["levels"], steps["to_srgb"]),
            mean=steps["mean"],
            std=steps["std"],
            rule=record.get("rule"),
            unfamiliar=record.get("unfamiliar"),
        )

    @property
    def lacks(self) -> str | None:
        """What a user of its answers must be told."""
        if self.unfamiliar is None:
            return (
                "This bundle is from an earlier release: its confidence is not calibrated, and "
                "unsure and unfamiliar are always false. Export it again, which trains nothing."
            )
        reason = self.unfamiliar["reason"]
        return f"This bundle never calls an image unfamiliar: {reason}." if reason else None

    @cached_property
    def detector(self) -> MahalanobisDetector | None:
        flag = self.unfamiliar
        return (
            MahalanobisDetector.of(flag["usual"], flag["limit"]) if flag and flag["usual"] else None
        )

    def batch(self, pixels: Sequence[NDArray[np.uint8]]) -> Floats:
        return normalize(pixels, self.mean, self.std)

    def open(self, threads: int = 1, callers: int = 1) -> Session:
        """Load the files, if they are the ones that were checked and fit the record."""
        kind = session_of(self.runtime)
        if not is_installed(kind.PACKAGE):
            raise FeatherbenchError(
                f"{kind.TITLE} is not installed. Run `pip install {kind.PACKAGE}`."
            )
        paths = [self.folder / name for name in kind.FILES]
        if missing := [path for path in paths if not path.is_file()]:
            raise FeatherbenchError(f"{missing[0]} is missing. {COPY_AGAIN}")
        names = " or ".join(map(str, paths))
        if files_sha256(self.folder, self.runtime) != self.sha256:
            raise FeatherbenchError(
                f"{names} is damaged: its checksum is not the recorded one. {COPY_AGAIN}"
            )
        try:
            session = kind(self.folder, threads, callers)
        except Exception as error:  # A runtime's errors share no other type.
            raise FeatherbenchError(
                f"This {kind.TITLE} cannot load {paths[0]}: {error}. The card gives the version "
                "that wrote it."
            ) from None
        misfit = (
            f"{paths[0]} does not take {self.shape.pixels} px images to {len(self.classes)} classes"
        )
        try:
            logits, *features = session.outputs(np.zeros((1, *self.shape.chw), np.float32))
        except Exception as error:
            raise FeatherbenchError(f"{misfit}: {' '.join(str(error).split())}") from None
        if logits.shape != (1, len(self.classes)):
            raise FeatherbenchError(f"The record is damaged: {misfit}. {COPY_AGAIN}")
        if self.detector and self.detector.widths != [each.shape[1] for each in features]:
            raise FeatherbenchError(f"The record is of another model's features. {COPY_AGAIN}")
        return session


def read_folder(home: Path) -> tuple[list[Shipped], dict[str, Any]]:
    """Read a bundle's or a kit's models and its whole record, with the standard library alone."""
    path = home / (KIT_FILE if (home / KIT_FILE).exists() else BUNDLE_FILE)
    try:
        record = json.loads(path.read_bytes())
        if path.name == KIT_FILE:
            return [
                Shipped.of(e["model"], home / e["folder"], e) for e in record["entries"]
            ], record
        return [Shipped.of(record["provenance"]["model"], home, record)], record
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise FeatherbenchError(f"{path} is missing or damaged: {error}. {COPY_AGAIN}") from None


class Answer(NamedTuple):
    """A model's answer on one image.

    ``prediction`` is always a class, and ``confidence`` its probability, from 0 to 1.
    """

    prediction: str
    confidence: float
    unsure: bool
    unfamiliar: bool


@dataclass(frozen=True)
class Label:
    """A file with its ``Answer``."""

    path: Path
    prediction: str
    confidence: float
    unsure: bool
    unfamiliar: bool


LabelOrError = Label | UnreadableImageError
_COLUMNS = ("path", *Answer._fields)


def list_images(paths: Iterable[Path]) -> tuple[list[Path], list[UnreadableImageError]]:
    """Expand folders at any depth. Return each file once, and the folders that gave none."""
    files: list[Path] = []
    problems = []
    for path in paths:
        try:
            found = find_images(path) if path.is_dir() else [path]
        except OSError as error:
            problems.append(UnreadableImageError(path, str(error)))
            continue
        files += found
        if not found:
            problems.append(UnreadableImageError(path, "the folder holds no images"))
    return list(dict.fromkeys(files)), problems


class Predictor:
    """A loaded bundle, which labels images on every usable core."""

    def __init__(self, shipped: Shipped) -> None:
        self.shipped, self._workers = shipped, usable_cores()
        # NCNN's OpenMP hangs in a thread that used it before a fork, so the caller's never does.
        with ThreadPoolExecutor(1) as elsewhere:
            self.session = elsewhere.submit(shipped.open, callers=self._workers).result()

    def label(self, files: Sequence[Path]) -> Iterator[LabelOrError]:
        """Yield an outcome for each file, in order."""
        return self.in_batches(self._label_batch, files)

    def in_batches(
        self, work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yield the results of ``work`` in order, holding only a few batches at a time.

        Each core takes whole batches, from decoding to logits, so none idles whichever of the two
        is slower.
        """
        step = max(1, min(batch_size(self.shipped.shape), ceil(len(items) / self._workers)))
        return map_batches(work, items, step, self._workers)

    def answers(self, pixels: Sequence[NDArray[np.uint8]]) -> list[Answer]:
        """Classify images that have the model's size."""
        if not pixels:
            return []
        logits, *features = self.session.outputs(self.shipped.batch(pixels))
        detector = self.shipped.detector
        flags = detector.flags(features) if detector else [False] * len(pixels)
        decided = decide(logits, self.shipped.rule)
        return [
            Answer(self.shipped.classes[best], round(float(chance), 6), bool(unsure), unfamiliar)
            for best, chance, unsure, unfamiliar in zip(*decided, flags, strict=True)
        ]

    def _label_batch(self, files: Sequence[Path]) -> list[LabelOrError]:
        outcomes: dict[Path, LabelOrError] = {}
        pixels = {}
        for path in files:
            try:
                pixels[path] = load_pixels(path, self.shipped.shape)
            except UnreadableImageError as error:
                # A new error, since the caught one's traceback would keep this batch alive.
                outcomes[path] = UnreadableImageError(path, error.reason)
        for path, answer in zip(pixels, self.answers(list(pixels.values())), strict=True):
            outcomes[path] = Label(path, *answer)
        return [outcomes[path] for path in files]


def print_labels(
    shipped: Shipped, paths: list[Path], as_csv: bool, as_json: bool, progress: Progress
) -> None:
    """Print a row for each image. Unreadable files are an error once the rest are labelled."""
    if as_csv and as_json:
        raise FeatherbenchError("--csv and --json cannot be used together. Give one of them.")
    predictor = Predictor(shipped)
    files, problems = list_images(paths)
    if shipped.lacks:
        note(f"note: {shipped.lacks}")

    def labelled() -> Iterator[Label]:
        with progress("Labelling", len(files)) as advance:
            for outcome in predictor.label(files):
                advance(1)
                if isinstance(outcome, Label):
                    yield outcome
                else:
                    problems.append(outcome)

    # Rows go out as they come, except to a terminal, where they would tear the progress bar.
    labels = list(labelled()) if sys.stdout.isatty() else labelled()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file's name need not be valid text.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    if as_json:
        sys.stdout.writelines(_json_lines(labels))
    elif as_csv:
        sys.stdout.writelines(_csv_lines(labels))
    else:
        sys.stdout.writelines(_table_lines(labels, files, shipped.classes))
    sys.stdout.flush()
    for problem in problems:
        note(_printable(problem))
    if problems:
        raise FeatherbenchError(f"{len(problems)} of the paths could not be labelled; see above.")


def _cells(label: Label) -> tuple[str, str, float, bool, bool]:
    return str(label.path), label.prediction, label.confidence, label.unsure, label.unfamiliar


def _json_lines(labels: Iterable[Label]) -> Iterator[str]:
    yield "["
    for index, label in enumerate(labels):
        row = dict(zip(_COLUMNS, _cells(label), strict=True))
        yield f"{',' if index else ''}\n  {json.dumps(row)}"
    yield "\n]\n"


def _csv_lines(labels: Iterable[Label]) -> Iterator[str]:
    header = csv_text(_COLUMNS, [])
    yield header
    for label in labels:
        yield csv_text(_COLUMNS, [_cells(label)]).removeprefix(header)


def _table_lines(labels: Iterable[Label], files: list[Path], classes: list[str]) -> Iterator[str]:
    """Yield the lines of the table of answers.

    The widths are known beforehand, so a row needs none of the others.
    """
    path_width = max(_width(_printable(path)) for path in (_COLUMNS[0], *files))
    class_width = max(_width(_printable(name)) for name in (_COLUMNS[1], *classes))
    widths = (path_width, class_width, *map(len, _COLUMNS[2:]))

    def line(*cells: object) -> str:
        return "   ".join(map(_pad, cells, widths)).rstrip() + "\n"

    yield line(*_COLUMNS)
    for label in labels:
        flags = ("yes" if flag else "no" for flag in (label.unsure, label.unfamiliar))
        yield line(label.path, label.prediction, f"{label.confidence:.3f}", *flags)


def _pad(cell: object, width: int) -> str:
    text = _printable(cell)
    return text + " " * (width - _width(text))


def _printable(cell: object) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(cell))


def _width(text: str) -> int:
    """Count the terminal's columns that a text takes."""
    spacing = [c for c in text if not unicodedata.combining(c)]
    return len(spacing) + sum(unicodedata.east_asian_width(c) in "WF" for c in spacing)
