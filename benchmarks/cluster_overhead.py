"""What `distribute` costs beyond the epochs themselves, for studies of many tiny runs.

Each run is also a focus run, which is the worst case: DVC records two stages for it.
Allow about ten minutes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from cluster_speed import time_distribute, write_study
from PIL import Image

from featherbench.core.system import usable_cores
from featherbench.profiling.machine import describe_machine

MODEL = """\
from torch import nn


def build(num_classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))
"""


def measure(runs: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        images, root = Path(folder, "images"), Path(folder, "study")
        for index in range(80):
            path = images / f"class_{index % 2}" / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(path)
        write_study(root, "linear:build", runs, epochs=1, data=images)
        (root / "linear.py").write_text(MODEL)
        return time_distribute(root)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, nargs="*", default=[39, 390])
    sizes = parser.parse_args().runs
    print(f"{describe_machine().name}, {usable_cores()} worker(s). Seconds; there is no target.")
    columns = ("preparing", "training", "recording", "whole", "overhead", "per run")
    print(f"{'runs':>5}", *(f"{name:>10}" for name in columns))
    for runs in sizes:
        seconds = measure(runs)
        seconds["overhead"] = seconds["whole"] - seconds["epochs"] / min(runs, usable_cores())
        seconds["per run"] = seconds["overhead"] / runs
        print(f"{runs:>5}", *(f"{seconds[name]:>10.1f}" for name in columns), flush=True)


if __name__ == "__main__":
    main()
