"""Our median CPU latency against torch.utils.benchmark's, for the same models in the same run."""

import statistics
import sys
from functools import partial

import torch
from torch.utils.benchmark import Timer

from featherbench.core.config import ProfileConfig
from featherbench.core.shape import InputShape
from featherbench.models.build import build_model
from featherbench.profiling.machine import describe_machine
from featherbench.profiling.records import Measurement
from featherbench.profiling.timing import time_interleaved, with_timing

MODELS = ("mobilenetv3_small", "mobilenetv4", "resnet18")
IMAGE_SIZES = (32, 224)
TURNS = 6
ONE_TURN = ProfileConfig(warmup=10, rounds=1, passes=25)
TOLERANCE = 0.15


def medians_ms(name: str, image_size: int) -> tuple[float, float]:
    """Ours and torch's, on one thread. They take turns, so that drift affects both alike."""
    model = build_model(name, 200, InputShape.of(image_size)).eval()
    call = partial(model, torch.randn(1, 3, image_size, image_size))
    timer = Timer("call()", globals={"call": call}, num_threads=1)
    ours, theirs = [], []
    with torch.inference_mode():
        for _ in range(TURNS):
            ours += time_interleaved({name: call}, ONE_TURN)[name]
            theirs += [1000 * s for s in timer.blocked_autorange(min_run_time=0.5).times]
    row = Measurement(model=name, classes=200, machine="", resource="cpu_1t_ms", value=None)
    return with_timing(row, ours).value, statistics.median(theirs)


def main() -> int:
    torch.set_num_threads(1)
    print(describe_machine().name)
    print(f"{'model':<20}{'px':>4}{'ours, ms':>11}{'torch, ms':>11}{'ratio':>8}")
    worst = 0.0
    for image_size in IMAGE_SIZES:
        for name in MODELS:
            ours, theirs = medians_ms(name, image_size)
            worst = max(worst, abs(ours / theirs - 1))
            print(f"{name:<20}{image_size:>4}{ours:>11.3f}{theirs:>11.3f}{ours / theirs:>8.3f}")
    met = worst <= TOLERANCE
    print(
        f"Target: within {TOLERANCE:.0%}. Largest gap {worst:.1%}: {'met' if met else 'NOT met'}."
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
