"""A candidate's real costs, in the files that would ship. No weights are needed."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from featherbench.core.config import ProfileConfig
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.resources import CUDA_MEMORY, EAGER, W8, fp32_form
from featherbench.core.shape import InputShape
from featherbench.core.terminal import spending
from featherbench.export.cache import cache_folder, tools_of
from featherbench.export.timing import time_exports
from featherbench.export.untrained import export_untrained
from featherbench.profiling.machine import describe_machine
from featherbench.profiling.records import Measurement, Profile, costs_in
from featherbench.profiling.request import Subject, WorkerRequest
from featherbench.runs.search import Tried
from featherbench.search.budget import HEADROOM, Budget, threads_in
from featherbench.search.space import SearchEntry
from featherbench.search.state import fault_of

# A candidate's costs on targets, by its name and then its runtime.
OnTargets = Mapping[str, Mapping[str, dict[str, float]]]

_MOST_INT8_GAIN = 5
# Shorter rounds catch a shared machine in one quick or slow moment.
_ROUND_MS = 300
# Few steps, so that a candidate keeps its protocol, and with it its timing, from search to search.
_PASSES = (5, 15, 40, 100)


@dataclass(frozen=True)
class Timer:
    """A timer that measures candidates against a budget, with heads for ``classes``."""

    layout: Layout
    budget: Budget
    classes: int
    on_targets: OnTargets = field(default_factory=dict)

    @spending("timing")
    def judge(self, entry: SearchEntry, shape: InputShape, *, in_full: bool = False) -> Tried:
        """Try the runtimes until one fits with room to spare.

        int8 is left out where it cannot close the gap, unless a miss must be known ``in_full``.
        Small weights alone are tried only against a limit on the size.
        """
        budget, tried, failure = self.budget, entry.blank(shape), None
        on_target = self.on_targets.get(tried.name)
        if not budget.limits:
            return tried
        for runtime in budget.runtimes:
            fp32 = tried.timings.get(fp32_form(runtime), {})
            hopeless = budget.load(fp32) > _MOST_INT8_GAIN and not in_full
            needless = runtime.endswith(W8) and fp32 and "file_mib" not in budget.limits.over(fp32)
            if hopeless or needless or runtime not in (on_target or [runtime]):
                continue
            costs = dict(on_target[runtime]) if on_target else {}
            if budget.local and budget.load(costs) <= 1:
                try:
                    costs |= self._measure(entry, shape, runtime)
                except FeatherbenchError as error:
                    failure = fault_of(error)
                    continue
            tried.timings[runtime] = costs
            if budget.load(costs, HEADROOM) <= 1:
                break
        if not tried.timings:
            return tried.model_copy(update={"fits": False, "out": failure})
        tried.runtime = min(tried.timings, key=lambda r: budget.load(tried.timings[r], HEADROOM))
        tried.fits = budget.load(tried.costs) <= 1
        if not tried.fits:
            tried.out = budget.excess(tried.costs, tried.runtime)
        return tried

    def _measure(self, entry: SearchEntry, shape: InputShape, runtime: str) -> dict[str, float]:
        """Return every cost that is limited on this machine."""
        wanted = _ROUND_MS / self.budget.milliseconds(entry.counts, shape)
        protocol = ProfileConfig(
            threads=sorted(set(filter(None, map(threads_in, self.budget.local)))) or [1],
            warmup=5,
            passes=next((each for each in _PASSES if each >= wanted), _PASSES[-1]),
            gpu_passes=50,
        )
        subject = Subject(entry.variant.network, shape)
        if runtime == EAGER:
            costs = _costs(self._eager(subject, protocol))
        else:
            costs = _costs(self._exported(subject, runtime, protocol))
        if missing := [name for name in self.budget.local if name not in costs]:
            raise FeatherbenchError(f"{missing[0]} could not be measured.")
        return {name: costs[name] for name in self.budget.local}

    @property
    def _limits_latency(self) -> bool:
        return any(map(threads_in, self.budget.local))

    def _has_room(self, rows: list[Measurement]) -> bool:
        """Say whether an earlier timing stands. A miss may have been a busy moment."""
        return self.budget.load(_costs(rows), HEADROOM) <= 1

    def _exported(
        self, subject: Subject, runtime: str, protocol: ProfileConfig
    ) -> list[Measurement]:
        name = subject.network
        export = export_untrained(self.layout, name, self.classes, subject.shape, runtime)
        rows = export.rows(name, describe_machine())
        if not self._limits_latency:
            return rows
        timing = time_exports(
            self.layout,
            {export.workload: export.folder},
            protocol,
            reuse=lambda earlier: self._has_room(earlier.rows(name, export.workload)),
        )
        return rows + timing.rows(name, export.workload)

    def _eager(self, subject: Subject, protocol: ProfileConfig) -> list[Measurement]:
        """Measure in this process, since a fresh one would import torch for each candidate."""
        from featherbench.profiling.worker import run_request

        gpu = any(name.startswith("gpu_") or name in CUDA_MEMORY for name in self.budget.local)
        asked: list[dict[str, object]] = []
        if self._limits_latency:
            asked += [{"threads": threads} for threads in protocol.threads]
        asked.append({"static": True, "memory": True, "gpu": gpu})
        key = [subject.key, self.classes, asked, protocol.model_dump(), tools_of(EAGER)]
        file = cache_folder(self.layout, "timings", key) / "profile.json"
        with suppress(FeatherbenchError):
            if self._has_room(earlier := Profile.load(file).measurements):
                return earlier
        machine, models = describe_machine(), {subject.network: subject}
        base = WorkerRequest(
            models=models, classes=self.classes, machine=machine.name, protocol=protocol
        )
        rows = [row for part in asked for row in run_request(base.model_copy(update=part))]
        Profile(image_size=subject.shape.size, machine=machine, measurements=rows).save(file)
        return rows


def _costs(rows: list[Measurement]) -> dict[str, float]:
    return {name: cost for name, cost in costs_in(rows).items() if cost is not None}
