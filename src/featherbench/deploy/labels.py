"""What ``featherbench predict`` and a bundle's ``run.py`` print."""

import io
import json
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, note
from featherbench.deploy.predict import Answer, Label, Predictor, list_images
from featherbench.deploy.shipped import Shipped
from featherbench.tables.write import csv_text

Progress = Callable[[str, int], AbstractContextManager[Callable[[float], None]]]

_COLUMNS = ("path", *Answer._fields)


def print_labels(
    shipped: Shipped, paths: list[Path], as_csv: bool, as_json: bool, progress: Progress
) -> None:
    """Unreadable files are named, and are an error once the rest are labelled."""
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
    """The widths are known beforehand, so a row needs none of the others."""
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
    """The terminal's columns that it takes."""
    spacing = [c for c in text if not unicodedata.combining(c)]
    return len(spacing) + sum(unicodedata.east_asian_width(c) in "WF" for c in spacing)
