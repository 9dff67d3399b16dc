"""Profiles as they are stored: one long table of measurements, and the machine."""

from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic import BaseModel, NonNegativeFloat

from featherbench.core.config import ProfileConfig
from featherbench.core.records import Record
from featherbench.core.resources import EAGER, p95_column, resource
from featherbench.core.shape import ImageSize

EXTERNAL = "external"

# The fields of a ``Measurement`` that a count gives: its resource, its value and any caveat.
CountFields = dict[str, Any]


class Machine(Record):
    """What timings depend on. Only ``name`` is set for a table from another tool."""

    name: str
    cpu: str | None = None
    usable_cores: int | None = None
    memory_gib: int | None = None
    gpu: str | None = None
    system: str | None = None
    python: str | None = None
    torch: str | None = None


class Measurement(BaseModel, frozen=True, allow_inf_nan=False):
    """One cost of one model. Where ``value`` is ``None``, ``reason`` says why.

    A latency's ``value`` is the median of all its passes, ``rounds`` holds each round's median,
    and ``spread`` is their range as a share of ``value``. ``uncounted`` goes with ``gmacs``: the
    operators that the count leaves out, and how often each ran. ``machine`` is a ``Machine.name``.
    Another tool's latency has no classes, threads or rounds, and the runtime ``external`` unless
    its table names one of ours.
    """

    model: str
    image_size: ImageSize | None = None
    classes: int | None
    machine: str
    runtime: str = EAGER
    threads: int | None = None
    resource: str
    value: NonNegativeFloat | None
    p95: NonNegativeFloat | None = None
    rounds: list[NonNegativeFloat] = []
    spread: NonNegativeFloat | None = None
    noisy: bool = False
    reason: str | None = None
    uncounted: dict[str, int] = {}

    @property
    def scored_in(self) -> str:
        """The runtime whose accuracy goes with this cost. Another tool gives none of its own."""
        return EAGER if self.runtime == EXTERNAL else self.runtime


class Profile(Record):
    """The costs measured on one machine.

    It has at most one measurement for each model, runtime and resource.

    ``image_size`` is that of the measurements that state none of their own.
    """

    REMEDY: ClassVar[str] = (
        "`dvc repro` writes a study's profile, and `featherbench profile --out FILE` a target's."
    )

    image_size: ImageSize
    machine: Machine
    protocol: ProfileConfig | None = None
    measurements: list[Measurement]


def costs_in(rows: Iterable[Measurement]) -> dict[str, float | None]:
    """Return one model's ``{column: value}``, with each latency's p95 beside it."""
    columns: dict[str, float | None] = {}
    for row in rows:
        whole = row.resource == "params" and row.value
        columns[row.resource] = int(whole) if whole else row.value
        if resource(row.resource).kind == "latency":
            columns[p95_column(row.resource)] = row.p95
    return columns


def wide(profile: Profile) -> dict[str, dict[str, float | None]]:
    """Return one runtime's costs, by model."""
    rows = profile.measurements
    models = dict.fromkeys(row.model for row in rows)
    return {model: costs_in(row for row in rows if row.model == model) for model in models}


def caveats(profile: Profile) -> list[str]:
    """Return a line for each reason that a cost is missing, and one for each noisy timing."""
    missing: dict[str | None, dict[str, None]] = {}
    for row in profile.measurements:
        if row.value is None:
            missing.setdefault(row.reason, {})[row.resource] = None
    lines = [f"not measured: {', '.join(columns)}: {why}." for why, columns in missing.items()]
    return lines + [_noise(row) for row in profile.measurements if row.noisy]


def uncounted_operators(profile: Profile) -> list[str]:
    """Return one line for each model whose GMACs leave operators out."""
    return [
        f"{row.model}: there is no count for "
        + ", ".join(f"{name} ({calls})" for name, calls in row.uncounted.items())
        + ", so gmacs leaves them out."
        for row in profile.measurements
        if row.uncounted
    ]


def _noise(row: Measurement) -> str:
    rounds = ", ".join(f"{median:.3g}" for median in row.rounds)
    return (
        f"noisy: {row.resource} of {row.model}: round medians {rounds} ms, p95 {row.p95:.3g} ms. "
        "Measure again on an idle machine."
    )
