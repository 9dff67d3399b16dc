"""Latency and memory on a CUDA device: FP32 parameters under FP16 autocast, at batch 1."""

import gc
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import nn

from featherbench.profiling.config import ProfileConfig
from featherbench.profiling.timing import collector_paused


@dataclass(frozen=True)
class CudaRound:
    times_ms: list[float]
    memory_mib: dict[str, float]


def measure_cuda(
    models: Mapping[str, nn.Module], images: Mapping[str, torch.Tensor], config: ProfileConfig
) -> dict[str, list[CudaRound]]:
    """Share each model's timed passes between interleaved rounds. The models end on the CPU."""
    rounds: dict[str, list[CudaRound]] = {name: [] for name in models}
    for index in range(min(config.rounds, config.gpu_passes)):
        passes = len(range(index, config.gpu_passes, config.rounds))
        for name, model in models.items():
            # A model has the device to itself, or the others would count in its memory.
            _release_device()
            rounds[name].append(
                _one_round(model.cuda(), images[name].cuda(), config.gpu_warmup, passes)
            )
            model.cpu()
    return rounds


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
