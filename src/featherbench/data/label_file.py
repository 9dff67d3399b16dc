"""A file of labels as a table, be it a spreadsheet, a plain list or JSON."""

import csv
import json
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from featherbench.core.errors import FeatherbenchError
from featherbench.data.columns import NAMES
from featherbench.data.locate import IMAGE_ENDING
from featherbench.tables.read import WORKBOOKS, Tell, find_header, parse_table, read_lines
from featherbench.tables.table import Table, column_key

MAX_ROWS = 2_000_000
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", ".json", ".jsonl", ".ndjson", *WORKBOOKS)

_NAMES_AN_IMAGE = re.compile(rf"{IMAGE_ENDING}\b")
_IMAGE_THEN_LABEL = re.compile(rf'"?(.+?{IMAGE_ENDING})"?(?:\s+(.*))?')
_DELIMITED = re.compile(rf'{IMAGE_ENDING}"? *([,;\t|])|([,;\t|])[^,;\t|]*{IMAGE_ENDING}"?$')


def check_length(path: Path) -> None:
    with path.open("rb") as lines:
        if next(islice(lines, MAX_ROWS + 1, None), None):
            raise FeatherbenchError(
                f"{path} is over the limit of {MAX_ROWS:,} rows. List a sample of the images."
            )


def read_label_file(path: Path, named: list[str], tell: Tell) -> Table:
    """``named`` are columns that the user gave. With no header, they are "column 1" and so on."""
    lines = read_lines(path, tell)
    if re.match(r'\s*(\[\s*\{|\{\s*")', "".join(lines[:100])):
        return _from_json(path, lines)
    if find_header(lines, ["path", "label"])[0] == 2:
        return parse_table(path, lines, ["path", "label"], tell)
    # A header comes before the first image, and a row's words must not be taken for one.
    first = next((at for at, line in enumerate(lines[:100]) if _NAMES_AN_IMAGE.search(line)), None)
    known = [*named, *(name for names in NAMES.values() for name in names)]
    matched, _, _, header = find_header(lines[:first], known)
    titles = [title for title in header if title]
    if titles[1:] and (matched or first is None or not lines[first - 1].startswith("#")):
        return parse_table(path, lines, titles, tell)
    if first is not None and (found := _DELIMITED.search(lines[first].strip())):
        delimiter = found[1] or found[2]
        width = len(next(csv.reader([lines[first]], delimiter=delimiter)))
        titles = [f"column {at + 1}" for at in range(width)]
        table = parse_table(path, [delimiter.join(titles), *lines[first:]], titles, tell)
        return replace(table, lines=[line + first - 1 for line in table.lines])
    return _from_list(path, lines)


def _from_list(path: Path, lines: list[str]) -> Table:
    """An image on each line, and perhaps a label, with spaces between them."""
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
    """A list of objects, an object on each line, Label Studio's tasks, or ``{file: label}``."""
    try:
        each_line = all(re.fullmatch(r"(\{.*\})?", line.strip()) for line in lines)
        texts = filter(str.strip, lines) if each_line else ["".join(lines)]
        content: Any = [json.loads(text) for text in texts]
        if len(content) == 1 and isinstance(content[0], list):
            content = content[0]
        elif len(content) == 1 and not any(column_key(k) in NAMES["path"] for k in content[0]):
            content = [{"image": image, "label": label} for image, label in content[0].items()]
        rows = list(map(_flat, content))
    except (ValueError, AttributeError, LookupError, TypeError, RecursionError) as error:
        raise FeatherbenchError(
            f"{path} is not JSON with an object for each image ({error}). Export it again, as CSV."
        ) from None
    header = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[_text(row.get(key)) for key in header] for row in rows]
    return Table(path, header, cells, list(range(1, len(rows) + 1)), ",")


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """A Label Studio task as its data and, for each question, the choices of all annotators."""
    if not isinstance(row.get("data"), dict):
        return row
    chosen: dict[str, list[str]] = {}
    for annotation in row.get("annotations") or row.get("completions") or ():
        for result in () if annotation.get("was_cancelled") else annotation["result"]:
            if choices := result["value"].get("choices"):
                chosen.setdefault(result.get("from_name", "choice"), []).extend(choices)
    return row["data"] | chosen


def _text(value: object) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)
