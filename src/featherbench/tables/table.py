"""A user's table in memory: text cells, with columns found by name and read as text or numbers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.tables.numbers import POINT, Number, is_missing, parse_number


def column_key(name: str) -> str:
    """What is left of a column's name without letter case and the gaps between its words."""
    return re.sub(r"^#(?=.)|[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Table:
    """Every row is as long as ``header``. ``lines`` has the line of the file where each starts."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    delimiter: str

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.header)

    def misnamed(self, names: Sequence[str], besides: Sequence[str] = ()) -> list[str]:
        """A note if some of ``names`` are absent while unknown columns could be meant for them."""
        known = set(map(column_key, [*names, *besides]))
        unused = [title for title in self.header if title and column_key(title) not in known]
        absent = " or ".join(f'"{name}"' for name in names if not self.has(name))
        if not unused or not absent:
            return []
        return [
            f"{self.path.name} has no column {absent}, and nothing is read from {some(unused)}. "
            "Rename a column if it was meant for that."
        ]

    def position(self, name: str) -> int:
        """Where a column is. The exact spelling decides between names that differ only in case."""
        found = [at for at, title in enumerate(self.header) if title == name] or [
            at for at, title in enumerate(self.header) if column_key(title) == column_key(name)
        ]
        if not found:
            raise FeatherbenchError(
                f'{self.path} has no column "{name}".{suggest(name, self.header)} '
                f"Its columns are {some(self.header, 20)}."
            )
        if len(found) > 1:
            raise FeatherbenchError(
                f'{self.path} has {len(found)} columns named "{name}". Rename all but one.'
            )
        return found[0]

    def column(self, name: str) -> list[str]:
        """A column's cells as text, without the spaces around them."""
        at = self.position(name)
        return [row[at] for row in self.rows]

    def numbers(self, name: str, *, any_unit: bool = False) -> NDArray[np.float64]:
        """A column's values, NaN where a cell is blank or says that there is none.

        Cells may all carry one unit: the one that ends the column's name, or with ``any_unit``
        whichever they share. Units are never converted.
        """
        cells = self.column(name)
        parsed: dict[str, Number] = {}
        for cell in dict.fromkeys(cells):
            if number := parse_number(cell):
                parsed[cell] = number
            elif not is_missing(cell):
                raise self._error(name, cell, "is not a number. Correct it, or leave it blank.")
        self._check_units(name, parsed, any_unit)

        ambiguous = [cell for cell, number in parsed.items() if number.ambiguous]
        mark = self._decimal_mark(name, ambiguous, parsed.values()) if ambiguous else POINT
        values = {
            cell: number.readings[number.mark or mark]  # a number that fits one mark needs no help
            for cell, number in parsed.items()
        }
        return np.array([values.get(cell, np.nan) for cell in cells], dtype=np.float64)

    def _check_units(self, name: str, parsed: dict[str, Number], any_unit: bool) -> None:
        first = next(iter(parsed), "")
        own_unit = re.split(r"[\s_]", name)[-1].casefold()
        for cell, number in parsed.items():
            if not any_unit and number.unit.casefold() not in ("", own_unit):
                problem = "has a unit that the column's name does not. Write a plain number."
                raise self._error(name, cell, problem)
            if any_unit and number.unit != parsed[first].unit:
                problem = f'is not in the same unit as "{first}". Use one unit for the column.'
                raise self._error(name, cell, problem)

    def _decimal_mark(self, name: str, ambiguous: list[str], column: Iterable[Number]) -> str:
        """Settle ``1,234`` and ``1.234`` by the column's other numbers, or else by the table's."""
        marks = {number.mark for number in column if number.mark} or self._marks_in_use()
        if len(marks) == 1:
            return marks.pop()
        # Semicolons are what spreadsheets write where a point separates thousands.
        with_comma = [cell for cell in ambiguous if "," in cell]
        if not marks and not with_comma and self.delimiter != ";":
            return POINT
        cell = (with_comma or ambiguous)[0]
        raise self._error(
            name,
            cell,
            "is ambiguous: the mark could be a decimal mark or a thousands separator, and the "
            "other numbers do not settle it. Remove thousands separators, or give a decimal "
            "number a fourth decimal place.",
        )

    def _marks_in_use(self) -> set[str]:
        marks: set[str] = set()
        for cells in zip(*self.rows, strict=True):
            numbers = [parse_number(cell) for cell in set(cells) if not is_missing(cell)]
            if all(numbers):
                marks.update(number.mark for number in numbers if number and number.mark)
        return marks

    def _error(self, name: str, cell: str, problem: str) -> FeatherbenchError:
        line = self.lines[self.column(name).index(cell)]
        return FeatherbenchError(f'{self.path}, line {line}, column "{name}": "{cell}" {problem}')
