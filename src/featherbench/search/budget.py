"""The limits of a search, and what a model would cost under them before it is built."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Self

from featherbench.core.errors import FeatherbenchError
from featherbench.core.resources import (
    CUDA_MEMORY,
    EAGER,
    INT8,
    RUNTIME_LABELS,
    TARGETS_ONLY,
    Limits,
    fp32_form,
    is_eager_only,
    is_quantized,
    resource,
)
from featherbench.core.shape import InputShape
from featherbench.core.system import usable_cores
from featherbench.export.timing import peak_gmacs_per_ms
from featherbench.inference.runtimes import check_installed
from featherbench.models.checkpoints import Counts
from featherbench.profiling.machine import describe_machine, too_many_threads
from featherbench.runs.search import Tried

# The study times a finalist again, and a shared machine's speed wanders.
HEADROOM = 0.9
# Counts are interpolated between sizes, and include any head that only training uses.
_SLACK = 0.8
# The peak is ONNX Runtime's. Another runtime may have Winograd's method, or matrix units.
_OTHER_RUNTIMES = 4
# What else takes time, in multiplications at the peak rate.
_AN_ACTIVATION, _A_LAYER, _A_PARAMETER = 15, 200_000, 4


@cache
def threads_in(name: str) -> int | None:
    """Return a resource's thread count, such as 2 for ``cpu_2t_ms`` or its p95.

    Any other resource, or one on a target, has none.
    """
    found = re.match(r"cpu_(\d+)t_(p95_)?ms$", name)
    return int(found[1]) if found else None


@dataclass(frozen=True)
class Budget:
    """A search's limits, and the runtimes in which they may be met.

    ``runtimes`` has FP32 first and int8 last. ``peaks`` are GMACs a millisecond in those two.
    """

    limits: Limits
    runtimes: list[str]
    peaks: tuple[float, float]

    @staticmethod
    def check(limits: Mapping[str, float]) -> None:
        """Refuse a limit that no study on this machine could judge."""
        for name in limits:
            if problem := _unmeasurable(name):
                raise FeatherbenchError(f"--max {name}: {problem}")

    @classmethod
    def of(cls, limits: Mapping[str, float], listed: list[str]) -> Self:
        """Build a budget from limits. ``listed`` are the study's runtimes."""
        cls.check(limits)
        runtimes = sorted((r for r in listed if r != EAGER), key=_coarseness)
        for runtime in runtimes:
            check_installed(runtime)
        if not runtimes or any(map(is_eager_only, limits)):
            runtimes = [EAGER]
            if files := [name for name in limits if name == "file_mib" or resource(name).target]:
                raise FeatherbenchError(
                    f"--max {files[0]} is judged on exported files. List onnx under runtimes in "
                    "params.yaml, and give no limit that only eager PyTorch has."
                )
        return cls(Limits(limits), runtimes, (peak_gmacs_per_ms(False), peak_gmacs_per_ms(True)))

    @property
    def local(self) -> list[str]:
        return [name for name in self.limits if not resource(name).target]

    @property
    def axis(self) -> str:
        """The cost to draw candidates by: a limited latency, if there is one."""
        return min(self.limits or ["gmacs"], key=lambda name: resource(name).kind != "latency")

    def load(self, costs: Mapping[str, float], headroom: float = 1) -> float:
        """Return the largest share of its limit that any of these costs takes."""
        shares = (
            cost / (self.limits[name] * (headroom if threads_in(name) else 1))
            for name, cost in costs.items()
            if name in self.limits
        )
        return max(shares, default=0)

    def is_tight(self, tried: Tried) -> bool:
        return self.load(tried.costs, HEADROOM) > 1

    def too_near(self, tried: Tried) -> str:
        latencies = {name: cost for name, cost in tried.costs.items() if threads_in(name)}
        return f"Another timing could put it over: {self.excess(latencies, tried.runtime)}"

    def excess(self, costs: Mapping[str, float], runtime: str | None, verb: str = "is") -> str:
        name = max(costs, key=lambda name: self.load({name: costs[name]}))
        cost = f"{costs[name]:,.0f}" if costs[name] >= 1000 else f"{costs[name]:.3g}"
        return (
            f"{name} {verb} {cost} in {RUNTIME_LABELS[runtime or EAGER]}, and the limit is "
            f"{self.limits[name]:,.10g}."
        )

    def estimates(self, counts: Counts, shape: InputShape, runtime: str) -> dict[str, float]:
        """Estimate the costs, for the limits that counts say anything about."""
        milliseconds = self.milliseconds(counts, shape, runtime)
        return self._costs(counts, shape, runtime, milliseconds)

    def least(self, counts: Counts, shape: InputShape, runtime: str) -> dict[str, float]:
        """Return lower bounds on a network's costs.

        No network multiplies faster than large dense layers do.
        """
        peak = self.peaks[runtime.endswith(INT8)]
        peak *= 1 if fp32_form(runtime) == "onnx" else _OTHER_RUNTIMES
        milliseconds = counts.gmacs_at(shape.height * shape.width) / peak
        costs = self._costs(counts, shape, runtime, milliseconds)
        return {name: _SLACK * cost for name, cost in costs.items()}

    def obstacle(self, counts: Counts, shape: InputShape) -> str | None:
        """Say why a candidate cannot fit in any runtime, if that is so."""
        least = {runtime: self.least(counts, shape, runtime) for runtime in self.runtimes}
        best = min(least, key=lambda runtime: self.load(least[runtime]))
        return self.excess(least[best], best, "is at least") if self.load(least[best]) > 1 else None

    def milliseconds(self, counts: Counts, shape: InputShape, runtime: str = "onnx") -> float:
        """Estimate one thread's latency. The guess only decides what is timed first."""
        pixels = shape.height * shape.width
        activations = counts.activations * pixels / counts.side**2
        rest = _AN_ACTIVATION * activations + _A_LAYER * counts.layers
        dense = counts.gmacs_at(pixels) + _A_PARAMETER * counts.params / 1e9
        return dense / self.peaks[runtime.endswith(INT8)] + rest / 1e9 / self.peaks[0]

    def _costs(
        self, counts: Counts, shape: InputShape, runtime: str, milliseconds: float
    ) -> dict[str, float]:
        mib = counts.params / 2**20
        known = {
            "params": counts.params,
            "fp32_mib": 4 * mib,
            "file_mib": mib if is_quantized(runtime) else 4 * mib,
            "gmacs": counts.gmacs_at(shape.height * shape.width),
        }
        known |= {name: milliseconds / n for name in self.limits if (n := threads_in(name))}
        return {name: known[name] for name in self.limits if name in known}


def _coarseness(runtime: str) -> int:
    return is_quantized(runtime) + runtime.endswith(INT8)


def _unmeasurable(name: str) -> str | None:
    try:
        about = resource(name)
    except FeatherbenchError as error:
        return str(error)
    column = name.rpartition(".")[2].replace("_p95", "")
    if about.target:
        if about.kind == "static":
            return f"that is the same on every machine. Give {column}."
        timed = threads_in(column) or column in ("preprocess_ms", "peak_process_mib")
        return None if timed else f"a kit does not measure that. Give {about.target}.cpu_1t_ms."
    if column in TARGETS_ONLY:
        return "that is measured only on a target. For this machine's latency, give cpu_1t_ms."
    if column in ("gpu_ms", *CUDA_MEMORY) and not describe_machine().gpu:
        return "this machine has no CUDA device to measure that on."
    reason = too_many_threads(threads_in(name) or 1, usable_cores())
    return reason and f"it cannot be measured here: {reason}."
