"""What git gets of a study, in a repository of its own or inside another."""

import base64
import json
import re
import shutil
from pathlib import Path

import pytest

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout, without_folders
from featherbench.pipeline import stages
from featherbench.pipeline.repository import commit_study, record_path, shareable_path
from tests.images import write_class_folders
from tests.tiny import NETS, TINY, commit, run, set_params, trained

USER = "zelda"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home" / USER).mkdir(parents=True)
    (folder / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    monkeypatch.setenv("HOME", str(folder))
    return folder


def git(root, *arguments):
    return run(root, "git", *arguments).stdout.splitlines()


def tiny(root):
    """Give a study that `init` made the settings of a tiny one."""
    (root / "tiny_nets.py").write_text(NETS)
    own = {key: value for key, value in TINY.items() if not key.endswith("datasets")}
    set_params(root, own | {"schedules.scratch.epochs": 1, "recipe.lr": 0.0001})


def photos_of(root):
    (dataset,) = Config.load(root).datasets.values()
    return Layout(root).user_path(dataset.path)


def test_neither_git_nor_the_report_gets_a_path_a_name_or_a_photo(tmp_path, home, cli, monkeypatch):
    photos = write_class_folders(home / "pictures")
    for file in list(photos.rglob("*.png")):
        file.rename(file.with_stem(f"patient{file.parent.name[-1]}{file.stem}"))
    shutil.copyfile(photos / "class_0/patient0000.png", photos / "class_0/patient0copy.png")
    (photos / "class_1/patient1broken.png").write_text("not an image")
    cli("init", root := tmp_path / "study", "--data", photos, "--preset", "quick")
    tiny(root)
    set_params(root, {"datasets.pictures.skip_unreadable": True})
    monkeypatch.chdir(root)
    stages.repro(Layout(root), "It failed")
    assert commit_study(root, "Run it")
    assert git(root, "status", "--porcelain") == ["?? tiny_nets.py"]

    taken = git(root, "ls-files")
    assert {"ledger/pictures.csv", "dvc.lock", "plots/data/confusion.json"} < set(taken)
    pages = {name: (root / f"plots/{name}.html").read_text() for name in ("report", "photos")}
    embedded = r"data:image/png;base64,([^\"]+)"
    texts = {name: (root / name).read_text() for name in taken}
    for name, text in (texts | {"report": re.sub(embedded, "", pages["report"])}).items():
        assert not re.search(rf"{USER}|patient|{re.escape(tmp_path.name)}", text), name
    figures = {file.read_bytes() for file in (root / "plots/figures").glob("*.png")}
    shown = {k: set(map(base64.b64decode, re.findall(embedded, v))) for k, v in pages.items()}
    assert shown["report"] <= figures
    assert shown["photos"] - figures
    assert "patient1broken.png" in pages["photos"]


@pytest.mark.parametrize(
    ("study", "photos", "recorded"),
    [
        (f"home/{USER}/work/study", f"home/{USER}/cats", "../../cats"),
        ("study", f"home/{USER}/cats", "@local/cats"),
        (f"home/{USER}/study", f"media/{USER.upper()}-usb/cats", "@local/cats"),
        ("study", f"{USER}2024", "@local/photos"),
    ],
)
def test_a_study_finds_its_photos_though_it_moves(tmp_path, cli, study, photos, recorded):
    root, photos = tmp_path / study, write_class_folders(tmp_path / photos, per_class=1)
    assert cli("init", root, "--data", photos).returncode == 0
    assert [each.path for each in Config.load(root).datasets.values()] == [recorded]
    assert run(root, "git", "grep", "-i", USER, check=False).stdout == ""
    assert git(root, "status", "--porcelain") == []
    assert photos_of(root) == photos
    (moved := tmp_path / "a/b/c/d/e").mkdir(parents=True)
    assert photos_of(root.rename(moved / "study")) == photos


def test_a_path_that_shares_only_the_root_with_the_study_is_not_spelled_out(tmp_path):
    assert shareable_path(tmp_path, Path("/elsewhere/cats.zip")) == "@local/cats.zip"
    assert record_path(tmp_path, Path("/one/cats")) != record_path(tmp_path, Path("/two/cats"))


def test_photos_of_one_name_stay_apart_and_a_table_is_named_from_its_folder(tmp_path, home, cli):
    photos, more = (write_class_folders(home / each / "cats", per_class=1) for each in "ab")
    rows = (f"class_{number}/000.png,kind{number}\n" for number in range(3))
    (table := photos / "labels.csv").write_text("path,label\n" + "".join(rows))
    options = ["--data", photos, "--unlabelled", more, "--labels", table]
    cli("init", root := tmp_path / "study", *options)
    dataset, layout = Config.load(root).datasets["cats"], Layout(root)
    assert [layout.user_path(each) for each in (dataset.path, dataset.unlabelled)] == [photos, more]
    assert dataset.labels == "labels.csv"


def test_the_photos_of_a_table_in_the_study_stay_out_of_git(tmp_path, cli):
    write_class_folders((root := tmp_path / "study") / "scans", per_class=1)
    rows = (f"scans/class_{number}/000.png,kind{number}\n" for number in range(3))
    (root / "labels.csv").write_text("path,label\n" + "".join(rows))
    assert cli("init", root, "--data", root / "labels.csv").returncode == 0
    assert git(root, "status", "--porcelain") == []


def test_a_clone_without_the_photos_says_where_to_name_them(tmp_path, home, cli):
    photos = write_class_folders(home / "cats")
    cli("init", tmp_path / "study", "--data", photos)
    git(tmp_path, "clone", "study", "clone")
    with pytest.raises(FeatherbenchError, match=r"datasets\.cats\.path: @local/cats does not"):
        stages.prepare_dataset(layout := Layout(tmp_path / "clone"), "cats")
    (layout.root / "paths.local.json").write_text(json.dumps({"@local/cats": "~/cats"}))
    stages.prepare_dataset(layout, "cats")
    assert layout.split("cats").exists()


@pytest.fixture
def outer(tmp_path):
    """A repository with work in progress, and rules that would hide parts of a study."""
    (root := tmp_path / "outer").mkdir()
    (root / ".gitignore").write_text("data/\n*.csv\n*.lock\n/scratch\n/photos\n")
    (root / "app.py").write_text("one")
    commit(root)
    (root / "app.py").write_text("two")
    git(root, "add", "app.py")
    (root / "ml").mkdir()
    (root / "ml/notes.txt").write_text("mine")
    write_class_folders(root / "photos")
    return root


def test_a_study_joins_the_repository_that_holds_it_and_commits_only_itself(outer, cli):
    done = cli("init", root := outer / "ml/study", "--data", outer / "photos")
    assert "joins the git repository" in done.stderr
    assert not (root / ".git").exists()
    stages.prepare_dataset(Layout(root), "photos")
    assert "?? ml/study/ledger/" in git(outer, "status", "--porcelain")
    assert commit_study(root, "Split")
    assert git(outer, "status", "--porcelain") == ["M  app.py", "?? ml/notes.txt"]
    git(outer.parent, "clone", "outer", "clone")
    clone = outer.parent / "clone"
    assert (clone / "app.py").read_text() == "one"
    for name in ("ledger/photos.csv", "dvc.lock", "data/study/.gitignore", ".dvc/config"):
        assert (clone / "ml/study" / name).read_bytes() == (root / name).read_bytes()
    assert Config.load(root).datasets["photos"].path == "../../photos"


def test_a_study_that_the_outer_repository_ignores_gets_its_own(outer, cli):
    before = git(outer, "log", "--oneline")
    cli("init", root := outer / "scratch/study")
    assert "dvc.yaml" in git(root, "ls-files")
    assert ((root / ".git").is_dir(), git(outer, "log", "--oneline")) == (True, before)


def test_a_study_can_start_at_the_top_of_a_new_repository(tmp_path, cli):
    git(tmp_path, "init", "new")
    assert cli("init", tmp_path / "new").returncode == 0
    assert len(git(tmp_path / "new", "log", "--oneline")) == 1


@pytest.mark.slow
def test_experiments_metrics_and_upgrade_work_from_a_subfolder(outer, cli):
    cli("init", root := outer / "ml/study", "--data", outer / "photos", "--preset", "quick")
    tiny(root)
    run(root, "dvc", "repro")
    commit(outer)
    assert "already up to date" in run(root, "featherbench", "upgrade").stdout
    for flags, model in ((["--temp"], "tiny_nets:steady"), ([], "tiny_nets:wide")):
        output = run(root, "dvc", "exp", "run", *flags, "-S", f"model={model}").stdout
        assert trained(output) == [f"{model}-photos-scratch-42"]
        assert "is not here" not in output
    diff = json.loads(run(root, "dvc", "metrics", "diff", "--json").stdout)
    assert diff["metrics/focus.json"]["params"]["diff"] > 0


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("importing /srv/ann/nets.py failed", "importing nets.py failed"),
        (r"no file 'C:\\Users\\ann\\w.pt'", "no file 'w.pt'"),
        ("~/weights/w.pt", "w.pt"),
        *((same, same) for same in ("timm/resnet18", "https://a.org/b/c.pth", "3 / 4", "a/b/c")),
    ],
)
def test_a_message_for_others_loses_its_folders(text, shared):
    assert without_folders(text) == shared
