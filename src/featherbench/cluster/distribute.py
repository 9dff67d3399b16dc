"""From a study to the cluster and back: prepare, train what is outstanding, and record it."""

import shutil
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import ray

from featherbench.cluster.nodes import (
    NodeNeeds,
    Roster,
    check_address,
    existing_cluster,
    last_line,
    local_cluster,
    needs_of_a_run,
    on_node,
    threads_of_a_run,
)
from featherbench.cluster.tasks import (
    Mailbox,
    Task,
    fill,
    longest_first,
    make_tasks,
    transfers_folder,
)
from featherbench.core.config import Config
from featherbench.core.dvc_adapter import Entry, Project, open_project
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import exclusively
from featherbench.core.layout import TRAINING_STAGES, Layout
from featherbench.core.study import RunKey
from featherbench.core.system import usable_cores
from featherbench.core.terminal import progress
from featherbench.pipeline.stages import outlook, prepare_for_training
from featherbench.training.job import Job, read_jobs

TRIES = 4
_POLL_SECONDS = 0.2
# How long a cluster that has lost its last node is given to replace it.
_GRACE_SECONDS = 120


@dataclass(frozen=True)
class _Attempt:
    task: Task
    number: int = 1
    node: str = ""


def dispatch(
    tasks: list[Task], needs: NodeNeeds, home: Path | None, say: Callable[[str], None]
) -> Iterator[tuple[Job, dict[str, bytes] | str]]:
    """Yield each job as it ends, with its files or the reason that it failed.

    Runs are placed here and not by Ray, which promises no sequence and would use refused nodes.
    """
    roster = Roster(needs)
    here = on_node(ray.get_runtime_context().get_node_id())
    restarting = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
    mailbox = cast(Any, restarting(Mailbox)).options(scheduling_strategy=here).remote()
    remote = ray.remote(num_cpus=needs.threads, num_gpus=needs.gpus, max_retries=0)(fill)
    waiting = deque(_Attempt(task) for task in tasks)
    running: dict[Any, _Attempt] = {}
    patient_until = 0.0

    while waiting or running:
        roster.refresh()
        free = Counter(roster.places) - Counter(attempt.node for attempt in running.values())
        while waiting and free:
            attempt = waiting.popleft()
            # The node that a run was lost on still has its saved state.
            node = attempt.node if attempt.node in free else free.most_common(1)[0][0]
            free -= Counter([node])
            placed = remote.options(scheduling_strategy=on_node(node))
            result = placed.remote(attempt.task, needs.threads, home, mailbox)
            running[result] = replace(attempt, node=node)
        if not running:
            if not roster.checking and time.monotonic() > patient_until:
                raise FeatherbenchError(roster.why_empty())
            time.sleep(_POLL_SECONDS)
            continue

        ray.wait(list(running), timeout=_POLL_SECONDS)
        ended = ray.wait(list(running), num_returns=len(running), timeout=0)[0]
        patient_until = time.monotonic() + _GRACE_SECONDS
        for line, notes in ray.get(mailbox.collect.remote()):
            for text in notes:
                note(text)
            say(line)
        for result in ended:
            attempt = running.pop(result)
            job = attempt.task.job
            try:
                outcome = ray.get(result)
            except ray.exceptions.RayError as error:
                if attempt.number < TRIES:
                    note(f"{job.key}: its worker was lost ({type(error).__name__}); trying again.")
                    waiting.appendleft(replace(attempt, number=attempt.number + 1))
                    _await_verdict(attempt.node)
                    continue
                outcome = f"its worker was lost {TRIES} times: {last_line(error)}"
            yield job, outcome


def _await_verdict(node: str) -> None:
    """Wait until a node answers or is declared dead, lest a dying one use up a run's tries."""
    ping = ray.remote(num_cpus=0, max_retries=-1, scheduling_strategy=on_node(node))(lambda: None)
    ray.wait([ping.remote()], timeout=_GRACE_SECONDS)


def uncached_inputs(layout: Layout, keys: list[RunKey]) -> dict[RunKey, Entry]:
    """Return the current dependencies of each run that the run cache lacks."""
    wanted = {str(key): key for key in keys}
    with open_project(layout.root, lock=True) as project:
        stages = {wanted[s.item]: s for s in project.stages(TRAINING_STAGES) if s.item in wanted}
        return {key: stage.inputs() for key, stage in stages.items() if not stage.is_cached}


def cache_run(project: Project, inputs: Entry, files: dict[str, bytes]) -> None:
    """Put a run's files in the run cache.

    The run is kept under the inputs that it was trained on, whatever the study's are by now.
    """
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        project.cache_run(inputs, Path(folder))


def restore_runs(layout: Layout, keys: list[RunKey]) -> list[RunKey]:
    """Bring into the study those that were trained on its inputs as they are now.

    ``dvc repro`` would do the same, but for hundreds of runs it takes longer than training them.
    """
    prepare_for_training(layout)
    wanted = {str(key): key for key in keys}
    with open_project(layout.root, lock=True) as project:
        restored = [s for s in project.stages(TRAINING_STAGES) if s.item in wanted and s.restore()]
        project.record(restored)
    return list(dict.fromkeys(wanted[stage.item] for stage in restored))


@dataclass
class Distributed:
    """The outcome of training runs on a cluster.

    ``changed`` runs were trained on inputs that are no longer the study's.

    ``stopped`` says why the cluster could not go on, and ``seconds`` is the time of each phase.
    """

    recorded: list[RunKey] = field(default_factory=list)
    changed: list[RunKey] = field(default_factory=list)
    failed: dict[RunKey, str] = field(default_factory=dict)
    stopped: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)


def distribute(layout: Layout, address: str | None = None) -> Distributed:
    """Train on the cluster at ``address``, or else on a private one, and enter the runs in DVC."""
    Config.load(layout.root)
    threads = threads_of_a_run()
    if address is not None:
        check_address(address)
    tally = Distributed()
    busy = "Another `featherbench distribute` is running in this study. Wait for it to end."
    with exclusively(layout.scratch / "distribute.lock", busy):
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
    tally: Distributed,
) -> Iterator[RunKey]:
    """Yield each run once it is in the run cache."""
    jobs = longest_first(layout, jobs)
    device = jobs[0].compute.device
    with _cluster(layout, address, device, threads) as home:
        tasks = make_tasks(layout, jobs)
        # ``inputs`` were hashed, and the files sent, between two equal readings of the jobs.
        if read_jobs(layout, [job.key for job in jobs]) != jobs:
            raise FeatherbenchError("the study changed while it was being sent. Run this again.")
        needs = needs_of_a_run(device, threads, still_joining=address is not None)
        note(f"Training {len(jobs)} run(s), each with {needs}.")
        with progress("Runs", len(jobs)) as advance, open_project(layout.root) as project:
            for count, (job, outcome) in enumerate(dispatch(tasks, needs, home, _say), 1):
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
        shutil.rmtree(transfers_folder(layout.scratch), ignore_errors=True)


def _say(line: str) -> None:
    # In a terminal, only what goes to standard error is drawn above the bar.
    print(line, file=sys.stderr if sys.stdout.isatty() else sys.stdout, flush=True)


@contextmanager
def _timed(tally: Distributed, phase: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    tally.seconds[phase] = time.perf_counter() - started
