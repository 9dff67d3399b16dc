"""A few timed steps of a job, from which its whole time follows."""

import io
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, count
from statistics import median

import torch

from featherbench.data.split_file import load_split
from featherbench.data.store import open_store
from featherbench.training.job import Job, JobFiles
from featherbench.training.loop import starting_model
from featherbench.training.student import epoch_images
from featherbench.training.trainer import REFRESH_BATCHES, Trainer

_TRIAL_SECONDS = 1.0
_MOST_REPEATS = 15


@dataclass(frozen=True)
class Trial:
    """``once_seconds`` is what a run spends outside its epochs, imports aside."""

    setting: str
    epoch_seconds: float
    once_seconds: float
    single_image_seconds: float
    weights_mib: float


def run_trial(job: Job, files: JobFiles, unlabelled: int = 0) -> Trial:
    """Time the real trainer on the real data. A student's steps are timed without its lesson."""
    started = time.perf_counter()
    store = open_store(files.dataset)
    split = load_split(files.split, store, job.key.seed)
    model = starting_model(job, len(store.info.classes), files.weights)
    trainer = Trainer(job, model, store.images, store.labels, split["train"])
    trainer.probe()
    steps = chain.from_iterable(map(trainer.steps, count(1)))
    next(steps).item()
    setup_seconds = time.perf_counter() - started - trainer.compile_seconds

    step_seconds = _typical_seconds(lambda: next(steps).item(), least=6)
    batch = split["train"][: job.recipe.eval_batch_size]
    trainer.refresh_batch_norm(batches=1)
    image_seconds = _typical_seconds(lambda: trainer.logits(batch)) / len(batch)
    save_seconds = _typical_seconds(lambda: torch.save(trainer.state_dict(), io.BytesIO()))
    refreshed = min(REFRESH_BATCHES, trainer.steps_per_epoch) * trainer.batch_size
    inferred = len(split["val"]) + refreshed * bool(
        job.recipe.refresh_batch_norm and trainer.live_norms
    )

    model = starting_model(job, len(store.info.classes), files.weights).eval()
    image = torch.zeros(1, *job.shape.chw)
    with torch.no_grad():
        single_image_seconds = _typical_seconds(lambda: model(image))
    shown = len(split["train"]) + unlabelled
    if job.model.teaching:
        shown = epoch_images(shown, job.duration.epochs, trainer.batch_size)
    return Trial(
        setting=trainer.setting,
        epoch_seconds=shown // trainer.batch_size * step_seconds
        + inferred * image_seconds
        + save_seconds,
        once_seconds=setup_seconds + (len(split["val"]) + len(split["test"])) * image_seconds,
        single_image_seconds=single_image_seconds,
        weights_mib=sum(tensor.nbytes for tensor in model.state_dict().values()) / 2**20,
    )


def _typical_seconds(work: Callable[[], object], least: int = 3) -> float:
    """The median of the later calls. The earlier ones fill caches and grow the heap."""
    times: list[float] = []
    while len(times) < least or (len(times) < _MOST_REPEATS and sum(times) < _TRIAL_SECONDS):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times[len(times) // 2 :])
