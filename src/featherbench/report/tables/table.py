"""A table of the report, and its three files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from featherbench.analysis.results import Summary
from featherbench.core.files import write_text
from featherbench.report.wording import NOT_MEASURED, amount, spread
from featherbench.tables.write import csv_text, latex_text, markdown_text


@dataclass(frozen=True)
class NumberCell:
    """A table cell that holds a number.

    ``text`` is for reading. CSV takes ``value``, and a column for each of ``extras``.
    """

    text: str
    value: float | str
    extras: Mapping[str, float | str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.text


Cell = str | int | NumberCell
Cells = dict[str, Cell]


@dataclass(frozen=True)
class ReportTable:
    """A table of the report.

    Rows map headings to cells. ``absent`` says why a table has no rows. The page gives the cells
    named in ``beneath`` a line under their row, and has no column for them.
    """

    name: str
    title: str
    caption: str
    rows: list[Cells]
    absent: str = "the study has no runs"
    beneath: Sequence[str] = ()

    @property
    def filled(self) -> list[str]:
        """The headings of the columns that hold something."""
        return [h for h in _headings(self.rows) if any(row.get(h, "") != "" for row in self.rows)]

    @property
    def numeric(self) -> set[str]:
        return {key for row in self.rows for key, cell in row.items() if not isinstance(cell, str)}

    def save(self, folder: Path) -> None:
        rows = self.rows or [{self.title: f"{NOT_MEASURED}: {self.absent}"}]
        write_text(folder / f"{self.name}.csv", csv_text(*_grid([_plain(row) for row in rows])))
        write_text(folder / f"{self.name}.md", markdown_text(*_grid(rows)))
        write_text(folder / f"{self.name}.tex", latex_text(*_grid(rows)))


def over_seeds(summary: Summary | None, digits: int = 2, missing: str = NOT_MEASURED) -> Cell:
    if summary is None:
        return missing
    extras = {} if summary.sd is None else {"sd": summary.sd}
    return NumberCell(spread(summary, digits), summary.mean, extras)


def measured(value: float | None) -> Cell:
    return NOT_MEASURED if value is None else NumberCell(amount(value), value)


def _headings(rows: Sequence[Mapping[str, object]]) -> list[str]:
    """Merge the rows' headings, keeping one that some rows lack behind its neighbour."""
    headings: list[str] = []
    for layout in dict.fromkeys(tuple(row) for row in rows):
        position = 0
        for heading in layout:
            if heading not in headings:
                headings.insert(position, heading)
            position = headings.index(heading) + 1
    return headings


def _grid(rows: Sequence[Mapping[str, object]]) -> tuple[list[str], list[list[object]]]:
    header = _headings(rows)
    return header, [[row.get(heading, "") for heading in header] for row in rows]


def _plain(row: Cells) -> dict[str, object]:
    cells: dict[str, object] = {}
    for heading, cell in row.items():
        if isinstance(cell, NumberCell):
            cells[heading] = cell.value
            cells |= {f"{heading} {name}": extra for name, extra in cell.extras.items()}
        else:
            cells[heading] = cell
    return {key: f"{c:.10g}" if isinstance(c, float) else c for key, c in cells.items()}
