"""What commands print: a readable table, or JSON alone."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from featherbench.core.errors import printable

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]

_UNLIMITED_WIDTH = 10_000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich's own exits with 1."""
        raise BrokenPipeError


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print cells as plain text, never as markup, and never cut one short to fit the terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(Text(printable(name)))
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    _Console(width=_UNLIMITED_WIDTH).print(table)


def cost_text(value: float | None) -> str:
    if value is None:
        return "not measured"
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
