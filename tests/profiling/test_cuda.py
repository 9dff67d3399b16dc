import statistics
import time

import pytest
import torch
from torch import nn

from featherbench.core.config import ProfileConfig
from featherbench.core.shape import InputShape
from featherbench.profiling.records import wide
from featherbench.profiling.request import Subject
from featherbench.profiling.stage import profile_models
from featherbench.profiling.worker import measure_cuda

pytestmark = pytest.mark.cuda

BRIEF = ProfileConfig(threads=[1], warmup=1, passes=2, gpu_warmup=3, gpu_passes=10)


class Spins(nn.Module):
    """Returns at once, and leaves the device busy."""

    def forward(self, image):
        torch.cuda._sleep(50_000_000)
        return image


def test_timing_waits_for_the_device():
    rounds = measure_cuda({"spins": Spins()}, {"spins": torch.zeros(1)}, BRIEF)["spins"]
    start = time.perf_counter()
    Spins()(None)
    torch.cuda.synchronize()
    waited_ms = 1000 * (time.perf_counter() - start)
    assert [len(each.times_ms) for each in rounds] == [4, 3, 3]
    # Without the wait, a pass would seem a thousand times shorter.
    assert statistics.median(rounds[-1].times_ms) > waited_ms / 10


def test_one_models_memory_stays_out_of_the_next_ones_figures():
    image = torch.zeros(1, 3, 32, 32)
    small, large = nn.Conv2d(3, 8, 3), nn.Sequential(nn.Flatten(), nn.Linear(3072, 8192))
    alone = measure_cuda({"small": small}, {"small": image}, BRIEF)
    together = measure_cuda(
        {"large": large, "small": small}, {"large": image, "small": image}, BRIEF
    )
    assert together["small"][-1].memory_mib == alone["small"][-1].memory_mib
    baseline = {name: each[-1].memory_mib["baseline_cuda_mib"] for name, each in together.items()}
    assert baseline["large"] - baseline["small"] >= 95


def test_weights_stay_fp32_and_compute_is_fp16():
    model, seen = nn.Conv2d(3, 8, 3), set()
    model.register_forward_hook(lambda layer, _, out: seen.add((layer.weight.dtype, out.dtype)))
    measure_cuda({"conv": model}, {"conv": torch.zeros(1, 3, 8, 8)}, BRIEF)
    assert seen == {(torch.float32, torch.float16)}


def test_a_profile_has_gpu_latency_and_four_consistent_memory_figures():
    profile = profile_models({"resnet18": Subject("resnet18", InputShape.of(224))}, 200, 224, BRIEF)
    costs = wide(profile)["resnet18"]
    assert profile.machine.gpu
    assert 0 < costs["gpu_ms"] <= costs["gpu_p95_ms"]
    assert costs["fp32_mib"] < costs["baseline_cuda_mib"] < costs["peak_cuda_mib"]
    assert costs["peak_cuda_mib"] == costs["baseline_cuda_mib"] + costs["incremental_cuda_mib"]
    assert costs["peak_cuda_mib"] <= costs["reserved_cuda_mib"]
