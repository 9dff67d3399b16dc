"""The size and latency of exported files, by the protocol that times eager PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from featherbench.core.shape import InputShape
from featherbench.deploy.runtimes import session_of
from featherbench.deploy.session import one_pass
from featherbench.profiling.config import ProfileConfig
from featherbench.profiling.machine import too_many_threads
from featherbench.profiling.records import Machine, Measurement
from featherbench.profiling.resources import cpu_latency
from featherbench.profiling.timing import time_interleaved, with_timing
from featherbench.runs.records import Run


def blank_row(run: Run, runtime: str, machine: Machine) -> Measurement:
    """Names one export's rows for the other functions here."""
    return Measurement(
        model=run.model,
        image_size=run.image_size,
        classes=len(run.classes),
        machine=machine.name,
        runtime=runtime,
        resource="file_mib",
        value=None,
    )


def unmeasured(row: Measurement, reason: str, config: ProfileConfig) -> list[Measurement]:
    """The rows of a model that has no file."""
    rows = [row, *(_latency_row(row, threads) for threads in config.threads)]
    return [each.model_copy(update={"reason": reason}) for each in rows]


def static_rows(row: Measurement, folder: Path, counts: list[dict[str, Any]]) -> list[Measurement]:
    size = sum((folder / name).stat().st_size for name in session_of(row.runtime).FILES)
    return [Measurement(**dict(row) | fields) for fields in ({"value": size / 2**20}, *counts)]


def latency_rows(
    folders: Mapping[Path, Measurement], config: ProfileConfig, machine: Machine
) -> dict[Path, list[Measurement]]:
    """Each export's latency at batch 1 for each thread count, with their rounds interleaved."""
    measured: dict[Path, list[Measurement]] = {folder: [] for folder in folders}
    for threads in config.threads:
        reason = too_many_threads(threads, machine.usable_cores)
        # Each session has a thread pool of its own, so a thread count needs no fresh process.
        calls = {
            str(folder): one_pass(session_of(row.runtime)(folder, threads), _shape(row))
            for folder, row in ({} if reason else folders).items()
        }
        times_ms = time_interleaved(calls, config)
        for folder, row in folders.items():
            own = _latency_row(row, threads).model_copy(update={"reason": reason})
            measured[folder].append(own if reason else with_timing(own, times_ms[str(folder)]))
    return measured


def _shape(row: Measurement) -> InputShape:
    assert row.image_size
    return InputShape.of(row.image_size)


def _latency_row(row: Measurement, threads: int) -> Measurement:
    return row.model_copy(update={"resource": cpu_latency(threads), "threads": threads})
