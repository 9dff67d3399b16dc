"""How an epoch's time and memory grow with the images, and what saving state costs.

    python benchmarks/train_scaling.py DATASET_FOLDER

The folder holds train/ and test/. Memory is the peak of what is not mapped from a file, which
needs Linux.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import training_setups as setups

from featherbench.core.layout import Layout
from featherbench.training.resume import State, save_state
from featherbench.training.trainer import Trainer

FEW_IMAGES = 320
SAVED_MODELS = ["mobilenetv3_small", "resnet18"]


def one_epoch(study: Path, count: int) -> tuple[float, float]:
    """Seconds and MiB for an epoch over a store of ``count`` photo-sized images."""
    model = setups.stage_trainer(Layout(study), SAVED_MODELS[0])
    rng, store = np.random.default_rng(0), study / f"{count}.bin"
    with store.open("wb") as file:
        for _ in range(count):
            file.write(rng.bytes(224 * 224 * 3))
    images = np.memmap(store, np.uint8, "r", shape=(count, 224, 224, 3))
    trainer = Trainer(model.job, model.model, images, np.arange(count) % 2, np.arange(count))
    private_mib = []

    def watch(_: float) -> None:
        memory = psutil.Process().memory_info()
        private_mib.append((memory.rss - memory.shared) / 2**20)

    next(trainer.steps(1))
    started = time.perf_counter()
    trainer.train_epoch(1, watch)
    return time.perf_counter() - started, max(private_mib)


def saving_share(study: Path, model: str) -> tuple[float, float, int]:
    """Seconds to save, seconds for an epoch (from five steps), and the images in that epoch."""
    trainer = setups.stage_trainer(Layout(study), model)
    steps = trainer.steps(1)
    next(steps)
    started = time.perf_counter()
    for _ in range(5):
        next(steps)
    epoch_seconds = (time.perf_counter() - started) / 5 * trainer.steps_per_epoch
    best = {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}
    started = time.perf_counter()
    save_state(study, State("", trainer.state_dict(), best, [], None))
    return time.perf_counter() - started, epoch_seconds, len(trainer.rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh,
    ):
        study = setups.paper_study(Path(name), folder, SAVED_MODELS, {}).root
        few, many = (fresh.submit(one_epoch, study, n * FEW_IMAGES).result() for n in (1, 10))
        print(f"{FEW_IMAGES:,} images: {few[0]:.1f} s, {few[1]:.0f} MiB")
        print(f"{10 * FEW_IMAGES:,} images: {many[0]:.1f} s, {many[1]:.0f} MiB")
        print(f"Time {many[0] / few[0]:.1f}x (target: about 10), memory {many[1] / few[1]:.2f}x")
        for model in SAVED_MODELS:
            saving, epoch, images = fresh.submit(saving_share, study, model).result()
            print(
                f"{model}: saving takes {saving:.2f} s, {saving / epoch:.2%} of an epoch of "
                f"{images:,} images (target: under 3%)"
            )


if __name__ == "__main__":
    main()
