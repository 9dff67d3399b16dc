"""The ``--max`` flag of ``select`` and ``export``."""

import math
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
