"""Two files of predictions, checked against each other and joined on ``id``."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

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
    a, b, sources = read_both(path_a, path_b)
    a, b = _by_id(a), _by_id(b)
    _check_same_ids(a, b)
    ids = _values(a, "id")

    spelling, notes = _class_spelling(a, b)
    labels, labels_b = (list(map(spelling, _values(table, "label"))) for table in (a, b))
    _check_agreement(a, b, "label", ids, labels, labels_b)
    correct = []
    for table in (a, b):
        predictions = list(map(spelling, _values(table, "prediction")))
        notes += _check_classes(table, set(labels), predictions)
        correct.append(np.array([x == y for x, y in zip(labels, predictions, strict=True)]))

    groups = [_values(table, "group") for table in (a, b) if table.has("group")]
    if not groups:
        for table in (a, b):
            notes += table.misnamed([*COLUMNS, "group"], besides=OTHER_COLUMNS)
    if len(groups) == 2:
        _check_agreement(a, b, "group", ids, *groups)
    return Pair(correct[0], correct[1], groups[0] if groups else None, sources + notes)


def _values(table: Table, name: str) -> list[str]:
    cells = table.column(name)
    plain = {
        cell: _WHOLE_WITH_POINT.sub(r"\1", unicodedata.normalize("NFC", undefused(cell)))
        for cell in set(cells)
    }
    return [plain[cell] for cell in cells]


def _by_id(table: Table) -> Table:
    """The table sorted by id, once no id is repeated and no cell is blank."""
    for name in COLUMNS:
        if blank := [at for at, cell in enumerate(table.column(name)) if not cell]:
            ids = [table.column("id")[at] for at in blank[:5]]
            raise FeatherbenchError(
                f"{table.path}, line {table.lines[blank[0]]}: the {name} is missing, in "
                f"{len(blank)} of {len(table)} rows{f' (ids {some(ids)})' if all(ids) else ''}. "
                "Fill it in, or remove those examples from both files."
            )
    ids = _values(table, "id")
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        first, second, *_ = (table.lines[at] for at, name in enumerate(ids) if name == repeated[0])
        raise FeatherbenchError(
            f"{table.path} has repeated ids: {some(repeated)} (the first on lines {first} and "
            f"{second}). Give each example one row and an id of its own."
        )
    order = sorted(range(len(ids)), key=ids.__getitem__)
    rows, lines = [table.rows[at] for at in order], [table.lines[at] for at in order]
    return Table(table.path, table.header, rows, lines, table.delimiter)


def _check_same_ids(a: Table, b: Table) -> None:
    ids_a, ids_b = set(_values(a, "id")), set(_values(b, "id"))
    problems = [
        f"{table.path} is missing the ids {some(sorted(absent))}"
        for table, absent in ((a, ids_b - ids_a), (b, ids_a - ids_b))
        if absent
    ]
    if problems:
        raise FeatherbenchError(
            f"{'; '.join(problems)}. A paired test needs the same examples in both files."
        )


def _check_agreement(
    a: Table, b: Table, name: str, ids: list[str], in_a: Sequence[str], in_b: Sequence[str]
) -> None:
    if differ := [row for row in zip(ids, in_a, in_b, strict=True) if row[1] != row[2]]:
        examples = "; ".join('id "{}" has "{}" and "{}"'.format(*row) for row in differ[:5])
        raise FeatherbenchError(
            f"The {name}s in {a.path} and {b.path} disagree on {len(differ)} of {len(ids)} "
            f"examples: {examples}. Check that both files come from the same test set."
        )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def _class_spelling(a: Table, b: Table) -> tuple[Callable[[str], str], list[str]]:
    """Case, width and a final point tell classes apart only where both files' labels do."""
    labels = set(_values(a, "label")) & set(_values(b, "label"))
    names = {name for table in (a, b) for column in COLUMNS[1:] for name in _values(table, column)}
    spellings = Counter(map(_folded, names))
    varied = sorted(name for name in names if spellings[_folded(name)] > 1)
    if not varied or len(set(map(_folded, labels))) < len(labels):
        return str, []
    return _folded, [f"Spellings of the same name count as one class: {some(varied)}."]


def _check_classes(table: Table, labels: set[str], predictions: list[str]) -> list[str]:
    """Refuse class numbers against class names, and note predictions that are never a label."""
    unknown = [name for name in predictions if name not in labels]
    names = some(sorted(set(unknown)))
    numbered = [all(map(str.isdecimal, values)) for values in (labels, predictions)]
    if len(unknown) == len(predictions) and numbered[0] != numbered[1]:
        raise FeatherbenchError(
            f"{table.path} has predictions such as {names}, but labels such as "
            f"{some(sorted(labels))}. Use class names in both columns, or class numbers in both."
        )
    if not unknown:
        return []
    return [
        f"{table.path}: {len(unknown)} of {len(predictions)} predictions are no example's label, "
        f"and count as wrong: {names}."
    ]
