"""Timing of plain callables, for any runtime. Nothing here imports torch."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import perf_counter_ns
from typing import Any, TypeVar

import numpy as np

from featherbench.core.config import ProfileConfig
from featherbench.core.terminal import progress
from featherbench.profiling.records import Measurement

NOISY_SPREAD = 0.10
NOISY_TAIL = 1.5

Key = TypeVar("Key")


def time_interleaved(
    calls: Mapping[Key, Callable[[], object]], protocol: ProfileConfig, label: str = "Timing"
) -> dict[Key, list[list[float]]]:
    """Time each call, and return its milliseconds as ``[round][pass]``.

    Every call is warmed up first. Then each round visits them all, so that a machine that slows
    down or heats up affects them alike.
    """
    times_ms: dict[Key, list[list[float]]] = {name: [] for name in calls}
    with progress(
        label, len(calls) * (protocol.warmup + protocol.rounds * protocol.passes)
    ) as advance:
        for call in calls.values():
            for _ in range(protocol.warmup):
                call()
            advance(protocol.warmup)
        for _ in range(protocol.rounds):
            for name, call in calls.items():
                times_ms[name].append(time_passes(call, protocol.passes))
                advance(protocol.passes)
    return times_ms


def time_passes(call: Callable[[], object], passes: int) -> list[float]:
    with collector_paused():
        return [_time_ms(call) for _ in range(passes)]


def with_timing(row: Measurement, rounds_ms: Sequence[Sequence[float]]) -> Measurement:
    return row.model_copy(update=timing_fields(rounds_ms))


def timing_fields(rounds_ms: Sequence[Sequence[float]]) -> dict[str, Any]:
    """Work out a row's median, p95, rounds, spread and noisy flag, from ``[round][pass]`` times."""
    passes_ms = np.concatenate(rounds_ms)
    median, p95 = (float(x) for x in np.percentile(passes_ms, [50, 95]))
    medians = [float(np.median(times)) for times in rounds_ms]
    spread = (max(medians) - min(medians)) / median if len(medians) > 1 else None
    return {
        "value": round(median, 6),
        "p95": round(p95, 6),
        "rounds": [round(x, 6) for x in medians],
        "spread": None if spread is None else round(spread, 4),
        "noisy": (spread or 0) > NOISY_SPREAD or p95 > NOISY_TAIL * median,
        "reason": None,
    }


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keep Python's garbage collection, which is no cost of the model, out of a timed block."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _time_ms(call: Callable[[], object]) -> float:
    start = perf_counter_ns()
    call()
    return (perf_counter_ns() - start) / 1e6
