"""Asking DVC what it would run, and having it run some stages."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from featherbench.core.dvc_adapter import open_project
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import TRAINING_STAGES, Layout
from featherbench.core.study import RunKey, StudyParams
from featherbench.pipeline.inputs import shared_inputs
from featherbench.pipeline.settings import Settings


@dataclass(frozen=True)
class Outlook:
    """Each distinct run once, whether the study holds it, the focus does, or both."""

    done: list[RunKey]
    outstanding: list[RunKey]
    stale_stages: set[str]


def repro(layout: Layout, problem: str, *arguments: str) -> None:
    """DVC prints to standard error. ``problem`` begins the error if it fails."""
    path = str(Path(sys.executable).parent) + os.pathsep + os.environ.get("PATH", "")
    command = [sys.executable, "-m", "dvc", "repro", *arguments]
    environment = os.environ | {"PATH": path}
    if subprocess.run(command, cwd=layout.root, env=environment, stdout=2, check=False).returncode:
        raise FeatherbenchError(f"{problem}, as shown above.")


def prepare_for_training(layout: Layout) -> None:
    """Bring up to date all that the training stages depend on."""
    repro(layout, "The study's inputs could not be prepared", "resolve", "split")


def prepare_dataset(layout: Layout, name: str) -> None:
    """Bring a store and its split up to date, without the weights that ``resolve`` would fetch."""
    for file, record in shared_inputs(Settings.load(layout.root), layout).items():
        record.save(file)
    stages = (f"prepare@{name}", f"split@{name}")
    repro(layout, "The images could not be prepared", "--single-item", *stages)


def outlook(layout: Layout) -> Outlook:
    """What ``dvc repro`` would do next. Call ``prepare_for_training`` first."""
    params = StudyParams.load(layout.root)
    runs = {str(run): run for run in params.study.runs + params.focus_runs}
    with open_project(layout.root, lock=True) as project:
        stale = [stage for stage in project.stages() if stage.would_run()]
    to_train = {stage.item for stage in stale if stage.group in TRAINING_STAGES}
    return Outlook(
        done=[run for key, run in runs.items() if key not in to_train],
        outstanding=[run for key, run in runs.items() if key in to_train],
        stale_stages={stage.name for stage in stale},
    )
