"""Reading a file of labels as a table: delimited text, a workbook, a list or JSON."""

import csv
import json
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from featherbench.core.errors import FeatherbenchError
from featherbench.data.columns import NAMES
from featherbench.data.listing import IMAGE_ENDING
from featherbench.tables.read import (
    WORKBOOKS,
    Table,
    Tell,
    column_key,
    find_header,
    read_lines,
    split_table,
)

MAX_ROWS = 2_000_000
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".labels")
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", *JSON_SUFFIXES, *WORKBOOKS)

_NAMES_AN_IMAGE = re.compile(rf"{IMAGE_ENDING}\b")
_IMAGE_THEN_LABEL = re.compile(rf'"?(.+?{IMAGE_ENDING})"?(?:\s+(.*))?')
_DELIMITED = re.compile(rf'{IMAGE_ENDING}"? *([,;\t|])|([,;\t|])[^,;\t|]*{IMAGE_ENDING}"?$')
# Where Edge Impulse and Vertex AI keep a label.
_INNER_LABELS = {"label": "label", "classificationAnnotation": "displayName"}


def check_length(path: Path) -> None:
    """Refuse a table with more than ``MAX_ROWS`` rows."""
    with path.open("rb") as lines:
        if next(islice(lines, MAX_ROWS + 1, None), None):
            raise FeatherbenchError(
                f"{path} is over the limit of {MAX_ROWS:,} rows. List a sample of the images."
            )


def read_label_file(path: Path, named: list[str], tell: Tell) -> Table:
    """Read a table, a list or JSON as a table of labels.

    ``named`` are columns that the user gave. With no header, they are "column 1" and so on.
    """
    lines = read_lines(path, tell)
    if re.match(r'\s*(\[\s*\{|\{\s*")', "".join(lines[:100])):
        return _from_json(path, lines)
    if find_header(lines, ["path", "label"])[0] == 2:
        return split_table(path, lines, ["path", "label"], tell)
    # A header comes before the first image, and a row's words must not be taken for one.
    first = next((at for at, line in enumerate(lines[:100]) if _NAMES_AN_IMAGE.search(line)), None)
    known = [*named, *(name for names in NAMES.values() for name in names)]
    matched, _, _, header = find_header(lines[:first], known)
    titles = [title for title in header if title]
    if titles[1:] and (matched or first is None or not lines[first - 1].startswith("#")):
        return split_table(path, lines, titles, tell)
    if first is not None and (found := _DELIMITED.search(lines[first].strip())):
        delimiter = found[1] or found[2]
        width = len(next(csv.reader([lines[first]], delimiter=delimiter)))
        titles = [f"column {at + 1}" for at in range(width)]
        table = split_table(path, [delimiter.join(titles), *lines[first:]], titles, tell)
        return replace(table, lines=[line + first - 1 for line in table.lines])
    return _from_list(path, lines)


def _from_list(path: Path, lines: list[str]) -> Table:
    """Parse a list with an image on each line, and perhaps a label after a space."""
    rows = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            first, *rest = line.split(maxsplit=1)
            found = _IMAGE_THEN_LABEL.fullmatch(line)
            if found and first.isdecimal() and not found[2]:  # A number, and then a path.
                found = None
            rows[number] = list(found.groups("")) if found else [first, "".join(rest)]
    titled = rows and column_key(rows[min(rows)][0]) in NAMES["path"]
    header = " ".join(rows.pop(min(rows))).split() if titled else []
    if not rows:
        raise FeatherbenchError(f"{path} has no rows. It needs an image and a label on each.")
    # What follows the image is one label, such as "wild rose", unless it is clearly columns.
    cells = [[image, *rest.split()] for image, rest in rows.values()]
    numbers = all(cell.lstrip("-").isdecimal() for row in cells for cell in row[1:])
    if len(set(map(len, cells))) > 1 or not (numbers or len(header) == len(cells[0])):
        cells = list(rows.values())
    header += [f"column {at + 1}" for at in range(len(header), len(cells[0]))]
    return Table(path, header[: len(cells[0])], cells, list(rows), " ")


def _from_json(path: Path, lines: list[str]) -> Table:
    """Parse JSON as a table.

    It may be a list of objects, an object on each line, or one object that holds the rows.
    """
    try:
        each_line = all(re.fullmatch(r"(\{.*\})?", line.strip()) for line in lines)
        texts = filter(str.strip, lines) if each_line else ["".join(lines)]
        content: Any = [json.loads(text) for text in texts]
        if len(content) == 1 and isinstance(content[0], list):
            content = content[0]
        elif len(content) == 1:
            content = _rows_in(content[0])
        rows = list(map(_flat, content))
    except (ValueError, AttributeError, LookupError, TypeError, RecursionError) as error:
        raise FeatherbenchError(
            f"{path} is not JSON with an object for each image ({error}). Export it again, as CSV."
        ) from None
    header = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[_text(row.get(key)) for key in header] for row in rows]
    return Table(path, header, cells, list(range(1, len(rows) + 1)), ",")


def _rows_in(whole: dict[str, Any]) -> list[Any]:
    """Find the rows of an object: its one list of objects, or its pairs of file and label."""
    if any(isinstance(v, str) and _NAMES_AN_IMAGE.search(v) for v in whole.values()):
        return [whole]
    lists = [v for v in whole.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if isinstance(labels := whole.get("labels"), dict):  # FiftyOne numbers its classes.
        names = dict(enumerate(whole.get("classes") or ()))
        whole = {image: names.get(label, label) for image, label in labels.items()}
    return [{"image": image, "label": label} for image, label in whole.items()]


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """Flatten a row whose label lies in an object of its own."""
    if isinstance(row.get("data"), dict):
        return _task(row)
    flat = dict(row)
    for key, value in row.items():
        if isinstance(value, dict) and (inner := _INNER_LABELS.get(key)):
            del flat[key]
            flat["label"] = value.get(inner)
    if isinstance(row.get("label"), dict) and "category" in row:  # Edge Impulse's word for a split.
        flat["split"] = None if flat.pop("category") == "split" else row["category"]
    return flat


def _task(row: dict[str, Any]) -> dict[str, Any]:
    """Flatten a Label Studio task to its data and all annotators' choices for each question."""
    chosen: dict[str, list[str]] = {}
    for annotation in row.get("annotations") or row.get("completions") or ():
        for result in () if annotation.get("was_cancelled") else annotation["result"]:
            if choices := result["value"].get("choices"):
                chosen.setdefault(result.get("from_name", "choice"), []).extend(choices)
    return row["data"] | chosen


def _text(value: object) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)
