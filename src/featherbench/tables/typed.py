"""A table's rows as JSON objects, so that a result does not depend on how numbers were written."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from featherbench.core.errors import FeatherbenchError
from featherbench.tables.table import Table

Cell = str | int | float | None

# A leading zero, or more digits than a float holds, marks a code and not a quantity.
_CODE = re.compile(r"0\d+|\d{16,}")


def typed_rows(table: Table, rows: Iterable[int], numeric: Sequence[str]) -> list[dict[str, Cell]]:
    """The given rows by column name, with numbers where a column holds nothing else.

    The ``numeric`` columns are always numbers. Otherwise the first column, which names the rows,
    stays text, and so does any column that is in doubt.
    """
    measured = {table.position(name) for name in numeric}
    columns: dict[str, Sequence[Cell]] = {}
    for at, title in enumerate(table.header):
        key, copy = title, 1
        while key in columns or (key != title and key in table.header):
            copy += 1
            key = f"{title} ({copy})"
        columns[key] = cells = [row[at] for row in table.rows]
        if at in measured or (at > 0 and not any(map(_CODE.fullmatch, cells))):
            with suppress(FeatherbenchError):
                values = table.numbers(title, any_unit=at in measured).tolist()
                if not all(map(math.isnan, values)):
                    columns[key] = list(map(_plain, values))
    return [{key: cells[row] for key, cells in columns.items()} for row in rows]


def _plain(value: float) -> Cell:
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
