"""The process that builds the models and measures them, for one request."""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import torch
from torch import nn

from featherbench.core.errors import FeatherbenchError
from featherbench.models.build import build_model, check_forward
from featherbench.profiling.cuda import measure_cuda
from featherbench.profiling.memory import peak_cpu_mib
from featherbench.profiling.process import Outcome, Request, Subject
from featherbench.profiling.records import Measurement
from featherbench.profiling.resources import CUDA_MEMORY, cpu_latency
from featherbench.profiling.static import count_fields
from featherbench.profiling.timing import time_interleaved, with_timing

Models = Mapping[str, nn.Module]
Images = Mapping[str, torch.Tensor]


def run_request(request: Request) -> list[Measurement]:
    """Measure in this process, whose thread count and seed are changed."""
    torch.set_num_threads(request.threads or 1)
    torch.manual_seed(0)
    images = {name: torch.randn(1, *each.shape.chw) for name, each in request.models.items()}
    models = {name: _build(each, request.classes) for name, each in request.models.items()}
    rows: list[Measurement] = []
    # Timing comes first, before a counter or a profiler has left anything in the process.
    if request.threads is not None:
        rows += _cpu_rows(request, models, images, request.threads)
    if request.static:
        rows += _static_rows(request, models, images)
    if request.devices:
        rows += _cuda_rows(request, models, images)
        torch.set_num_threads(1)  # Workspaces grow with the threads.
        for name, model in models.items():
            rows.append(
                request.row(
                    name, "peak_cpu_mib", value=peak_cpu_mib(model, images[name]), threads=1
                )
            )
    return rows


def _build(subject: Subject, classes: int) -> nn.Module:
    model = build_model(subject.network, classes, subject.shape).eval()
    check_forward(model, subject.network, classes, subject.shape)
    return model


def _cpu_rows(
    request: Request, models: Models, images: Images, threads: int
) -> Iterator[Measurement]:
    calls = {name: partial(model, images[name]) for name, model in models.items()}
    with torch.inference_mode():
        times_ms = time_interleaved(calls, request.config, f"Timing {cpu_latency(threads)}")
    for name, rounds_ms in times_ms.items():
        yield with_timing(request.row(name, cpu_latency(threads), threads=threads), rounds_ms)


def _static_rows(request: Request, models: Models, images: Images) -> Iterator[Measurement]:
    for name, model in models.items():
        for fields in count_fields(model, name, images[name]):
            yield request.row(name, **fields)


def _cuda_rows(request: Request, models: Models, images: Images) -> Iterator[Measurement]:
    if not torch.cuda.is_available():
        for name in models:
            for column in ("gpu_ms", *CUDA_MEMORY):
                yield request.row(name, column, reason="torch finds no CUDA device")
        return
    try:
        measured = measure_cuda(models, images, request.config)
    except RuntimeError as error:
        raise FeatherbenchError(
            f"measuring on the GPU failed: {error}\nFree the GPU, or set CUDA_VISIBLE_DEVICES=-1 "
            "to profile without it."
        ) from None
    for name, rounds in measured.items():
        yield with_timing(request.row(name, "gpu_ms"), [each.times_ms for each in rounds])
        fullest = max((each.memory_mib for each in rounds), key=lambda mib: mib["peak_cuda_mib"])
        for column in CUDA_MEMORY:
            yield request.row(name, column, value=fullest[column])


def main() -> None:
    request_file, outcome_file = map(Path, sys.argv[1:])
    try:
        outcome = Outcome(measurements=run_request(Request.load(request_file)))
    except FeatherbenchError as error:
        outcome = Outcome(measurements=[], error=str(error))
    outcome.save(outcome_file)
