"""Learning curves, averaged over seeds."""

from dataclasses import dataclass

import numpy as np

from featherbench.analysis.results import Results
from featherbench.core.layout import Layout
from featherbench.core.study import RunKey
from featherbench.report.figures.labels import Floats
from featherbench.report.findings import Group
from featherbench.runs.records import load_run


@dataclass(frozen=True)
class Trace:
    """The validation score after each epoch, and the cumulative time."""

    minutes: Floats
    score: Floats

    @property
    def epoch(self) -> Floats:
        return np.arange(1.0, len(self.score) + 1)


@dataclass(frozen=True)
class Curve:
    """``mean`` and ``sd`` end where the first seed stopped, so that no seed drops out of them."""

    model: str
    group: Group
    seeds: list[Trace]

    def _shared(self, field: str) -> Floats:
        epochs = min(len(seed.score) for seed in self.seeds)
        return np.array([getattr(seed, field)[:epochs] for seed in self.seeds])

    @property
    def mean(self) -> Trace:
        return Trace(self._shared("minutes").mean(axis=0), self._shared("score").mean(axis=0))

    @property
    def sd(self) -> Floats:
        """Zero with one seed, which draws no band."""
        return self._shared("score").std(axis=0, ddof=int(len(self.seeds) > 1))


def load_curves(layout: Layout, results: Results) -> list[Curve]:
    traces: dict[tuple[str, Group], list[Trace]] = {}
    for row in results.runs:
        run = load_run(layout.run(RunKey(row.model, row.dataset, row.schedule, row.seed)))
        trace = Trace(
            np.array([epoch.seconds / 60 for epoch in run.history]),
            np.array([getattr(epoch.val, results.score) for epoch in run.history]),
        )
        traces.setdefault((row.model, Group(row.dataset, row.schedule)), []).append(trace)
    return [Curve(model, group, seeds) for (model, group), seeds in traces.items()]
