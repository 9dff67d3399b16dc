"""Profiles as they are stored: one long table of measurements, and the machine behind them."""

from collections.abc import Iterable
from typing import ClassVar

from pydantic import BaseModel, NonNegativeFloat

from featherbench.core.records import Record
from featherbench.core.runtimes import EAGER
from featherbench.core.shape import ImageSize
from featherbench.profiling.config import ProfileConfig
from featherbench.profiling.resources import p95_column, resource

EXTERNAL = "external"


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
    """At most one measurement for each model, runtime and resource.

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
    """One model's ``{column: value}``, with each latency's p95 beside it."""
    columns: dict[str, float | None] = {}
    for row in rows:
        whole = row.resource == "params" and row.value
        columns[row.resource] = int(whole) if whole else row.value
        if resource(row.resource).kind == "latency":
            columns[p95_column(row.resource)] = row.p95
    return columns


def wide(profile: Profile) -> dict[str, dict[str, float | None]]:
    """One runtime's costs, by model."""
    rows = profile.measurements
    models = dict.fromkeys(row.model for row in rows)
    return {model: costs_in(row for row in rows if row.model == model) for model in models}
