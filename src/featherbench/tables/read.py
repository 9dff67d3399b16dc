"""The one reader of users' tables: delimited text, as people and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, note, some, suggest
from featherbench.tables.numbers import parse_number
from featherbench.tables.table import Table, column_key

__all__ = ["Table", "has_header", "parse_table", "read_lines", "read_table"]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 100
_SAVE_AS = 'Save it as "CSV UTF-8".'
_RULE = re.compile(r"[-=:+ ]*(---|===)[-=:+ ]*")
_SPLIT_NUMBER = re.compile(r"(^|,)\d{1,3},\d{3}[.,]")
_SUMMARY = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Read a table that has the ``required`` columns, in any letter case, and at least one row.

    The header is the first line that names them all, which also tells the delimiter.
    """
    return parse_table(Path(path), read_lines(Path(path)), required)


def has_header(lines: list[str], required: Sequence[str]) -> bool:
    with suppress(FeatherbenchError):
        return bool(_find_header(Path(), lines, required))
    return False


def parse_table(path: Path, lines: list[str], required: Sequence[str]) -> Table:
    start, delimiter, header = _find_header(path, lines, required)
    width = max(at for at, title in enumerate(header) if title) + 1

    rows: dict[int, list[str]] = {}
    records = list(_records(path, lines, start, delimiter))
    usual = max(len(header), min((len(cells) for _, cells in records if any(cells)), default=0))
    for line, cells in records:
        # An unquoted 1,014 pushes just an empty cell off the end when the last column is blank.
        split_number = len(cells) > usual and _SPLIT_NUMBER.search(delimiter.join(cells))
        if any(cells[width:]) or split_number:
            raise FeatherbenchError(
                f"{path}, line {line}: the row has more cells than the header's {width}. Name "
                f"every column, and put quotes around a value that holds {delimiter!r}, such as "
                "a number with a decimal comma or a thousands separator."
            )
        # Files that were joined end to end repeat their header.
        if cells != header and not all(_RULE.fullmatch(cell) for cell in cells if cell):
            rows[line] = (cells + [""] * width)[:width]
    if rows and _is_summary(rows[max(rows)]):
        note(f"{path}, line {max(rows)}: left out, since it sums up the rows above it.")
        rows.popitem()
    if not rows:
        raise FeatherbenchError(f"{path} has a header but no rows under it.")

    kept = [at for at in range(width) if header[at] or any(row[at] for row in rows.values())]
    table = Table(
        path,
        [header[at] or f"column {at + 1}" for at in kept],
        [[row[at] for at in kept] for row in rows.values()],
        list(rows),
        delimiter,
    )
    for name in required:
        table.position(name)  # refuses a name that two columns share
    return table


def read_lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FeatherbenchError(
            f"{path} is not UTF-8 text. It may be in another encoding, such as UTF-16 or "
            f"Windows-1252, or be a workbook or an archive. {_SAVE_AS}"
        ) from None
    except OSError as error:
        raise FeatherbenchError(
            f"Cannot read {path}: {error.strerror}. Give the path of a CSV file."
        ) from None
    if "\0" in text:
        raise FeatherbenchError(
            f"{path} holds NUL characters, so it is UTF-16, binary or damaged. {_SAVE_AS}"
        )
    if not text.strip():
        raise FeatherbenchError(f"{path} is empty. It needs a header and at least one row.")
    return [line.rstrip(" ") + "\n" for line in text.split("\n")]


def _find_header(
    path: Path, lines: list[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Return the header's last line, the delimiter and the header's cells."""
    wanted = set(map(column_key, required))
    candidates = []
    for index in range(min(len(lines), _HEADER_WITHIN_LINES)):
        for delimiter in _DELIMITERS:
            # Each line gets a fresh reader, so that a stray quote in a title hides nothing.
            window = lines[index : index + _HEADER_WITHIN_LINES]
            reader = csv.reader(window, delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error):
                cells = [cell.strip() for cell in next(reader)]
                names = [cell for cell in cells if cell]
                if names:
                    rank = len(wanted.intersection(map(column_key, names))), len(names)
                    candidates.append((rank, index + reader.line_num, delimiter, cells))
        if candidates and max(candidates)[0][0] == len(wanted):
            break
    if not candidates:
        raise FeatherbenchError(
            f"{path} has no header in its first {_HEADER_WITHIN_LINES} lines. "
            f"It needs the columns {some(required)}."
        )
    (matched, _), end, delimiter, header = max(candidates, key=lambda candidate: candidate[0])
    if matched < len(wanted):
        missing = [name for name in required if column_key(name) not in map(column_key, header)]
        raise FeatherbenchError(
            f"{path} has no column {some(missing)}.{suggest(missing[0], header)} Line {end} "
            f"comes nearest to a header, with {some((cell[:40] for cell in header if cell), 20)}. "
            f"The table needs the columns {some(required)}, with commas, semicolons or tabs "
            "between them."
        )
    return end, delimiter, header


def _records(
    path: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    # Without strict, a quote that is never closed would swallow the rows after it.
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise FeatherbenchError(
            f"{path}, line {line}: a quoted cell does not end where it should ({error}). "
            'Close the quote, and write a quote inside a cell twice ("").'
        ) from None


def _is_summary(row: list[str]) -> bool:
    title, *rest = filter(None, row)
    return _SUMMARY.fullmatch(title) is not None and all(map(parse_number, rest))
