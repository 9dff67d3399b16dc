"""Files of predictions, and two of them joined on ``id``."""

import json
import os
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from featherbench.core.errors import FeatherbenchError, some
from featherbench.tables.read import Table, find_header, parse_table, read_lines
from featherbench.tables.write import undefused

COLUMNS = ("id", "label", "prediction")
OTHER_COLUMNS = ("confidence", "label_rank", "unsure", "unfamiliar", "path")

_OF_PREDICT = ("path", "prediction")
_SPLIT_FOLDERS = ("train", "val", "valid", "validation", "test")

# A data frame writes 3 as 3.0 once its column has held a float.
_WHOLE_WITH_POINT = re.compile(r"^(-?\d+)[.,]00?$")


@dataclass(frozen=True)
class JoinedPredictions:
    """A record of whether each model is right on each example, in the order of the sorted ids."""

    a: NDArray[np.bool_]
    b: NDArray[np.bool_]
    groups: list[str] | None
    notes: list[str]


def read_pair(path_a: Path, path_b: Path) -> JoinedPredictions:
    """Join two files of predictions. Either may add a ``group`` column."""
    tables, notes = _read_both(path_a, path_b)
    a, b = map(_by_id, tables)
    absent = [(path_a, b.index.difference(a.index)), (path_b, a.index.difference(b.index))]
    if lacks := "; ".join(f"{p} is missing the ids {some(ids)}" for p, ids in absent if len(ids)):
        raise FeatherbenchError(f"{lacks}. A paired test needs the same examples in both files.")
    notes += _unify_classes(a, b)
    for name in ("label", "group"):
        if name in a and name in b and len(differ := a[name].compare(b[name])):
            examples = ('id "{}" has "{}" and "{}"'.format(*r) for r in differ[:5].itertuples())
            raise FeatherbenchError(
                f"The {name}s in {path_a} and {path_b} disagree on {len(differ)} of {len(a)} "
                f"examples: {'; '.join(examples)}. Check that both come from the same test set."
            )
    groups = next((list(rows["group"]) for rows in (a, b) if "group" in rows), None)
    for table, rows in zip(tables, (a, b), strict=True):
        notes += _check_classes(table.path, rows)
        notes += [] if groups else table.misnamed([*COLUMNS, "group"], besides=OTHER_COLUMNS)
    right_a, right_b = (np.array(rows["label"] == rows["prediction"]) for rows in (a, b))
    return JoinedPredictions(right_a, right_b, groups, notes)


def _read_both(path_a: Path, path_b: Path) -> tuple[list[Table], list[str]]:
    """Return two tables with ``COLUMNS``, and notes on where those came from.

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
    """Strip the folders that all paths share. Each keeps one at least, which may be a class."""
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
    """Return the table with a column added or replaced."""
    at = table.position(name) if table.has(name) else len(table.header)
    rows = [[*row[:at], cell, *row[at + 1 :]] for row, cell in zip(table.rows, cells, strict=True)]
    return replace(table, header=[*table.header[:at], name, *table.header[at + 1 :]], rows=rows)


def _by_id(table: Table) -> DataFrame:
    """Sort the table by id, after checking that no id is repeated and no cell is blank."""
    columns = {name: table.column(name) for name in (*COLUMNS, "group") if table.has(name)}
    rows = DataFrame(columns, index=table.lines, dtype=object).map(_plain)
    for name in COLUMNS:
        if len(ids := rows["id"][rows[name] == ""]):
            raise FeatherbenchError(
                f"{table.path}, line {ids.index[0]}: the {name} is missing, in {len(ids)} of "
                f"{len(table)} rows{f' (ids {some(ids[:5])})' if all(ids) else ''}. "
                "Fill it in, or remove those examples from both files."
            )
    if len(ids := rows["id"][rows["id"].duplicated(keep=False)]):
        first, second, *_ = ids.index[ids == ids.iloc[0]]
        raise FeatherbenchError(
            f"{table.path} has repeated ids: {some(ids.unique())} (the first on lines {first} and "
            f"{second}). Give each example one row and an id of its own."
        )
    return rows.set_index("id").sort_index()


def _plain(cell: str) -> str:
    return _WHOLE_WITH_POINT.sub(r"\1", unicodedata.normalize("NFC", undefused(cell)))


def _unify_classes(a: DataFrame, b: DataFrame) -> list[str]:
    """Merge the spellings of each class, and return a note if any differed.

    Case, width and a final point tell classes apart only where both files' labels do.
    """
    labels, classes = set(a["label"]) & set(b["label"]), list(COLUMNS[1:])
    names = {name for rows in (a, b) for column in classes for name in rows[column].unique()}
    folded = {name: unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names}
    spellings = Counter(folded.values())
    varied = sorted(name for name in names if spellings[folded[name]] > 1)
    if not varied or len(set(map(folded.get, labels))) < len(labels):
        return []
    a[classes], b[classes] = a[classes].map(folded.get), b[classes].map(folded.get)
    return [f"Spellings of the same name count as one class: {some(varied)}."]


def _check_classes(path: Path, rows: DataFrame) -> list[str]:
    """Refuse class numbers against class names, and note predictions that are never a label."""
    unknown = rows["prediction"][~rows["prediction"].isin(rows["label"])]
    names = some(sorted(set(unknown)))
    numbered = {all(map(str.isdecimal, rows[name])) for name in COLUMNS[1:]}
    if len(unknown) == len(rows) and len(numbered) > 1:
        raise FeatherbenchError(
            f"{path} has predictions such as {names}, but labels such as "
            f"{some(sorted(set(rows['label'])))}. Use class names in both columns, or numbers."
        )
    wrong = f"{len(unknown)} of {len(rows)} predictions are no example's label, and count as wrong"
    return [f"{path}: {wrong}: {names}."] if len(unknown) else []
