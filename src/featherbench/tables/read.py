"""The one reader of users' tables: delimited text or a workbook, as people save them."""

import csv
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from python_calamine import CalamineError, load_workbook

from featherbench.core.errors import FeatherbenchError, note, some, suggest

POINT, COMMA = ".", ","
UNDECODED = "\N{REPLACEMENT CHARACTER}"

_MISSING = re.compile(
    r"|-+|[–—?]|#?n/?a|<na>|n\.a\.|nan|null|none|not measured|#[a-z/0]+[!?]", re.IGNORECASE
)
_WITH_UNIT = re.compile(r"([$€£¥]?) ?(.*?\d\.?) ?(%|[$€£¥]|[^\W\d_]+(?:/[^\W\d_]+)?)?")
# Groups of two are India's lakh and crore. No grouped number starts with a zero.
_GROUPED = r"[1-9]\d{0,2}(?P<gap>[%s '’])(?:\d{2,3}(?P=gap))*\d{3}"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|{_GROUPED % other})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    )
    for mark, other in ((POINT, COMMA), (COMMA, POINT))
}

Cell = str | int | float | None

# A leading zero, or more digits than a float holds, marks a code and not a quantity.
_CODE = re.compile(r"0\d+|\d{16,}")

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
Tell = Callable[[str], None]

_WITHIN = 100  # The header is among this many lines.
_RULE = re.compile(r"[-=:+ ]*(---|===)[-=:+ ]*|```\w*")
_SPLIT_NUMBER = re.compile(r"(^|,)\d{1,3},\d{3}[.,]")
_SUMMARY = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)


class EncodingError(FeatherbenchError):
    """An error for a table whose letters are in some code page, and not in Unicode."""


@dataclass(frozen=True)
class Number:
    """A number read from a cell.

    ``readings`` has the value under each decimal mark that fits: ``1,234`` has two values.
    """

    readings: dict[str, float]
    unit: str

    @property
    def ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1

    @property
    def mark(self) -> str | None:
        """The decimal mark that this number proves its writer to use, if it proves one."""
        return next(iter(self.readings)) if len(self.readings) == 1 else None


def is_missing(cell: str) -> bool:
    """Say whether a cell is blank, or one of the usual ways to write that there is no value."""
    return _MISSING.fullmatch(cell) is not None


def _parse_number(cell: str) -> Number | None:
    """Return the cell's possible values and its unit, or ``None`` if it is no finite number."""
    # NFKC makes no-break spaces and full-width digits plain, but would also turn 10³ into 103.
    if any(character.isdigit() and not character.isdecimal() for character in cell):
        return None
    parts = _WITH_UNIT.fullmatch(unicodedata.normalize("NFKC", cell).replace("−", "-"))
    if not parts:
        return None
    currency, digits, unit = parts.groups("")
    readings = {}
    for mark, pattern in _NUMBER.items():
        if match := pattern.fullmatch(digits):
            value = float(digits.replace(match["gap"] or " ", "").replace(mark, "."))
            if math.isfinite(value):
                readings[mark] = value
    return Number(readings, currency + unit) if readings else None


def column_key(name: str) -> str:
    """Strip a column's name of letter case and of the gaps between its words."""
    return re.sub(r"^#(?=.)|[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Table:
    """A table read from a file.

    Every row is as long as ``header``. ``lines`` has the line of the file where each starts.
    """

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
        """Return a note if some of ``names`` are absent and unknown columns may be those."""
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
        """Return a column's position.

        The exact spelling decides between names that differ only in case.
        """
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
        """Return a column's cells as text, without the spaces around them."""
        at = self.position(name)
        return [row[at] for row in self.rows]

    def check_encoding(self, names: Iterable[str] | None = None) -> None:
        """Refuse bytes that were not UTF-8 in the cells of these columns, or else anywhere."""
        texts = [(f"the column name {some([title])}", title) for title in self.header]
        places = range(len(self.header)) if names is None else list(map(self.position, names))
        cells = (
            (f'line {line}, "{row[at]}"', row[at])
            for line, row in zip(self.lines, self.rows, strict=True)
            for at in places
            if UNDECODED in row[at]
        )
        for where, text in chain(texts if names is None else (), cells):
            if UNDECODED in text:
                raise EncodingError(
                    f"{self.path} is not text in UTF-8, and its letters differ from one code page "
                    f'to another: {where}. Save it as "CSV UTF-8", or as an Excel workbook.'
                )

    def numbers(self, name: str, *, any_unit: bool = False) -> NDArray[np.float64]:
        """Return a column's values, NaN where a cell is blank or says that there is none.

        Cells may all carry one unit: the one that ends the column's name, or with ``any_unit``
        whichever they share. Units are never converted.
        """
        cells = self.column(name)
        parsed: dict[str, Number] = {}
        for cell in dict.fromkeys(cells):
            if number := _parse_number(cell):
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
            numbers = [_parse_number(cell) for cell in set(cells) if not is_missing(cell)]
            if all(numbers):
                marks.update(number.mark for number in numbers if number and number.mark)
        return marks

    def _error(self, name: str, cell: str, problem: str) -> FeatherbenchError:
        line = self.lines[self.column(name).index(cell)]
        return FeatherbenchError(f'{self.path}, line {line}, column "{name}": "{cell}" {problem}')


def typed_rows(table: Table, rows: Iterable[int], numeric: Sequence[str]) -> list[dict[str, Cell]]:
    """Return the given rows by column name, with numbers where a column holds nothing else.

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


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Read a table that has the ``required`` columns, in any letter case, and at least one row."""
    return parse_table(path, read_lines(path), required)


def read_lines(path: Path, tell: Tell = note) -> list[str]:
    """Read the lines of a text file, or a workbook's first sheet that is in use, as CSV."""
    try:
        text = _sheet(path, tell) if path.suffix.lower() in WORKBOOKS else _decoded(path)
    except (OSError, CalamineError) as error:
        raise FeatherbenchError(f"Cannot read {path}: {error}. Give a CSV or Excel file.") from None
    if "\0" in text:
        raise FeatherbenchError(f'{path} is not text. Save it as "CSV UTF-8".')
    if not text.strip():
        raise FeatherbenchError(f"{path} is empty. It needs a header and at least one row.")
    return [line.rstrip(" ") + "\n" for line in re.split(r"\r\n?|\n", text)]


def _decoded(path: Path) -> str:
    """Decode Unicode. No file says which code page it has, so other bytes are only marked."""
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), errors="replace")


def _sheet(path: Path, tell: Tell) -> str:
    with load_workbook(path) as book:
        sheets = [s for s in map(book.get_sheet_by_name, book.sheet_names) if s.height]
    if sheets[1:]:
        tell(f'{path.name} has several sheets, and only the first, "{sheets[0].name}", is read.')
    rows = sheets[0].to_python(skip_empty_area=False) if sheets else []
    cells = ([f"{c:.15g}" if isinstance(c, float) else str(c) for c in row] for row in rows)
    return "\n".join(",".join('"' + c.replace('"', '""') + '"' for c in row) for row in cells)


def find_header(lines: list[str], names: Sequence[str]) -> tuple[int, int, str, list[str]]:
    """Find the line with the most of ``names``.

    Return how many it has, its number, its delimiter and its cells.
    """
    wanted, found = set(map(column_key, names)), [((0, 0, 0), ",", [""])]
    for at, delimiter in product(range(min(len(lines), _WITHIN)), ",;\t|"):
        # Each line gets a fresh reader, so that a stray quote in a title hides nothing.
        reader = csv.reader(lines[at : at + _WITHIN], delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            cells = [cell.strip() for cell in next(reader)]
            rank = len(wanted.intersection(map(column_key, cells))), sum(map(bool, cells))
            found.append(((*rank, -at - reader.line_num), delimiter, cells))
        if delimiter == "|" and max(found)[0][0] == len(wanted):
            break
    (matched, _, end), delimiter, cells = max(found, key=lambda each: each[0])
    return matched, -end, delimiter, cells


def parse_table(path: Path, lines: list[str], required: Sequence[str], tell: Tell = note) -> Table:
    """Parse lines as a table whose every cell may be used."""
    table = split_table(path, lines, required, tell)
    table.check_encoding()
    return table


def split_table(path: Path, lines: list[str], required: Sequence[str], tell: Tell) -> Table:
    """Split lines into a header and rows. The caller checks the encoding of what it uses.

    The header is the first line that names all of ``required``, and tells the delimiter.
    """
    _, line, delimiter, header = find_header(lines, required)
    if missing := [name for name in required if column_key(name) not in map(column_key, header)]:
        Table(path, header, [], [], delimiter).check_encoding()
        raise FeatherbenchError(
            f"{path} has no column {some(missing)}.{suggest(missing[0], header)} Line {line} "
            f"comes nearest to a header, with {some((cell[:40] for cell in header if cell), 20)}. "
            f"The table needs {some(required)}, with commas, semicolons or tabs between them."
        )
    # Without strict, a quote that is never closed would swallow the rows after it.
    reader = csv.reader(lines[line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, at = {}, line + 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            # Files that were joined end to end repeat their header.
            if cells != header and not all(_RULE.fullmatch(cell) for cell in cells if cell):
                rows[at] = cells
            at = line + reader.line_num + 1
    except csv.Error as error:
        raise FeatherbenchError(
            f"{path}, line {at}: a quoted cell does not end where it should ({error}). "
            'Close the quote, and write a quote inside a cell twice ("").'
        ) from None
    width = max(at for at, title in enumerate(header) if title) + 1
    usual = max(len(header), min(map(len, rows.values()), default=0))
    for at, cells in rows.items():
        # An unquoted 1,014 pushes just an empty cell off the end when the last column is blank.
        if any(cells[width:]) or (cells[usual:] and _SPLIT_NUMBER.search(delimiter.join(cells))):
            raise FeatherbenchError(
                f"{path}, line {at}: the row has more cells than the header's {width}. Name every "
                f"column, and put quotes around a value or a number that holds {delimiter!r}."
            )
        cells += [""] * (width - len(cells))
    title, *rest = filter(None, rows[max(rows)] if rows else ["-"])
    if _SUMMARY.fullmatch(title) and all(map(_parse_number, rest)):
        tell(f"{path.name}, line {rows.popitem()[0]}: left out, since it sums up the rows above.")
    if not rows:
        raise FeatherbenchError(f"{path} has a header but no rows under it.")
    kept = [at for at in range(width) if header[at] or any(row[at] for row in rows.values())]
    names = [header[at] or f"column {at + 1}" for at in kept]
    table = Table(path, names, [[r[at] for at in kept] for r in rows.values()], [*rows], delimiter)
    for name in required:
        table.position(name)  # refuses a name that two columns share
    return table
