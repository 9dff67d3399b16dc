"""Two files of predictions, checked against each other and joined on ``id``."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from featherbench.core.errors import FeatherbenchError, some
from featherbench.tables.predictions import COLUMNS, OTHER_COLUMNS, read_both
from featherbench.tables.table import Table
from featherbench.tables.write import undefused

# A data frame writes 3 as 3.0 once its column has held a float.
_WHOLE_WITH_POINT = re.compile(r"^(-?\d+)[.,]00?$")


@dataclass(frozen=True)
class Pair:
    """Whether each model is right on each example, in the order of the sorted ids."""

    a: NDArray[np.bool_]
    b: NDArray[np.bool_]
    groups: list[str] | None
    notes: list[str]


def read_pair(path_a: Path, path_b: Path) -> Pair:
    """Join two files of predictions. Either may add a ``group`` column."""
    tables, notes = read_both(path_a, path_b)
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
    return Pair(right_a, right_b, groups, notes)


def _by_id(table: Table) -> DataFrame:
    """The table sorted by id, once no id is repeated and no cell is blank."""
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
    """Case, width and a final point tell classes apart only where both files' labels do."""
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
