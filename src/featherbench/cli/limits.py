"""The ``--max`` and ``--time`` flags."""

import math
from contextlib import suppress
from typing import Annotated

import typer

from featherbench.core.errors import FeatherbenchError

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


def limits_of(maxima: list[str] | None) -> dict[str, float]:
    limits: dict[str, float] = {}
    for text in maxima or []:
        name, _, number = (part.strip() for part in text.partition("="))
        try:
            limit = float(number)
        except ValueError:
            limit = math.nan
        if not 0 < limit < math.inf:
            raise FeatherbenchError(
                f'--max "{text}": give a resource and a plain number above zero, with no unit or '
                "comma, as in cpu_1t_ms=2.5 or params=5e6."
            )
        limits[name] = min(limit, limits.get(name, limit))
    return limits
