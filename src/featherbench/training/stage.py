"""The training stages: ``python -m featherbench.training.stage MODEL DATASET SCHEDULE SEED``."""

import gc
import os
import shutil
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import cast

import psutil

from featherbench.core.errors import FeatherbenchError, exit_on_error
from featherbench.core.files import atomic_file, atomic_folder, json_sha256
from featherbench.core.layout import Layout, Place
from featherbench.core.study import RunKey, Schedule
from featherbench.runs.records import RUN_FILE, load_run
from featherbench.training.job import Job, files_of, read_jobs
from featherbench.training.slots import claim_slot, discard_slots

DELIVERED_RUN, DELIVERED_CHECKPOINT = "run", "checkpoint.safetensors"


def delivery(layout: Layout, job: Job) -> Path:
    """Where a run that was trained elsewhere waits for its stage. It is taken once."""
    return layout.scratch / "delivered" / job.fingerprint


def take_delivery(layout: Layout, job: Job, place: Place, invocation: str | None = None) -> None:
    """Copy a delivered run to its stage's outputs."""
    delivered, folder = delivery(layout, job), layout.run(job.key, place)
    checkpoint = layout.checkpoint(job.key, place)
    _copy(delivered / DELIVERED_RUN, delivered / DELIVERED_CHECKPOINT, folder, checkpoint)
    load_run(folder).model_copy(update={"invocation": invocation}).save(folder / RUN_FILE)


def discard_delivery(layout: Layout, job: Job) -> None:
    discard_slots(layout.scratch, job)
    shutil.rmtree(delivery(layout, job))


def import_loop() -> None:
    """Import torch and the loop. That makes millions of objects, none worth collecting."""
    if "torch" not in sys.modules:
        gc.disable()
        import_module("featherbench.training.loop")
        import_module("torch._dynamo")  # Any optimizer imports it, and it is half of the time.
        gc.freeze()
        gc.enable()


def train_run(layout: Layout, key: RunKey, place: Place = "study") -> None:
    """Produce a run's outputs, by training unless the very same job has just been trained."""
    (job,) = read_jobs(layout, [key])
    run_folder, checkpoint = layout.run(key, place), layout.checkpoint(key, place)
    invocation = _dvc_invocation()
    other: Place = "focus" if place == "study" else "study"

    if delivery(layout, job).is_dir():
        take_delivery(layout, job, place, invocation)
        discard_delivery(layout, job)
        print(f"{key}: taken from the cluster's results.")
    elif invocation and _made_by(layout.run(key, other), job, invocation):
        # DVC's run cache would share this, but is passed over when the lock names outputs that
        # the cache lacks, as in a fresh clone. An earlier command's run is never copied, so
        # `dvc repro -f` still trains.
        _copy(layout.run(key, other), layout.checkpoint(key, other), run_folder, checkpoint)
        print(f"{key}: the same as the {other} run that was just trained.")
    else:
        import_loop()
        from featherbench.training.loop import train

        with claim_slot(layout.scratch, job) as slot:
            run = train(job, files_of(job, layout), slot, run_folder, checkpoint, invocation)
        print(f"{key}: test top-1 {run.test.top1:.2f}, with the weights of epoch {run.best_epoch}.")


def _dvc_invocation() -> str | None:
    """Tell apart the DVC commands that run stages, by their process."""
    if "DVC_STAGE" in os.environ:
        with suppress(psutil.Error):
            for process in psutil.Process().parents():
                if "dvc" in (Path(word).stem for word in process.cmdline()[:3]):
                    return json_sha256([process.pid, process.create_time()])[:16]
    return None


def _made_by(folder: Path, job: Job, invocation: str) -> bool:
    with suppress(FeatherbenchError):
        run = load_run(folder)
        return (run.fingerprint, run.invocation) == (job.fingerprint, invocation)
    return False


def _copy(from_run: Path, from_checkpoint: Path, run_folder: Path, checkpoint: Path) -> None:
    with atomic_file(checkpoint) as partial:
        shutil.copyfile(from_checkpoint, partial)
    with atomic_folder(run_folder) as partial:
        for file in from_run.iterdir():
            shutil.copyfile(file, partial / file.name)


def main() -> None:
    model, dataset, schedule, seed = sys.argv[1:]
    # The command is the same in both places, which is what lets DVC's run cache join them.
    place: Place = "focus" if Path.cwd().name == "focus" else "study"
    with exit_on_error():
        train_run(Layout.find(), RunKey(model, dataset, cast(Schedule, schedule), int(seed)), place)
    # The state is gone, and DVC records the outputs only once this process ends. Skipping torch's
    # slow teardown keeps that gap short.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
