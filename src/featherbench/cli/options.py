"""The flags that several commands share, and how commands print."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from featherbench.core.errors import FeatherbenchError, printable
from featherbench.core.resources import Limits

if TYPE_CHECKING:
    from featherbench.core.requirements import RequireConfig


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]

_UNLIMITED_WIDTH = 10_000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Raise ``BrokenPipeError``. Rich's own handler exits with 1."""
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


Maxima = Annotated[
    list[str] | None,
    typer.Option(
        "--max",
        metavar="COL=VALUE",
        help="A limit such as cpu_1t_ms=20, or pi.cpu_1t_ms=20 on a target. May be repeated.",
    ),
]
TimeLimit = Annotated[
    str, typer.Option("--time", metavar="TIME", help="How long it may take, as 90s, 20m or 1h30m.")
]
Recalls = Annotated[
    list[str] | None,
    typer.Option(
        "--recall",
        metavar="CLASS=PERCENT",
        help="The share of a class's images that must be found, as glass=95. May be repeated.",
    ),
]
Precisions = Annotated[
    list[str] | None,
    typer.Option(
        "--precision",
        metavar="CLASS=PERCENT",
        help="How often an answer of this class must be right, as glass=90. May be repeated.",
    ),
]


def seconds_of(text: str) -> float:
    from pandas import Timedelta

    with suppress(ValueError, OverflowError):
        # With no unit, a number would be taken for nanoseconds.
        if (
            text.strip()[-1:].isalpha()
            and (seconds := Timedelta(text.lower()).total_seconds()) >= 1
        ):
            return float(seconds)
    raise FeatherbenchError(f'--time "{text}": give 1s or more, with its unit, as 90s or 1h30m.')


def limits_of(maxima: list[str] | None) -> Limits:
    return Limits.from_flags(maxima or [])


def require_of(recalls: list[str] | None, precisions: list[str] | None) -> "RequireConfig":
    """Return the requirements that the flags give.

    Merge them into the study's own ``require`` section.
    """
    from featherbench.core.requirements import RequireConfig

    return RequireConfig(
        recall=_percents("--recall", recalls), precision=_percents("--precision", precisions)
    )


def _percents(flag: str, given: list[str] | None) -> dict[str, float]:
    from featherbench.core.requirements import percent_of

    percents: dict[str, float] = {}
    for text in given or []:
        # A class's name may hold an equals sign, and a number cannot.
        name, _, number = (part.strip() for part in text.rpartition("="))
        if not name:
            raise FeatherbenchError(f'{flag} "{text}": give a class and a percent, as in glass=95.')
        try:
            percents[name] = max(percent_of(number), percents.get(name, 0))
        except ValueError as error:
            raise FeatherbenchError(f'{flag} "{text}": {error}') from None
    return percents
