"""The table of labels, which is all the state that labelling has.

Other programs may edit it at any time. So it is read again before each change, and a change to a
row holds only if that row is still as its maker saw it.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from filelock import FileLock

from featherbench.core.errors import FeatherbenchError, note, some, suggest
from featherbench.core.files import atomic_file, json_sha256, read_or_empty
from featherbench.data.columns import group_column
from featherbench.data.label_files import check_length
from featherbench.data.label_values import missing_labels, usual_spellings
from featherbench.data.listing import (
    AS_FOUND,
    UNLABELLED,
    as_typed,
    example_id,
    portable,
    splits_among,
)
from featherbench.data.store import SPLITS
from featherbench.tables.read import Table, column_key, is_missing, parse_table, read_lines
from featherbench.tables.write import csv_text, undefused
from featherbench.teacher.embeddings import outside_studies

COLUMNS = ("path", "label", "split")
GROUP = "group"
HELD_OUT = ("val", "test")
SKIPPED = UNLABELLED


@dataclass(frozen=True)
class Row:
    """A photo's row. ``others`` holds the cells of columns that the user added."""

    label: str = ""
    split: str = ""
    others: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_waiting(self) -> bool:
        return not self.label and self.split != SKIPPED

    @property
    def is_labelled(self) -> bool:
        return bool(self.label) and self.split != SKIPPED

    @property
    def trains(self) -> bool:
        return self.is_labelled and self.split not in HELD_OUT


Rows = dict[str, Row]


def has_splits(rows: Rows) -> bool:
    return any(row.split in SPLITS for row in rows.values())


class LabelTable:
    """A CSV of ``path,label,split``, whose paths start from its folder."""

    def __init__(self, file: Path) -> None:
        if file.suffix.lower() != ".csv" or file.is_dir():
            raise FeatherbenchError(f"--out: {file} is to be a CSV file, such as labels.csv.")
        self.file, self.folder = file, file.absolute().parent
        self._grouped_by = GROUP
        self.notes: list[str] = []
        self._log = outside_studies().scratch / "label" / json_sha256(str(file.resolve()))[:16]
        self._rows: Rows = {}
        self._content: bytes = b""
        self._is_plain = True

    @property
    def groups(self) -> list[list[str]]:
        """The sets of paths that a column such as ``group`` ties together."""
        sets: dict[str, list[str]] = {}
        for path, row in self._rows.items():
            sets.setdefault(row.others.get(self._grouped_by, ""), []).append(path)
        return [each for group, each in sets.items() if not is_missing(group)]

    def read(self) -> Rows:
        """Return the rows that the file has now. Do not change them."""
        content = self.file.read_bytes() if self.file.exists() else b""
        if content != self._content:
            rows = self._parse(content)
            gone = Row()
            lost = [
                p for p, row in self._rows.items() if row.label and rows.get(p, gone).is_waiting
            ]
            if lost and self._content:
                # A spreadsheet that was open all along saves the table as it was back then.
                self.tell(
                    f"{self.file.name} was changed elsewhere, and no longer has {len(lost):,} of "
                    f"its labels, such as {some(lost[:1])}. If that was not meant, they are in "
                    f"{self._back_up(self._content).name}."
                )
            self._rows, self._content = rows, content
        return self._rows

    @contextmanager
    def editing(self) -> Iterator[Rows]:
        """Yield the rows to change. They are on disk when the block has ended."""
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._log.with_suffix(".lock")):
            rows = dict(before := self.read())
            yield rows
            if rows != before or not self._content:
                self._write(rows)
            if added := rows.keys() - before.keys():
                with suppress(OSError), self._log.open("a", encoding="utf-8") as log:
                    log.write("\n".join(added) + "\n\n")

    def arrivals(self) -> dict[str, int]:
        """Number the steps in which rows came, as far as this machine's cache knows them."""
        steps = enumerate(read_or_empty(self._log).split("\n\n"), 1)
        return {path: number for number, paths in steps for path in paths.split("\n")}

    @property
    def keys_file(self) -> Path:
        """Where the page's key for each class is cached, so that habits hold after a restart."""
        return self._log.with_suffix(".keys.json")

    def start_from(self, rows: Rows) -> None:
        """Take rows that were read in another way from the file, and keep it as it was too."""
        self._content, self._is_plain = self.file.read_bytes(), False
        self._write(rows)

    def _write(self, rows: Rows) -> None:
        others = list(dict.fromkeys(title for row in rows.values() for title in row.others))
        cells = (
            [path, row.label, row.split, *(row.others.get(title, "") for title in others)]
            for path, row in sorted(rows.items())
        )
        content, real = csv_text([*COLUMNS, *others], cells).encode(), self.file.resolve()
        try:
            if self._content and not self._is_plain:
                kept = self._back_up(self._content)
                self.tell(f"{self.file.name} is rewritten. {kept.name} has it whole, as it was.")
            with atomic_file(real) as partial, partial.open("wb") as opened:
                opened.write(content)
                opened.flush()
                os.fsync(opened.fileno())
                if real.exists():
                    shutil.copymode(real, partial)
        except OSError as error:
            raise FeatherbenchError(
                f"{self.file} cannot be written: {error.strerror}. If a spreadsheet has it open, "
                "close it there."
            ) from None
        self._rows, self._content, self._is_plain = rows, content, True

    def _parse(self, content: bytes) -> Rows:
        self._is_plain = True
        if content.strip() in (b"", ",".join(COLUMNS).encode()):
            return {}
        check_length(self.file)
        table = parse_table(self.file, lines := read_lines(self.file), COLUMNS[:2])
        # Writing it again would drop a title, or a row of totals.
        self._is_plain = sum(bool(line.strip(',;\t"\n')) for line in lines) == len(table) + 1
        rows: Rows = {}
        paths = [
            cell and example_id(as_typed(self.folder, undefused(cell)), self.folder)
            for cell in table.column("path")
        ]
        for line, path, row in zip(table.lines, paths, _rows_of(table), strict=True):
            where, known = f"{self.file.name}, line {line}", rows.get(path, row)
            if not path:
                raise FeatherbenchError(f"{where}: the path is empty. Fill it in, or delete it.")
            if path.startswith("<<<<<<<"):
                raise FeatherbenchError(
                    f"{where}: this is a merge conflict. Delete git's marks, and keep the rows of "
                    "both sides."
                )
            if row.label and known.label and (row.label, row.split) != (known.label, known.split):
                raise FeatherbenchError(
                    f'{where}: "{path}" is in an earlier row too, with another label or split. '
                    "Keep one of the two."
                )
            rows[path] = known if known.label else row
        own = [table.header[table.position(name)] for name in COLUMNS if table.has(name)]
        self._grouped_by = group_column(table, own, table.column("label"), AS_FOUND) or GROUP
        return rows

    def _back_up(self, content: bytes) -> Path:
        names = (f"{self.file.name}.{number}.bak" for number in count(1))
        kept = next(file for file in map(self.file.with_name, names) if not file.exists())
        kept.write_bytes(content)
        return kept

    def tell(self, text: str) -> None:
        self.notes.append(text)
        note(text)


def _rows_of(table: Table) -> Iterator[Row]:
    given = table.column("split") if table.has("split") else [""] * len(table)
    labels = [portable(undefused(cell)) for cell in table.column("label")]
    splits, usual = splits_among(set(given)), usual_spellings(labels)
    missing = missing_labels(set(labels) - {""}) if len(set(labels) - {""}) > 2 else {}
    others = [(at, t) for at, t in enumerate(table.header) if column_key(t) not in COLUMNS]
    for _, title in others:
        table.position(title)  # Refuses a name that two columns share.
    for line, cells, label, split in zip(table.lines, table.rows, labels, given, strict=True):
        if split not in splits and not is_missing(split):
            raise FeatherbenchError(
                f'{table.path.name}, line {line}: no split "{split}".{suggest(split, SPLITS)} Use '
                f"train, val or test, or {SKIPPED} to set a photo aside."
            )
        own = {title: undefused(cells[at]) for at, title in others}
        if missing.get(label):
            yield Row("", SKIPPED, own)
        else:
            yield Row(usual.get(label, label), splits.get(split, ""), own)
