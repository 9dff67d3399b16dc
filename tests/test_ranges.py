"""The product works at both ends of the ranges that pyproject.toml states."""

import json
import os
import sys
import tomllib
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock
from packaging.requirements import Requirement

from tests.images import write_class_folders
from tests.profiling.test_static import PUBLISHED
from tests.tiny import TINY, run, set_params

CHECKOUT = Path(__file__).parents[1]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
RANGES = PROJECT["dependencies"]
TOOLS = ["hypothesis", "pytest", "pytest-xdist"]


def lowest(text):
    requirement = Requirement(text)
    (bound,) = (each.version for each in requirement.specifier if each.operator == ">=")
    return f"{requirement.name}=={bound}"


def cache_folder():
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "featherbench-tests")
    return Path(os.environ.get("FEATHERBENCH_TEST_ENVS") or default).expanduser().resolve()


def install(folder, requirements, options):
    """Install this checkout, in the environment of the last run if its requirements are these."""
    stamp, key = folder / "requirements.json", json.dumps([sys.version, *requirements])
    if not stamp.is_file() or stamp.read_text() != key:
        run(CHECKOUT, sys.executable, "-m", "venv", "--clear", folder)
        stamp.write_text(key)
    pip = [folder / "bin" / "python", "-m", "pip"]
    # pip always reinstalls a package that is given as a folder.
    run(CHECKOUT, *pip, "install", "--no-compile", ".", *options, *TOOLS, PYTHONPATH="")
    print(run(CHECKOUT, *pip, "list", "--format=freeze", PYTHONPATH="").stdout)


@pytest.fixture(params=["lowest", "newest"])
def installed(request, tmp_path):
    """`installed(folder, "dvc", "repro")` runs a command with only that environment's packages."""
    folder = cache_folder() / request.param
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if request.param == "lowest":
            pins = [lowest(text) for text in RANGES]
            install(folder, pins, pins)
        else:
            install(folder, RANGES, ["--upgrade", "--upgrade-strategy=eager"])
        there = partial(run, PATH=f"{folder / 'bin'}{os.pathsep}{os.defpath}", PYTHONPATH="")
        where = there(tmp_path, "python", "-c", "import featherbench as f; print(f.__file__)")
        assert where.stdout.startswith(str(folder))
        yield there


def test_every_dependency_has_a_lower_bound_and_a_tested_version_in_its_range():
    lines = (CHECKOUT / "requirements.txt").read_text().lower().replace("_", "-").splitlines()
    tested = dict(line.split("==") for line in lines if not line.startswith("#"))
    for text in RANGES:
        assert tested[lowest(text).partition("==")[0]] in Requirement(text).specifier, text


@pytest.mark.slow
@pytest.mark.xdist_group("ranges")
def test_a_fresh_install_runs_a_study_and_ships_its_model(installed, tmp_path):
    def answer(*arguments):
        installed(root, "sh", "-c", 'featherbench "$@" --json > ../answer.json', "-", *arguments)
        return json.loads((tmp_path / "answer.json").read_text())

    root, images = tmp_path / "study", write_class_folders(tmp_path / "toy", size=32)
    installed(tmp_path, "featherbench", "init", root, "--data", images)
    changes = {key: value for key, value in TINY.items() if key.startswith(("profile", "compute"))}
    changes |= {
        "model": "mobilenetv4",
        "reference": "squeezenet",
        "schedule": "scratch",
        "study.pretrained": [],
        "study.scratch": ["mobilenetv4", "squeezenet"],
        "schedules.scratch.epochs": 2,
        "recipe.batch_size": 8,
        "image_size": 64,
        "analysis.replicates": 1000,
    }
    set_params(root, changes)
    assert "2 to train" in installed(root, "featherbench", "plan").stdout
    installed(root, "dvc", "repro")
    costs = json.loads((root / "metrics" / "resources.json").read_text())
    # fvcore gives 16,547,840 with 10 classes, and each class takes 1,280.
    assert costs["mobilenetv4"]["gmacs"] * 1e9 == pytest.approx(16_547_840 - 7 * 1280, rel=1e-5)
    assert (root / "plots" / "report.html").is_file()

    chosen = answer("select", "--max", "params=1e6")["candidates"]
    assert {(candidate["model"], candidate["runtime"]) for candidate in chosen} == {
        ("squeezenet", "onnx"),
        ("squeezenet", "onnx_int8"),
    }
    # An old typer beside a new click lets a required argument go missing.
    assert "Missing argument" in installed(root, "featherbench", "predict", check=False).stdout
    written = answer("export", "mobilenetv4", "--out", "bundle", "--int8")
    assert written["classifier"]["agreement"] == 100
    labels = answer("predict", "bundle", images)
    assert len(labels) == 60
    assert {label["prediction"] for label in labels} <= {"class_0", "class_1", "class_2"}

    expected = {name: gmacs for name, (_, gmacs) in PUBLISHED.items()} | {"vit_b_32": 4.413}
    counted = {row["model"]: row["gmacs"] for row in answer("profile", *expected, "--static")}
    assert counted == pytest.approx(expected, rel=1e-3)

    tests = ["tests/core/test_dvc_adapter.py", f"--basetemp={tmp_path / 'tests'}"]
    installed(CHECKOUT, "pytest", "-p", "no:cacheprovider", *tests)
