"""From a study to the cluster and back: prepare, train what is outstanding, and record it."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import ray
from filelock import FileLock, Timeout

from featherbench.cluster.connection import check_address, existing_cluster, local_cluster
from featherbench.cluster.dispatch import dispatch
from featherbench.cluster.nodes import last_line, needs_of_a_run, threads_of_a_run
from featherbench.cluster.orders import longest_first, make_orders
from featherbench.cluster.parcels import parcels_folder
from featherbench.cluster.record import cache_run, restore_runs, uncached_inputs
from featherbench.core.dvc_adapter import Entry, open_project
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.core.study import RunKey
from featherbench.core.terminal import progress
from featherbench.core.threads import usable_cores
from featherbench.pipeline.settings import Settings
from featherbench.pipeline.stages import outlook, prepare_for_training
from featherbench.training.job import Job, read_jobs


@dataclass
class Tally:
    """``changed`` runs were trained on inputs that are no longer the study's.

    ``stopped`` says why the cluster could not go on, and ``seconds`` is the time of each phase.
    """

    recorded: list[RunKey] = field(default_factory=list)
    changed: list[RunKey] = field(default_factory=list)
    failed: dict[RunKey, str] = field(default_factory=dict)
    stopped: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)


def distribute(layout: Layout, address: str | None = None) -> Tally:
    """Train on the cluster at ``address``, or else on a private one, and enter the runs in DVC."""
    Settings.load(layout.root)
    threads = threads_of_a_run()
    if address is not None:
        check_address(address)
    tally = Tally()
    with _alone(layout):
        with _timed(tally, "preparing"):
            prepare_for_training(layout)
            keys = outlook(layout).outstanding
            jobs = read_jobs(layout, keys)
            inputs = uncached_inputs(layout, keys)
        finished = [key for key in keys if key not in inputs]
        try:
            if to_train := [job for job in jobs if job.key in inputs]:
                with _timed(tally, "training"):
                    for key in _train(layout, to_train, inputs, address, threads, tally):
                        finished.append(key)
        except (FeatherbenchError, ray.exceptions.RayError) as error:
            ours = isinstance(error, FeatherbenchError)
            tally.stopped = str(error) if ours else f"Ray failed: {last_line(error)}"
        finally:
            # After Ctrl-C too, since in a fresh clone `dvc repro` passes over the run cache.
            if finished:
                with _timed(tally, "recording"):
                    tally.recorded = restore_runs(layout, finished)
        tally.changed = [key for key in finished if key not in tally.recorded]
    return tally


def _train(
    layout: Layout,
    jobs: list[Job],
    inputs: dict[RunKey, Entry],
    address: str | None,
    threads: int,
    tally: Tally,
) -> Iterator[RunKey]:
    """Yield each run once it is in the run cache."""
    jobs = longest_first(layout, jobs)
    device = jobs[0].compute.device
    with _cluster(layout, address, device, threads) as home:
        orders = make_orders(layout, jobs)
        # ``inputs`` were hashed, and the files sent, between two equal readings of the jobs.
        if read_jobs(layout, [job.key for job in jobs]) != jobs:
            raise FeatherbenchError("the study changed while it was being sent. Run this again.")
        needs = needs_of_a_run(device, threads, still_joining=address is not None)
        note(f"Training {len(jobs)} run(s), each with {needs}.")
        with progress("Runs", len(jobs)) as advance, open_project(layout.root) as project:
            for count, (job, outcome) in enumerate(dispatch(orders, needs, home, _say), 1):
                if isinstance(outcome, str):
                    tally.failed[job.key] = outcome
                    note(f"{job.key} failed ({count} of {len(jobs)}): {outcome}")
                else:
                    cache_run(project, inputs[job.key], outcome)
                    yield job.key
                    note(f"{job.key} finished ({count} of {len(jobs)}).")
                advance(1)


@contextmanager
def _cluster(
    layout: Layout, address: str | None, device: str, threads: int
) -> Iterator[Path | None]:
    """Connect, and yield the workers' folder if it is not each node's own."""
    if address is not None:
        with existing_cluster(address):
            yield None
        return
    gpus = 0
    if device in ("auto", "cuda"):
        import torch

        gpus = torch.cuda.device_count()
    try:
        with local_cluster(max(usable_cores(), threads), gpus):
            # Here `dvc repro` and `distribute` can each resume what the other began.
            yield layout.scratch
    finally:
        shutil.rmtree(parcels_folder(layout.scratch), ignore_errors=True)


def _say(line: str) -> None:
    # In a terminal, only what goes to standard error is drawn above the bar.
    print(line, file=sys.stderr if sys.stdout.isatty() else sys.stdout, flush=True)


@contextmanager
def _alone(layout: Layout) -> Iterator[None]:
    layout.scratch.mkdir(exist_ok=True)
    try:
        held = FileLock(layout.scratch / "distribute.lock").acquire(blocking=False)
    except Timeout:
        raise FeatherbenchError(
            "Another `featherbench distribute` is running in this study. Wait for it to end."
        ) from None
    with held:
        yield


@contextmanager
def _timed(tally: Tally, phase: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    tally.seconds[phase] = time.perf_counter() - started
