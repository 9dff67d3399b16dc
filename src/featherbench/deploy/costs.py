"""The size and latency of ONNX files, by the protocol that times eager PyTorch."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from featherbench.deploy.session import Session
from featherbench.profiling.config import ProfileConfig
from featherbench.profiling.machine import too_many_threads
from featherbench.profiling.records import Machine, Measurement
from featherbench.profiling.resources import cpu_latency
from featherbench.profiling.timing import time_interleaved, with_timing
from featherbench.runs.records import Run


def blank_row(run: Run, runtime: str, machine: Machine) -> Measurement:
    """Names one file's rows for `measure_files` and `unmeasured`."""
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


def measure_files(
    files: Mapping[Path, Measurement], config: ProfileConfig, machine: Machine
) -> list[Measurement]:
    """Each file's size, and its latency at batch 1 for each thread count, rounds interleaved."""
    measured = [
        row.model_copy(update={"value": path.stat().st_size / 2**20}) for path, row in files.items()
    ]
    for threads in config.threads:
        rows = {str(path): _latency_row(row, threads) for path, row in files.items()}
        if reason := too_many_threads(threads, machine):
            measured += [row.model_copy(update={"reason": reason}) for row in rows.values()]
            continue
        # Each session has a thread pool of its own, so a thread count needs no fresh process.
        times_ms = time_interleaved({str(path): _one_pass(path, threads) for path in files}, config)
        measured += [with_timing(row, times_ms[name]) for name, row in rows.items()]
    return measured


def _one_pass(path: Path, threads: int) -> Callable[[], object]:
    session = Session(path, threads)
    image = np.random.default_rng(0).standard_normal((1, *session.image_shape), np.float32)
    return partial(session, image)


def _latency_row(row: Measurement, threads: int) -> Measurement:
    return row.model_copy(update={"resource": cpu_latency(threads), "threads": threads})
