"""Tables as CSV, Markdown and LaTeX text, in which no cell can act as a formula or as markup."""

import re
from collections.abc import Iterable, Sequence

from featherbench.core.files import csv_lines

NOT_MEASURED = "not measured"

Rows = Iterable[Sequence[object]]

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as arguments of the \\ or rule before them.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        # pdfLaTeX has no text form of these.
        "−": "$-$",
        "±": r"$\pm$",
        "×": r"$\times$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "ρ": r"$\rho$",
        "Δ": r"$\Delta$",
        "✓": r"$\surd$",
    }
)


def csv_text(header: Sequence[str], rows: Rows) -> str:
    """Write CSV with LF. Text that a spreadsheet would run gets an apostrophe before it."""
    return "".join(csv_lines(map(_defuse, row) for row in _as_text(header, rows)))


def markdown_text(header: Sequence[str], rows: Rows) -> str:
    """Write a pipe table, with columns of numbers aligned to the right."""
    cells = _as_text(header, rows)
    head, *body = (
        [_MARKDOWN.sub(r"\\\g<0>", _one_line(cell)).translate(_HTML) for cell in row]
        for row in cells
    )
    rule = ["---:" if numeric else "---" for numeric in _numeric_columns(cells)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))


def latex_text(header: Sequence[str], rows: Rows) -> str:
    """Write a ``tabular`` environment that needs no package."""
    cells = _as_text(header, rows)
    head, *body = (
        " & ".join(_one_line(cell).translate(_LATEX) for cell in row) + r" \\" for row in cells
    )
    columns = "".join("r" if numeric else "l" for numeric in _numeric_columns(cells))
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _as_text(header: Sequence[str], rows: Rows) -> list[list[str]]:
    """Return the header and the rows as text.

    ``None`` and NaN are values that were not measured.
    """
    return [
        [
            NOT_MEASURED if cell is None or cell != cell else str(cell)
            for _, cell in zip(header, row, strict=True)
        ]
        for row in (header, *rows)
    ]


def _defuse(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def undefused(cell: str) -> str:
    """Remove the apostrophe that ``csv_text`` put before a cell."""
    return cell[1:] if cell[:1] == "'" and _defuse(cell[1:]) == cell else cell


def _one_line(cell: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", cell).split())


def _numeric_columns(cells: list[list[str]]) -> list[bool]:
    return [
        all(_NUMBER.match(cell.lstrip("−<")) or cell in ("", NOT_MEASURED) for cell in column[1:])
        for column in zip(*cells, strict=True)
    ]
