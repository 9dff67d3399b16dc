"""Building models and measuring them in eager PyTorch, here or in a process of its own."""

import gc
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path

import torch
from torch import nn
from torch.autograd.profiler import profile

from featherbench.core.config import ProfileConfig
from featherbench.core.errors import FeatherbenchError
from featherbench.core.resources import CUDA_MEMORY, cpu_latency
from featherbench.models.build import build_model, check_forward
from featherbench.profiling.flops import count_fields
from featherbench.profiling.records import Measurement
from featherbench.profiling.request import Subject, WorkerRequest, WorkerResult
from featherbench.profiling.timing import collector_paused, time_interleaved, with_timing

Models = Mapping[str, nn.Module]
Images = Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class CudaRound:
    times_ms: list[float]
    memory_mib: dict[str, float]


def run_request(request: WorkerRequest) -> list[Measurement]:
    """Measure in this process. Its seed is changed, and its thread count is put back."""
    threads_before = torch.get_num_threads()
    try:
        return list(_rows(request))
    finally:
        torch.set_num_threads(threads_before)


def main() -> None:
    request_file, result_file = map(Path, sys.argv[1:])
    try:
        result = WorkerResult(measurements=run_request(WorkerRequest.load(request_file)))
    except FeatherbenchError as error:
        result = WorkerResult(measurements=[], error=str(error))
    result.save(result_file)


def peak_cpu_mib(model: nn.Module, image: torch.Tensor) -> float:
    """Measure the most tensor memory held in one pass: weights, input, activations and workspaces.

    It is read from torch's allocator, so unlike a process's size it repeats exactly and holds
    nothing of Python or of another model.
    """
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Else the profiler logs every start and stop.
    with torch.inference_mode():
        model(image)  # What a model builds lazily, once, is no part of a steady pass.
        with profile(profile_memory=True) as trace:
            model(image)
    events = [event for event in trace.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    working = max(accumulate((event.nbytes() for event in events), initial=0))
    held = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers(), image))
    return (held + working) / 2**20


def measure_cuda(
    models: Mapping[str, nn.Module], images: Mapping[str, torch.Tensor], protocol: ProfileConfig
) -> dict[str, list[CudaRound]]:
    """Share each model's timed passes between interleaved rounds. The models end on the CPU."""
    rounds: dict[str, list[CudaRound]] = {name: [] for name in models}
    for index in range(min(protocol.rounds, protocol.gpu_passes)):
        passes = len(range(index, protocol.gpu_passes, protocol.rounds))
        for name, model in models.items():
            # A model has the device to itself, or the others would count in its memory.
            _release_device()
            rounds[name].append(
                _one_round(model.cuda(), images[name].cuda(), protocol.gpu_warmup, passes)
            )
            model.cpu()
    return rounds


def _rows(request: WorkerRequest) -> Iterator[Measurement]:
    torch.set_num_threads(request.threads or 1)
    torch.manual_seed(0)
    images = {name: torch.randn(1, *each.shape.chw) for name, each in request.models.items()}
    models = {name: _build(each, request.classes) for name, each in request.models.items()}
    # Timing comes first, before a counter or a profiler has left anything in the process.
    if request.threads is not None:
        yield from _cpu_rows(request, models, images, request.threads)
    if request.static:
        yield from _static_rows(request, models, images)
    if request.gpu:
        yield from _cuda_rows(request, models, images)
    if request.memory:
        torch.set_num_threads(1)  # Workspaces grow with the threads.
        for name, model in models.items():
            peak_mib = peak_cpu_mib(model, images[name])
            yield request.row(name, "peak_cpu_mib", value=peak_mib, threads=1)


def _build(subject: Subject, classes: int) -> nn.Module:
    model = build_model(subject.network, classes, subject.shape).eval()
    check_forward(model, subject.network, classes, subject.shape)
    return model


def _cpu_rows(
    request: WorkerRequest, models: Models, images: Images, threads: int
) -> Iterator[Measurement]:
    calls = {name: partial(model, images[name]) for name, model in models.items()}
    with torch.inference_mode():
        times_ms = time_interleaved(calls, request.protocol, f"Timing {cpu_latency(threads)}")
    for name, rounds_ms in times_ms.items():
        yield with_timing(request.row(name, cpu_latency(threads), threads=threads), rounds_ms)


def _static_rows(request: WorkerRequest, models: Models, images: Images) -> Iterator[Measurement]:
    for name, model in models.items():
        for fields in count_fields(model, name, images[name]):
            yield request.row(name, **fields)


def _cuda_rows(request: WorkerRequest, models: Models, images: Images) -> Iterator[Measurement]:
    if not torch.cuda.is_available():
        for name in models:
            for column in ("gpu_ms", *CUDA_MEMORY):
                yield request.row(name, column, reason="torch finds no CUDA device")
        return
    try:
        measured = measure_cuda(models, images, request.protocol)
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


def _one_round(model: nn.Module, image: torch.Tensor, warmup: int, passes: int) -> CudaRound:
    times_ms = []
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # Autocast's cache would keep an FP16 copy of every weight for as long as the block is open.
    with torch.inference_mode(), torch.autocast("cuda", torch.float16, cache_enabled=False):
        for _ in range(warmup):
            model(image)
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        baseline = torch.cuda.memory_allocated()
        with collector_paused():
            for _ in range(passes):
                start.record()
                model(image)
                end.record()
                end.synchronize()
                times_ms.append(start.elapsed_time(end))
    peak = torch.cuda.max_memory_allocated()
    memory = {
        "peak_cuda_mib": peak,
        "baseline_cuda_mib": baseline,
        "incremental_cuda_mib": peak - baseline,
        "reserved_cuda_mib": torch.cuda.max_memory_reserved(),
    }
    return CudaRound(times_ms, {name: size / 2**20 for name, size in memory.items()})


def _release_device() -> None:
    gc.collect()
    torch.cuda.synchronize()
    # cuBLAS's workspace outlives the model that needed it, and has no public release.
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
