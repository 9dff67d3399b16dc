"""Step 2: a candidate's real costs, in the files that would ship. No weights are needed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from featherbench.core.config import ProfileConfig
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.resources import EAGER, INT8, fp32_form
from featherbench.core.shape import InputShape
from featherbench.core.versions import source_marks
from featherbench.export.timing import latency_rows, static_rows
from featherbench.inference.runtimes import versions_of
from featherbench.models.user import module_sha256
from featherbench.profiling.machine import describe_machine
from featherbench.profiling.records import Measurement, costs_in
from featherbench.profiling.stage import Subject, WorkerRequest
from featherbench.runs.search import Tried
from featherbench.search.budget import HEADROOM, Budget, threads_in
from featherbench.search.space import SearchEntry, architecture_in
from featherbench.search.state import place_of, remembered

# A candidate's costs on targets, by its name and then its runtime.
OnTargets = Mapping[str, Mapping[str, dict[str, float]]]

_MOST_INT8_GAIN = 5
# Shorter rounds catch a shared machine in one quick or slow moment.
_ROUND_MS = 300


class _Timed(Record):
    costs: dict[str, float] = {}  # noqa: RUF012
    failure: str | None = None


@dataclass(frozen=True)
class Timer:
    layout: Layout
    budget: Budget
    classes: int
    on_targets: OnTargets = field(default_factory=dict)

    def judge(self, entry: SearchEntry, shape: InputShape, *, in_full: bool = False) -> Tried:
        """Try the runtimes until one fits with room to spare.

        int8 is left out where it cannot close the gap, unless a miss must be known ``in_full``.
        """
        budget, tried, failure = self.budget, entry.blank(shape), None
        on_target = self.on_targets.get(tried.name)
        if not budget.limits:
            return tried
        with TemporaryDirectory() as scratch:
            export = _Exporter(Path(scratch))
            for runtime in budget.runtimes:
                fp32 = tried.timings.get(fp32_form(runtime), {})
                hopeless = budget.load(fp32) > _MOST_INT8_GAIN and not in_full
                if hopeless or runtime not in (on_target or [runtime]):
                    continue
                costs = dict(on_target[runtime]) if on_target else {}
                if budget.local and budget.load(costs) <= 1:
                    timed = self._timed(entry, shape, runtime, export)
                    if missing := [name for name in budget.local if name not in timed.costs]:
                        failure = timed.failure or f"{missing[0]} could not be measured."
                        continue
                    costs |= {name: timed.costs[name] for name in budget.local}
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

    def _timed(
        self, entry: SearchEntry, shape: InputShape, runtime: str, export: "_Exporter"
    ) -> _Timed:
        network, machine = entry.variant.model, describe_machine()
        threads = sorted({threads_in(name) or 1 for name in self.budget.local})
        passes = round(_ROUND_MS / self.budget.milliseconds(entry.counts, shape))
        config = ProfileConfig(
            threads=threads, warmup=5, passes=min(max(passes, 5), 100), gpu_passes=50
        )
        # Checkpoints of one architecture cost the same.
        built = [network.partition("/")[0], architecture_in(network), module_sha256(network)]
        key = [*built, shape.size, self.classes]
        versions = versions_of("onnx" if runtime == EAGER else runtime)
        tools = [runtime, threads, machine.text, source_marks()["export"], versions]
        blank = Measurement(
            model=network,
            image_size=shape.size,
            classes=self.classes,
            machine=machine.name,
            runtime=runtime,
            resource="file_mib",
            value=None,
        )

        def measure() -> _Timed:
            how = _eager if runtime == EAGER else export
            try:
                found = costs_in(how(blank, shape, config))
            except FeatherbenchError as error:
                return _Timed(failure=str(error))
            return _Timed(costs={name: cost for name, cost in found.items() if cost is not None})

        def holds(earlier: _Timed) -> bool:
            """A miss may have been a busy moment, so it is measured again."""
            return bool(earlier.costs) and self.budget.load(earlier.costs, HEADROOM) <= 1

        return remembered(_Timed, place_of(self.layout, "timings", [key, tools]), measure, holds)


@dataclass(frozen=True)
class _Exporter:
    """One candidate's files in any runtimes. Its int8 files are made from its FP32 ones."""

    scratch: Path
    counts: dict[Path, list[dict[str, Any]]] = field(default_factory=dict)

    def __call__(
        self, row: Measurement, shape: InputShape, config: ProfileConfig
    ) -> list[Measurement]:
        from featherbench.export.convert import quantize_untrained, write_untrained

        assert row.classes
        fp32, folder = self.scratch / fp32_form(row.runtime), self.scratch / row.runtime
        if fp32 not in self.counts:
            written = write_untrained(row.model, row.classes, shape, fp32.name, fp32)
            self.counts[fp32] = written.counts
        if row.runtime.endswith(INT8):
            quantize_untrained(shape, row.runtime, fp32, folder)
        latencies = latency_rows({folder: row}, config, describe_machine())[folder]
        return static_rows(row, folder, self.counts[fp32]) + latencies


def _eager(row: Measurement, shape: InputShape, config: ProfileConfig) -> list[Measurement]:
    import torch

    from featherbench.profiling.worker import run_request

    assert row.classes
    models, before = {row.model: Subject(row.model, shape)}, torch.get_num_threads()
    base = WorkerRequest(models=models, classes=row.classes, machine=row.machine, config=config)
    asked: list[dict[str, Any]] = [{"threads": n} for n in config.threads]
    asked.append({"static": True, "devices": True})
    try:
        return [each for part in asked for each in run_request(base.model_copy(update=part))]
    finally:
        torch.set_num_threads(before)
