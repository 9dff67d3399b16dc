"""Studies small enough to train in a test."""

import os
import re
import subprocess
import sys
from copy import deepcopy

from ruamel.yaml import YAML

from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.data.prepare import prepare
from featherbench.data.split import split
from featherbench.pipeline.project import preset_text, write_study_files
from featherbench.pipeline.resolve import resolve
from featherbench.training.stage import train_run
from tests.images import write_class_folders

NETS = """
from torch import nn


def small(num_classes, width=8, dropout=0.1):
    return nn.Sequential(
        nn.Conv2d(3, width, 3, stride=2),
        nn.BatchNorm2d(width),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(width, num_classes),
    )


def wide(num_classes):
    return small(num_classes, 16)


def steady(num_classes):
    return small(num_classes, dropout=0)
"""

TINY = {
    "model": "tiny_nets:small",
    "reference": "tiny_nets:small",
    "study.datasets": ["toy"],
    "study.pretrained": [],
    "study.scratch": ["tiny_nets:small"],
    "study.scratch_long": [],
    "weights": {},
    "datasets": {"toy": {"path": "images"}},
    "recipe.lr": 0.02,
    "recipe.batch_size": 8,
    "schedules.pretrained.epochs": 1,
    "schedules.scratch.epochs": 3,
    "compute.device": "cpu",
    "profile.threads": [1],
    "profile.warmup": 1,
    "profile.passes": 3,
    "analysis.pairs": [],
    "analysis.replicates": 1000,
}


def set_params(root, changes):
    """Set dotted keys in a study's params.yaml."""
    yaml = YAML()
    params = yaml.load(root / "params.yaml")
    for dotted, value in changes.items():
        *parents, last = dotted.split(".")
        section = params
        for key in parents:
            section = section[key]
        section[last] = deepcopy(value)
    yaml.dump(params, root / "params.yaml")


def tiny_study(root, changes=None, **images):
    """Write a study of generated images, with `changes` to its params. Nothing is run."""
    write_study_files(root, preset_text("quick"))
    write_class_folders(root / "images", **images)
    (root / "tiny_nets.py").write_text(NETS)
    set_params(root, TINY | (changes or {}))
    return Layout(root)


def prepared_study(root, changes=None, **images):
    """A tiny study that is ready to train, made in this process without DVC."""
    layout = tiny_study(root, changes, **images)
    # A user's module is looked up from the current folder, which a test does not change.
    sys.path.append(str(root))
    resolve(layout)
    for name in Config.load(root).study.datasets:
        prepare(layout, name)
        split(layout, name)
    return layout


def trained_study(root, changes=None, **images):
    """A tiny study with its runs trained, but not profiled or analysed."""
    layout = prepared_study(root, changes, **images)
    for key in Config.load(root).study.runs:
        train_run(layout, key)
    return layout


def run(root, *command, check=True, **environment):
    """Run a command in a study, with its two output streams joined in `stdout`."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=root,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert not check or done.returncode == 0, done.stdout
    return done


def commit(root, message="Work"):
    """Commit everything, making the folder a git repository if it is not one."""
    if not (root / ".git").exists():
        run(root, "git", "init", "--initial-branch=main")
        run(root, "git", "config", "user.name", "Test")
        run(root, "git", "config", "user.email", "test@example.invalid")
    run(root, "git", "add", "--all")
    run(root, "git", "commit", "--allow-empty", "--message", message)


def epochs_in(output):
    """The (run, epoch) of each epoch line."""
    return [(key, int(epoch)) for key, epoch in re.findall(r"(\S+) epoch (\d+)/\d+", output)]


def repro(root, *arguments, **environment):
    return run(root, "dvc", "repro", *arguments, **environment).stdout


def trained(output):
    """Each run once for each time that it was trained."""
    return sorted(key for key, epoch in epochs_in(output) if epoch == 1)


def ran(output):
    return set(re.findall(r"Running stage '(.+)':", output))
