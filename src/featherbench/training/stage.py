"""The training stages: ``featherbench stage train MODEL DATASET SCHEDULE SEED``."""

import gc
import os
import shutil
import sys
import time
from contextlib import suppress
from functools import cache
from importlib import import_module

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import atomic_file, atomic_folder
from featherbench.core.layout import Layout, Place, training_stage
from featherbench.core.study import RunKey
from featherbench.core.system import DRIVER_ORDER
from featherbench.core.terminal import detail
from featherbench.models.threads import watch_cores
from featherbench.runs.records import load_run
from featherbench.training.job import Job, files_of, read_jobs


@cache
def import_loop() -> float:
    """Import torch and the loop, and return the seconds that it took this process."""
    started, started_cpu = time.monotonic(), time.process_time()
    os.environ.update(DRIVER_ORDER)
    watch_cores()
    if "torch" not in sys.modules:
        gc.disable()  # It makes millions of objects, none worth collecting.
        import_module("featherbench.training.loop")
        import_module("torch._dynamo")  # Any optimizer imports it, and it is half of the time.
        gc.freeze()
        gc.enable()
    # A cold disk can multiply the wait, and says nothing of later work.
    return min(time.monotonic() - started, 1.5 * (time.process_time() - started_cpu))


def train_run(layout: Layout, key: RunKey, place: Place = "study") -> None:
    config = Config.load(layout.root)
    (job,) = read_jobs(layout, [key], config)
    run_folder, checkpoint = layout.run(key, place), layout.checkpoint(key, place)
    other: Place = "focus" if place == "study" else "study"
    if _holds(layout, job, other) and _passed_over_run_cache(layout, training_stage(key, place)):
        with atomic_file(checkpoint) as partial:
            shutil.copyfile(layout.checkpoint(key, other), partial)
        with atomic_folder(run_folder) as partial:
            shutil.copytree(
                layout.run(key, other), partial, copy_function=shutil.copyfile, dirs_exist_ok=True
            )
        detail(f"{key}: the same as the {other} run.")
        return
    import_loop()
    from featherbench.training.loop import train
    from featherbench.training.resume import claim_slot

    with claim_slot(layout.scratch, job) as slot:
        run = train(job, files_of(job, layout, config), slot, run_folder, checkpoint)
    weights = "its refit" if run.refit_seconds else f"epoch {run.best_epoch}"
    detail(f"{key}: test top-1 {run.test.top1:.2f}, with the weights of {weights}.")


def _holds(layout: Layout, job: Job, place: Place) -> bool:
    with suppress(FeatherbenchError):
        run = load_run(layout.run(job.key, place))
        return run.fingerprint == job.fingerprint and layout.checkpoint(job.key, place).exists()
    return False


def _passed_over_run_cache(layout: Layout, name: str) -> bool:
    """Say whether DVC passed over a run that its run cache holds.

    Finished runs are reused through DVC's run cache, but for one gap in it.

    DVC does not look there while the lock file names outputs that its cache lacks, as in a fresh
    clone. Being run for any other reason, such as ``--force``, means that training is wanted.
    """
    from featherbench.core.dvc_adapter import open_project

    with suppress(FeatherbenchError), open_project(layout.root) as project:
        stage = project.stage(name)
        return stage is not None and stage.is_lost
    return False
