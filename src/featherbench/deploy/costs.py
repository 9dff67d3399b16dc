"""The size and latency of ONNX files, by the protocol that times eager PyTorch."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from featherbench.deploy.session import Session
from featherbench.profiling.config import ProfileConfig
from featherbench.profiling.machine import too_many_threads
from featherbench.profiling.records import Machine, Measurement
from featherbench.profiling.resources import cpu_latency
from featherbench.profiling.timing import time_interleaved, with_timing


def blank_row(model: str, classes: int, runtime: str, machine: Machine) -> Measurement:
    """Names one file's rows for `measure_files` and `unmeasured`."""
    return Measurement(
        model=model,
        classes=classes,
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
    files: Mapping[Path, Measurement], image_size: int, config: ProfileConfig, machine: Machine
) -> list[Measurement]:
    """Each file's size, and its latency at batch 1 for each thread count, rounds interleaved."""
    measured = [
        row.model_copy(update={"value": path.stat().st_size / 2**20}) for path, row in files.items()
    ]
    image = np.random.default_rng(0).standard_normal((1, 3, image_size, image_size), np.float32)
    for threads in config.threads:
        rows = {str(path): _latency_row(row, threads) for path, row in files.items()}
        if reason := too_many_threads(threads, machine):
            measured += [row.model_copy(update={"reason": reason}) for row in rows.values()]
            continue
        # Each session has a thread pool of its own, so a thread count needs no fresh process.
        times_ms = time_interleaved(
            {str(path): partial(Session(path, threads), image) for path in files}, config
        )
        measured += [with_timing(row, times_ms[name]) for name, row in rows.items()]
    return measured


def _latency_row(row: Measurement, threads: int) -> Measurement:
    return row.model_copy(update={"resource": cpu_latency(threads), "threads": threads})
