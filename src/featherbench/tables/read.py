"""The one reader of users' tables: delimited text or a workbook, as people save them."""

import csv
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from charset_normalizer import from_bytes
from python_calamine import CalamineError, load_workbook

from featherbench.core.errors import FeatherbenchError, note, some, suggest
from featherbench.tables.numbers import parse_number
from featherbench.tables.table import Table, column_key

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
Tell = Callable[[str], None]

# A table has too few words to tell one code page from another, so only the commonest is tried.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WITHIN = 100  # The header is among this many lines.
_RULE = re.compile(r"[-=:+ ]*(---|===)[-=:+ ]*|```\w*")
_SPLIT_NUMBER = re.compile(r"(^|,)\d{1,3},\d{3}[.,]")
_SUMMARY = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Read a table that has the ``required`` columns, in any letter case, and at least one row."""
    return parse_table(path, read_lines(path), required)


def read_lines(path: Path, tell: Tell = note) -> list[str]:
    """The lines of a text file, or a workbook's first sheet that is in use, as CSV."""
    try:
        text = _sheet(path, tell) if path.suffix.lower() in WORKBOOKS else _decoded(path, tell)
    except (OSError, UnicodeError, CalamineError) as error:
        raise FeatherbenchError(f"Cannot read {path}: {error}. Give a CSV or Excel file.") from None
    if not text.strip():
        raise FeatherbenchError(f"{path} is empty. It needs a header and at least one row.")
    return [line.rstrip(" ") + "\n" for line in re.split(r"\r\n?|\n", text)]


def _decoded(path: Path, tell: Tell) -> str:
    fits = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=float("inf"))
    found = min(fits, key=lambda fit: fit.encoding == "cp1252", default=None)
    guessed = found is not None and found.encoding == "cp1252"
    if found is None or "\0" in (text := str(found)) or (guessed and found.chaos > 0.2):
        raise FeatherbenchError(
            f'{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as "CSV UTF-8".'
        )
    if guessed and (words := dict.fromkeys(re.findall(r"\w*[^\0-\x7f]\w*", text))):
        tell(
            f"{path.name} is not UTF-8, and is read in the encoding Windows-1252 (cp1252), which "
            f'gives {some(words, 3)}. If that is wrong, save it as "CSV UTF-8".'
        )
    return text


def _sheet(path: Path, tell: Tell) -> str:
    with load_workbook(path) as book:
        sheets = [s for s in map(book.get_sheet_by_name, book.sheet_names) if s.height]
    if sheets[1:]:
        tell(f'{path.name} has several sheets, and only the first, "{sheets[0].name}", is read.')
    rows = sheets[0].to_python(skip_empty_area=False) if sheets else []
    cells = ([f"{c:.15g}" if isinstance(c, float) else str(c) for c in row] for row in rows)
    return "\n".join(",".join('"' + c.replace('"', '""') + '"' for c in row) for row in cells)


def find_header(lines: list[str], names: Sequence[str]) -> tuple[int, int, str, list[str]]:
    """The line with the most of ``names``: how many, its number, its delimiter and its cells."""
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
    """The header is the first line that names all of ``required``, and tells the delimiter."""
    _, line, delimiter, header = find_header(lines, required)
    if missing := [name for name in required if column_key(name) not in map(column_key, header)]:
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
    if _SUMMARY.fullmatch(title) and all(map(parse_number, rest)):
        tell(f"{path.name}, line {rows.popitem()[0]}: left out, since it sums up the rows above.")
    if not rows:
        raise FeatherbenchError(f"{path} has a header but no rows under it.")
    kept = [at for at in range(width) if header[at] or any(row[at] for row in rows.values())]
    names = [header[at] or f"column {at + 1}" for at in kept]
    table = Table(path, names, [[r[at] for at in kept] for r in rows.values()], [*rows], delimiter)
    for name in required:
        table.position(name)  # refuses a name that two columns share
    return table
