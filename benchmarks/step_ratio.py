"""What training on one image costs, in answers of the exported file, with both on one thread.

    python benchmarks/step_ratio.py PHOTOS [--model NAME] [--size 128] [--recipe JSON]

The run is a pretrained one of the study that `init` makes of PHOTOS. The two are timed in turns,
and then the parts of a step. The target is 6.
"""

import argparse
import json
import os
import tempfile
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from scoreboard import latencies
from torch.nn.utils import clip_grad_norm_

from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.core.study import RunKey, Variant
from featherbench.export.untrained import export_untrained
from featherbench.pipeline.project import create_study
from featherbench.pipeline.stages import prepare_dataset
from featherbench.search.trials import Trial
from featherbench.training.job import files_of
from featherbench.training.loop import Training
from featherbench.training.trainer import Trainer

ROUNDS, PARTED_STEPS = 7, 40


def shares(trainer: Trainer) -> dict[str, float]:
    """Return each part's share of a step. torch's profiler would inflate the depthwise layers'."""
    names, rows = ("augmentation", "forward", "backward", "optimizer"), []
    for images, _, draws in islice(trainer.batches(1), PARTED_STEPS):
        trainer.optimizer.zero_grad()
        ends = [perf_counter()]
        inputs = trainer.transform.train(images, draws)
        ends.append(perf_counter())
        loss = trainer.model(inputs).square().mean()
        ends.append(perf_counter())
        loss.backward()
        ends.append(perf_counter())
        clip_grad_norm_(trainer.trained, trainer.recipe.clip_norm)
        trainer.optimizer.step()
        rows.append(np.diff([*ends, perf_counter()]))
    seconds = np.median(rows, 0)
    return dict(zip(names, seconds / seconds.sum(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default="timm/mobilenetv3_small_100.lamb_in1k")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--recipe", type=json.loads, default={}, help="keys of recipe to change")
    options = parser.parse_args()
    variant = Variant(model=options.model, image_size=options.size, recipe=options.recipe)
    with tempfile.TemporaryDirectory() as folder:
        layout = Layout(Path(folder).resolve() / "study")
        create_study(layout.root, "custom", options.photos)
        config = Config.load(layout.root).with_variants({"timed": variant})
        prepare_dataset(layout, dataset := config.study.datasets[0])
        job = Trial(layout, config, RunKey("timed", dataset, "pretrained", 0)).job
        training = Training(job, files_of(job, layout, config), Path(folder))
        trainer, classes = training.trainer, len(training.store.info.classes)
        exported = export_untrained(layout, variant.network, classes, job.shape, "onnx").folder
        rounds = [
            (1000 * trainer.step_seconds() / trainer.batch_size, latencies(exported)[0])
            for _ in range(ROUNDS)
        ]
        train_ms, answer_ms = map(median, zip(*rounds, strict=True))
        ratio = median(train / answer for train, answer in rounds)
        print(
            f"Training {train_ms:.2f} ms an image, answering {answer_ms:.2f} ms: {ratio:.1f} times"
        )
        for name, share in shares(trainer).items():
            print(f"  {share:4.0%}  {name}")


if __name__ == "__main__":
    main()
