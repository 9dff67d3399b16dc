import json
import shlex
import sys
import sysconfig

import pytest

from featherbench.core import dvc_adapter
from featherbench.core.config import Config
from featherbench.pipeline.project import preset_text
from tests.images import write_class_folders
from tests.tiny import run, set_params


def test_without_data_init_writes_quick_and_none_of_our_source(tmp_path, cli):
    done = cli("init", root := tmp_path / "my study")
    assert f"cd {shlex.quote(str(root))}" in done.stdout
    assert "dvc repro" in done.stdout
    assert (root / "params.yaml").read_text() == preset_text("quick")
    assert not list(root.rglob("*.py"))
    assert "dvc.yaml" in run(root, "git", "ls-files").stdout
    assert run(root, "dvc", "config", "core.analytics").stdout.strip() == "false"


@pytest.mark.parametrize(
    ("folder", "name"), [("Mes été: #1 ${x}", "mes_ete_1_x"), ("2024", "2024"), ("写真", "photos")]
)
@pytest.mark.parametrize("preset", [[], ["--preset", "paper"]])
def test_with_data_that_data_is_the_only_dataset(tmp_path, cli, folder, name, preset):
    images = write_class_folders(tmp_path / folder, per_class=1)
    assert cli("init", tmp_path / "study", "--data", images, *preset).returncode == 0
    settings = Config.load(tmp_path / "study")
    assert settings.study.datasets == list(settings.datasets) == [name]
    assert settings.datasets[name].path == f"../{folder}"
    assert settings.image_size == (224 if preset else 160)
    assert "# names from the datasets section" in (tmp_path / "study" / "params.yaml").read_text()


def test_images_inside_the_study_get_a_relative_path_and_stay_out_of_git(tmp_path, cli):
    cli("init", tmp_path, "--data", write_class_folders(tmp_path / "photos [1]", per_class=1))
    assert Config.load(tmp_path).datasets["photos_1"].path == "photos [1]"
    assert "photos" not in run(tmp_path, "git", "status", "--porcelain").stdout


@pytest.mark.parametrize("name", ["params.yaml", ".gitignore", "data"])
def test_init_overwrites_nothing(tmp_path, cli, name):
    (tmp_path / name).write_text("mine")
    done = cli("init", tmp_path)
    assert (done.returncode, name in done.stderr) == (2, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


@pytest.mark.parametrize(
    "options", [["--data", "absent"], ["--preset", "custom"], ["--preset", "x"]]
)
def test_a_mistake_makes_no_folder(tmp_path, cli, options):
    assert cli("init", tmp_path / "study", *options).returncode == 2
    assert not list(tmp_path.iterdir())


def test_where_dvc_cannot_write_its_indexes_they_go_into_the_study(tmp_path, cli, monkeypatch):
    monkeypatch.delenv("DVC_SITE_CACHE_DIR", raising=False)
    (blocked := tmp_path / "read-only").mkdir()
    monkeypatch.setattr(dvc_adapter, "site_cache_dir", lambda: str(blocked / "dvc"))
    monkeypatch.setattr("os.access", lambda path, *_, **__: path != blocked)
    cli("init", root := tmp_path / "study")
    with dvc_adapter.open_project(root):
        assert (root / ".featherbench/dvc/repo").is_dir()
    assert run(root, "git", "status", "--porcelain").stdout == ""


def install(how, checkout, folder):
    """Install featherbench alone in a new environment, which borrows its dependencies from ours."""
    run(folder, sys.executable, "-m", "venv", "env")
    (packages,) = folder.glob("env/lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    if how == "wheel":
        run(folder, sys.executable, "-m", "build", "--outdir", "dist", checkout)
        (source,) = folder.glob("dist/*.whl")
    else:
        source = f"git+{checkout.as_uri()}"
    run(folder, "env/bin/pip", "install", "--no-deps", "--ignore-installed", source)
    where = run(folder, "env/bin/python", "-c", "import featherbench as f; print(f.__file__)")
    assert where.stdout.startswith(str(packages))
    return folder / "env" / "bin"


@pytest.mark.slow
@pytest.mark.parametrize(("how", "data"), [("wheel", "embedded"), ("git", "flowers")])
def test_an_installed_package_runs_a_study(tmp_path, pytestconfig, request, how, data):
    options, changes = [], {"study.scratch": [], "study.scratch_long": []}
    if data == "flowers":
        options = ["--data", request.getfixturevalue("real_data") / "flowers.zip"]
    scripts = install(how, pytestconfig.rootpath, tmp_path)
    path = {"PATH": f"{scripts}:/usr/bin:/bin"}
    run(tmp_path, scripts / "featherbench", "init", root := tmp_path / "étude 1", *options, **path)
    changes |= {
        "model": "resnet18",
        "schedule": "pretrained",
        "study.pretrained": ["resnet18"],
        "schedules.pretrained.epochs": 2,
        "image_size": 96 if options else 32,
        "profile.passes": 5,
    }
    set_params(root, changes)
    plan = run(root, scripts / "featherbench", "plan", **path).stdout
    assert "1 to train" in plan
    assert "Early stopping" not in plan
    run(root, scripts / "python", "-m", "dvc", "repro", **path)
    (scores,) = json.loads((root / "metrics" / "study.json").read_text()).values()
    assert scores["pretrained"]["resnet18"]["top1"] > 50
    assert (scores["pretrained"]["resnet18"]["top5"] is None) == (data == "flowers")
    assert (root / "plots" / "report.html").is_file()
