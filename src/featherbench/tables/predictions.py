"""A file of predictions as a table: a user's own, or what ``predict`` or ``evaluate`` printed."""

import json
import os
from dataclasses import replace
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some
from featherbench.tables.read import find_header, parse_table, read_lines
from featherbench.tables.table import Table
from featherbench.tables.write import undefused

COLUMNS = ("id", "label", "prediction")
OTHER_COLUMNS = ("confidence", "label_rank", "unsure", "unfamiliar", "path")

_OF_PREDICT = ("path", "prediction")
_SPLIT_FOLDERS = ("train", "val", "valid", "validation", "test")


def read_both(path_a: Path, path_b: Path) -> tuple[list[Table], list[str]]:
    """Two tables with ``COLUMNS``, and notes on where those came from.

    ``predict`` gives paths and no labels. A path's id is what follows the folder that all of them
    share. Its label is the other file's, or else the name of its class folder.
    """
    tables = [_read(path_a), _read(path_b)]
    notes: list[str] = []
    if all(table.has("id") and table.has("label") for table in tables):
        return tables, notes
    names = [t.column("id" if t.has("id") and t.has("label") else "path") for t in tables]
    ids = [_relative(list(map(undefused, own))) for own in names]
    known = {
        name: label
        for table, own in zip(tables, ids, strict=True)
        if table.has("label")
        for name, label in zip(own, table.column("label"), strict=True)
    }
    if not known:
        known = {name: _class_folder(name) for own in ids for name in own}
        _check_folders(tables, known)
        notes.append("Each photo's label is taken from the name of its folder.")
    for at, (table, own) in enumerate(zip(tables, ids, strict=True)):
        tables[at] = _with(table, "id", own)
        if not table.has("label"):
            # A path that the other file lacks is reported as that, and not as a blank label.
            tables[at] = _with(tables[at], "label", [known.get(name, "?") for name in own])
    return tables, notes


def _read(path: Path) -> Table:
    lines = read_lines(path)
    if (text := "".join(lines).lstrip())[0] in "[{" and text[1:].lstrip()[:1] in '{"]':
        return _from_json(path, text)
    of_predict = find_header(lines, COLUMNS)[0] < 3 and find_header(lines, _OF_PREDICT)[0] == 2
    return parse_table(path, lines, _OF_PREDICT if of_predict else COLUMNS)


def _from_json(path: Path, text: str) -> Table:
    try:
        content = json.loads(text)
        rows = content["predictions"] if isinstance(content, dict) else content
        header = list(rows[0])
        cells = [["" if row[key] is None else str(row[key]) for key in header] for row in rows]
    except (LookupError, TypeError, ValueError):
        header = []
    if not any(set(header).issuperset(needed) for needed in (COLUMNS, _OF_PREDICT)):
        raise FeatherbenchError(
            f"{path} is not the JSON of `featherbench predict` or `evaluate`, or has no rows. "
            f"Give that, or a CSV file with the columns {some(COLUMNS)}."
        )
    return Table(path, header, cells, list(range(1, len(cells) + 1)), ",")


def _relative(paths: list[str]) -> list[str]:
    """Without the folders that all share, though each keeps one at least, which may be a class."""
    parts = [path.replace("\\", "/").split("/") for path in paths]
    shared = len(os.path.commonprefix([each[:-2] for each in parts]))  # noqa: RUF071
    return ["/".join(each[shared:]) for each in parts]


def _class_folder(path: str) -> str:
    folders = path.split("/")[:-1]
    in_a_split = len(folders) > 1 and folders[0].lower() in _SPLIT_FOLDERS
    return folders[in_a_split] if folders else ""


def _check_folders(tables: list[Table], labels: dict[str, str]) -> None:
    predicted = {undefused(name) for table in tables for name in table.column("prediction")}
    loose = [path for path, label in labels.items() if not label]
    if loose or set(map(str.casefold, predicted)).isdisjoint(map(str.casefold, labels.values())):
        raise FeatherbenchError(
            f"{tables[0].path} and {tables[1].path} have no label column, and their paths are not "
            f"all in folders named after classes: {some(loose or labels, 3)}. Sort the photos into "
            "class folders, or add the column."
        )


def _with(table: Table, name: str, cells: list[str]) -> Table:
    """The table with a column added or replaced."""
    at = table.position(name) if table.has(name) else len(table.header)
    rows = [[*row[:at], cell, *row[at + 1 :]] for row, cell in zip(table.rows, cells, strict=True)]
    return replace(table, header=[*table.header[:at], name, *table.header[at + 1 :]], rows=rows)
