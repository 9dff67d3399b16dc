"""Time preparing 12-megapixel JPEGs against plain Pillow, and at ten times the images.

Each measurement runs in a fresh process, on generated photos, at 224 px. It needs a Unix system.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from PIL import Image

from featherbench.core.shape import InputShape
from featherbench.data.images import find_images
from featherbench.data.prepare import build_store
from featherbench.data.sources import list_source
from featherbench.data.store import DatasetInput

SIZE = 224
PHOTO_SIZE = (4000, 3000)
DISTINCT_PHOTOS = 4


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def write_photos(folder: Path) -> None:
    """Shapes at several scales under grain, which compress about as a camera's photos do."""
    rng = np.random.default_rng(0)
    for index in range(DISTINCT_PHOTOS):
        pixels = rng.standard_normal((*PHOTO_SIZE[::-1], 1), np.float32) * 4
        for side, weight in ((6, 0.6), (60, 0.25), (600, 0.15)):
            layer = Image.fromarray(rng.integers(0, 256, (side, side, 3), dtype=np.uint8))
            pixels = pixels + weight * np.asarray(layer.resize(PHOTO_SIZE), np.float32)
        photo = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        photo.save(folder / f"{index}.jpg", quality=92)


def link_dataset(folder: Path, count: int) -> Path:
    """Links save disk. Every one is still decoded in full."""
    root = folder / f"dataset_{count}"
    for index in range(count):
        path = root / f"class_{index % 2}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        os.link(folder / f"{index % DISTINCT_PHOTOS}.jpg", path)
    return root


def plain(root: Path) -> None:
    for path in find_images(root):
        with Image.open(path) as image:
            image.resize((SIZE, SIZE), Image.Resampling.BICUBIC)


def ours(root: Path) -> None:
    build_store(
        list_source(root), DatasetInput(name="photos"), InputShape.of(SIZE), root.with_name("store")
    )


def measure(work: Callable[[Path], None], root: Path) -> Cost:
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    work(root)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_mib = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - wall_s, time.process_time() - cpu_s, peak_mib)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=32, help="the size of the smaller dataset")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    count = arguments.images

    with (
        tempfile.TemporaryDirectory() as temporary,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
    ):
        folder = Path(temporary)
        fresh.submit(write_photos, folder).result()  # A child inherits its parent's peak memory.
        file_mib = (folder / "0.jpg").stat().st_size / 2**20
        few, many = link_dataset(folder, count), link_dataset(folder, 10 * count)
        contenders = {
            f"plain Pillow, {count} images": (plain, few),
            f"prepare, {count} images": (ours, few),
            f"prepare, {10 * count} images": (ours, many),
        }
        rounds = [
            [fresh.submit(measure, *contender).result() for contender in contenders.values()]
            for _ in range(arguments.rounds)
        ]
    costs = [Cost(*map(median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]

    print(f"JPEGs of 12 megapixels and {file_mib:.1f} MiB; medians of {arguments.rounds} rounds")
    for name, cost in zip(contenders, costs, strict=True):
        print(f"{name:28}{cost.wall_s:7.2f} s{cost.cpu_s:7.2f} s of CPU{cost.peak_mib:6.0f} MiB")
    baseline, small, large = costs
    print(f"speed-up for each core: {baseline.cpu_s / small.cpu_s:.2f}x")
    for name, ratio, target, (low, high) in (
        ("speed-up", baseline.wall_s / small.wall_s, "at least 3", (3, np.inf)),
        ("time at ten times the images", large.wall_s / small.wall_s, "7 to 13", (7, 13)),
        ("memory at ten times the images", large.peak_mib / small.peak_mib, "up to 1.2", (0, 1.2)),
    ):
        print(
            f"{name}: {ratio:.2f}x (target {target}): {'met' if low <= ratio <= high else 'MISSED'}"
        )


if __name__ == "__main__":
    main()
