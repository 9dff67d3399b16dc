import shutil

import pytest

from featherbench.core.versions import PACKAGE
from tests.tiny import commit, run, tiny_study

MODELS = ["tiny_nets:small", "mobilenetv4"]


@pytest.fixture(scope="session")
def reproduced(tmp_path_factory):
    """A committed two-model study after its first `dvc repro`, and that command's output."""
    root = tmp_path_factory.mktemp("reproduced")
    tiny_study(root, {"study.scratch": MODELS, "schedules.scratch.epochs": 2})
    commit(root)
    output = run(root, "dvc", "repro").stdout
    commit(root)
    return root, output


@pytest.fixture
def study(reproduced, tmp_path):
    """A copy of that study to change."""
    return shutil.copytree(reproduced[0], tmp_path / "study", symlinks=True)


@pytest.fixture
def edited_package(tmp_path):
    """`edited_package("analysis")` is a PYTHONPATH whose copy of that layer has changed."""

    def edit(layer):
        copy = shutil.copytree(PACKAGE, tmp_path / layer / "featherbench")
        with (copy / layer / "__init__.py").open("a") as file:
            file.write("# A comment.\n")
        return str(copy.parent)

    return edit
