"""What ``dvc repro`` would train, and how much time and disk that would take."""

import io
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, prod
from statistics import median
from typing import NamedTuple

import torch

from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.core.resources import EAGER
from featherbench.core.study import RunKey
from featherbench.core.system import DRIVER_ORDER, usable_cores
from featherbench.core.terminal import progress
from featherbench.data.store import load_split, open_store
from featherbench.pipeline.stages import Outlook, outlook, prepare_for_training
from featherbench.search.cost_model import CostModel
from featherbench.teacher.identity import TeacherInput
from featherbench.teacher.stage import ProbedTeacher
from featherbench.training.job import Job, JobFiles, files_of, read_jobs
from featherbench.training.loop import starting_model
from featherbench.training.resume import saved_history
from featherbench.training.trainer import REFRESH_BATCHES, Trainer

_TRIAL_SECONDS = 1.0
_FEWEST_REPEATS, _MOST_REPEATS = 3, 15


@dataclass(frozen=True)
class StepTiming:
    """The measured speed of a model's training.

    ``once_seconds`` is what a run spends outside its epochs, imports aside.
    """

    setting: str
    epoch_seconds: float
    image_seconds: float
    held_out: int
    once_seconds: float
    single_image_seconds: float
    weights_mib: float


class TeacherWork(NamedTuple):
    """The teacher's seconds still to spend on embedding, and its number of unlabelled photos."""

    seconds: float
    unlabelled: int


@dataclass(frozen=True)
class PlannedRun:
    key: RunKey
    epochs: int
    seconds: float
    disk_mib: float


@dataclass(frozen=True)
class Plan:
    """An estimate of the time and disk space that a study needs.

    ``seconds`` covers all of ``dvc repro``, with no early stopping.
    """

    done: list[RunKey]
    runs: list[PlannedRun]
    seconds: float
    disk_mib: float
    free_mib: float
    caveats: list[str]
    teacher_seconds: float = 0


def make_plan(layout: Layout) -> Plan:
    """Prepare the data and weights, which is work that ``dvc repro`` then skips, and estimate."""
    os.environ.update(DRIVER_ORDER)
    config = Config.load(layout.root)
    prepare_for_training(layout)
    ahead = outlook(layout)
    free_mib = shutil.disk_usage(layout.root).free / 2**20
    loads = _teachers_work(layout, config, ahead)
    if not ahead.outstanding and not loads:
        return Plan(ahead.done, [], 0, 0, free_mib, [])

    costs = CostModel(_startup_seconds())
    starts = sum(f"teacher@{name}" in ahead.stale_stages for name in loads)
    teacher_seconds = starts * costs.teacher_start_seconds
    teacher_seconds += sum(load.seconds for load in loads.values())
    jobs = read_jobs(layout, ahead.outstanding, config)
    timings = _timings(layout, config, jobs, loads)
    runs, caveats = [], []
    for job in jobs:
        key, epochs = job.key, job.duration.epochs
        timing = timings[key.model, key.dataset]
        left = epochs - len(saved_history(layout.scratch, job, timing.setting))
        if left < epochs:
            rest = f"has {left} of {epochs} epochs left" if left else "has only its test left"
            caveats.append(f"{key} has trained before, and {rest}.")
        # DVC keeps a second copy of each output in its cache, and the focus has a third.
        copies = 2 + (key in config.focus_runs and key in config.study.runs)
        seconds = costs.import_seconds + timing.once_seconds + left * timing.epoch_seconds
        runs.append(PlannedRun(key, epochs, seconds, copies * timing.weights_mib))
    # Saved state is the weights, the best weights and two moments, twice while it is replaced.
    state_mib = 8 * max((timing.weights_mib for timing in timings.values()), default=0)
    disk_mib = sum(run.disk_mib for run in runs) + state_mib
    disk_mib += sum(load.unlabelled for load in loads.values()) * prod(config.shape.chw) / 2**20
    seconds = teacher_seconds + sum(run.seconds for run in runs)
    seconds += _other_stages_seconds(config, ahead, timings, costs)

    # The first epoch is always the best so far, and stopping after the last saves nothing.
    if any((job.duration.patience or inf) + 1 < job.duration.epochs for job in jobs):
        caveats.append("Early stopping can make it shorter.")
    if disk_mib > free_mib:
        caveats.append("There is not enough free disk for this study.")
    return Plan(ahead.done, runs, seconds, disk_mib, free_mib, caveats, teacher_seconds)


def _teachers_work(layout: Layout, config: Config, ahead: Outlook) -> dict[str, TeacherWork]:
    """Estimate it for each dataset on which the teacher's stage is due, or a student is."""
    if not (teaching := TeacherInput.load(layout.teacher_input).teaching):
        return {}
    taught = {key.dataset for key in ahead.outstanding if config.recipe_of(key.model).distil}
    loads = {}
    for name in config.study.datasets:
        if name in taught or f"teacher@{name}" in ahead.stale_stages:
            teacher = ProbedTeacher(layout, name, teaching, config.compute.device)
            cache = teacher.unlabelled_cache
            unlabelled, seconds = cache.estimate() if cache else (0, 0)
            loads[name] = TeacherWork(seconds + teacher.labelled_cache.estimate()[1], unlabelled)
    return loads


def _startup_seconds() -> float:
    started = time.perf_counter()
    script = "import os, featherbench.training.stage as s; s.import_loop(); os._exit(0)"
    subprocess.run([sys.executable, "-c", script], check=True)
    return time.perf_counter() - started


def _timings(
    layout: Layout, config: Config, jobs: list[Job], loads: dict[str, TeacherWork]
) -> dict[tuple[str, str], StepTiming]:
    """Time each model once on each dataset: the schedule and seed do not change a step's cost."""
    distinct = {(job.key.model, job.key.dataset): job for job in jobs}.values()
    timings = {}
    with progress("Timing a few steps of each model", len(distinct)) as advance:
        for job in distinct:
            untaught = job.model.model_copy(update={"teaching": None})
            files = files_of(job.model_copy(update={"model": untaught}), layout, config)
            unlabelled = loads[job.key.dataset].unlabelled if job.model.teaching else 0
            timings[job.key.model, job.key.dataset] = time_steps(job, files, unlabelled)
            advance(1)
    return timings


def _other_stages_seconds(
    config: Config,
    ahead: Outlook,
    timings: dict[tuple[str, str], StepTiming],
    costs: CostModel,
) -> float:
    profile = config.profile
    timed = profile.threads if EAGER in config.runtimes else []
    processes = sum(threads <= usable_cores() for threads in timed)
    passes = processes * (profile.warmup + profile.rounds * profile.passes)
    pass_seconds = {model: timing.single_image_seconds for (model, _), timing in timings.items()}
    seconds = 0.0
    for stage, models in (
        ("profile", config.study.models),
        ("profile_focus", config.focus_models),
    ):
        if stage in ahead.stale_stages:
            seconds += max(1, processes) * costs.import_seconds
            seconds += passes * sum(pass_seconds.get(model, 0) for model in models)
    for key in set(ahead.outstanding) & set(config.study.runs):
        timing, runtimes = timings[key.model, key.dataset], config.runtimes_of(key.model)
        seconds += costs.export_seconds(timing.image_seconds, timing.held_out, runtimes)
    seconds += sum(runtime != EAGER for runtime in config.runtimes) * costs.import_seconds
    leaderboards = len({(run.dataset, run.schedule) for run in config.study.runs})
    return seconds + costs.report_seconds(leaderboards, len(ahead.stale_stages))


def time_steps(job: Job, files: JobFiles, unlabelled: int = 0) -> StepTiming:
    """Time the real trainer on the real data. A student's steps are timed untaught."""
    started = time.perf_counter()
    store = open_store(files.dataset)
    split = load_split(files.split, store, job.key.seed)
    model = starting_model(job, len(store.info.classes), files.weights)
    trainer = Trainer(job, model, store.images, store.labels, split["train"])
    trainer.probe()
    next(trainer.steps(1)).item()
    setup_seconds = time.perf_counter() - started

    step_seconds = trainer.step_seconds()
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
    shown = job.epoch_images(len(split["train"]) + unlabelled)
    return StepTiming(
        setting=trainer.setting,
        epoch_seconds=shown // trainer.batch_size * step_seconds
        + inferred * image_seconds
        + save_seconds,
        image_seconds=step_seconds / trainer.batch_size,
        held_out=len(split["val"]) + len(split["test"]),
        once_seconds=(1 + bool(job.recipe.refit_steps)) * setup_seconds
        + (len(split["val"]) + len(split["test"])) * image_seconds
        + (job.recipe.refit_steps or 0) * step_seconds,
        single_image_seconds=single_image_seconds,
        weights_mib=sum(tensor.nbytes for tensor in model.state_dict().values()) / 2**20,
    )


def _typical_seconds(work: Callable[[], object]) -> float:
    """Return the median of the later calls. The earlier ones fill caches and grow the heap."""
    times: list[float] = []
    while len(times) < _FEWEST_REPEATS or (
        len(times) < _MOST_REPEATS and sum(times) < _TRIAL_SECONDS
    ):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times[len(times) // 2 :])
