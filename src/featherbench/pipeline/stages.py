"""Asking DVC what it would run, and having it run some stages."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.stage.cache import RunCacheNotFoundError
from dvc_data.hashfile.hash_info import HashInfo

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.study import RunKey, StudyParams

TRAINING_STAGES = ("train", "scratch", "scratch_long", "train_focus")


@dataclass(frozen=True)
class Outlook:
    """Each distinct run once, whether the study holds it, the focus does, or both."""

    done: list[RunKey]
    outstanding: list[RunKey]
    stale_stages: set[str]


def prepare_for_training(layout: Layout) -> None:
    """Bring up to date all that the training stages depend on. DVC prints to standard error."""
    path = str(Path(sys.executable).parent) + os.pathsep + os.environ.get("PATH", "")
    command = [sys.executable, "-m", "dvc", "repro", "resolve", "split"]
    environment = os.environ | {"PATH": path}
    if subprocess.run(command, cwd=layout.root, env=environment, stdout=2, check=False).returncode:
        raise FeatherbenchError("The study's inputs could not be prepared, as shown above.")


@contextmanager
def locked_repo(layout: Layout) -> Iterator[Any]:
    try:
        with Repo(str(layout.root)) as repo, repo.lock:
            yield repo
    except DvcException as error:
        raise FeatherbenchError(f"DVC cannot use this study: {error}") from None


def outlook(layout: Layout) -> Outlook:
    """What ``dvc repro`` would do next. Call ``prepare_for_training`` first."""
    params = StudyParams.load(layout.root)
    runs = {str(run): run for run in params.study.runs + params.focus_runs}
    with locked_repo(layout) as repo:
        stale = {stage.name for stage in repo.index.stages if _would_run(stage)}
    names = (name.partition("@") for name in stale)
    to_train = {key for group, _, key in names if group in TRAINING_STAGES}
    return Outlook(
        done=[run for key, run in runs.items() if key not in to_train],
        outstanding=[run for key, run in runs.items() if key in to_train],
        stale_stages=stale,
    )


def _would_run(stage: Any) -> bool:
    """Whether a stage is stale, and neither its lock entry nor the run cache can restore it."""
    if not stage.changed():
        return False
    if not all(dependency.exists for dependency in stage.deps):
        return True
    if stage.changed_stage() or stage.changed_deps():
        # A dry restore looks a run up by the hashes in memory, which are still the lock's.
        stage.save_deps()
        for output in stage.outs:
            output.hash_info = HashInfo()
    try:
        stage.repo.stage_cache.restore(stage, dry=True)
    except RunCacheNotFoundError:
        return True
    return False
