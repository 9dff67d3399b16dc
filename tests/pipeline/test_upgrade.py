"""A study as the first release left it, with its lock file and DVC cache, in today's hands."""

import json
import re
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from featherbench.core.config import Config, Recipe
from featherbench.core.layout import Layout
from featherbench.pipeline.project import PIPELINE_FILE
from featherbench.pipeline.resolve import resolve
from featherbench.pipeline.stages import outlook
from tests.tiny import commit, ran, repro, run, set_params, trained

WIDE = "tiny_nets:wide"


@pytest.fixture
def old(tmp_path, monkeypatch):
    """It has three study runs, and an earlier focus run of tiny_nets:steady in its run cache."""
    root = tmp_path / "old"
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "v1_with_dvc.zip", root)
    commit(root)
    monkeypatch.chdir(root)
    return root


def load(path):
    return YAML(typ="safe").load(path)


def files(root):
    found = (p for p in root.rglob("*") if p.is_file() and ".dvc/tmp" not in p.as_posix())
    return {path: path.read_bytes() for path in found}


def to_train(root):
    resolve(Layout(root))
    return sorted(map(str, outlook(Layout(root)).outstanding))


def test_it_trains_nothing_before_or_after_upgrade_and_then_only_a_new_seed(old, cli):
    def check():
        output = repro(old)
        assert {name for name in ran(output) if "toy" in name} <= {"prepare@toy", "teacher@toy"}
        assert load(old / "metrics/study.json") == scores
        assert json.loads(cli("select", "--json").stdout)["current"] is True
        exported = json.loads(cli("export", WIDE, "--out", old.parent / "new", "--json").stdout)
        assert exported["top1"] == pytest.approx(scores["toy"]["scratch"][WIDE]["top1"], abs=1e-3)
        return ran(output)

    scores = load(old / "metrics/study.json")
    check()
    assert cli("upgrade").returncode == 0
    assert check() == {"resolve", "teacher@toy", "analyze", "report"}
    set_params(old, {"study.seeds": [42, 7]})
    assert to_train(old) == [
        "tiny_nets:small-toy-pretrained-7",
        "tiny_nets:small-toy-scratch-7",
        f"{WIDE}-toy-scratch-7",
    ]
    assert trained(repro(old, "train")) == ["tiny_nets:small-toy-pretrained-7"]


@pytest.mark.slow
def test_corrected_reading_keeps_the_store_when_its_photos_are_absent(old):
    before = {path.name: path.read_bytes() for path in (old / "data/datasets/toy").iterdir()}
    shutil.rmtree(old / "images")
    output = repro(old, "scratch")
    assert ran(output) == {"resolve", "prepare@toy"}, output
    assert {p.name: p.read_bytes() for p in (old / "data/datasets/toy").iterdir()} == before


def test_its_bundle_predicts_as_it_did(old, cli):
    now = json.loads(cli("predict", "bundle", "images", "--json").stdout)
    then = json.loads((old / "bundle_predictions.json").read_text())
    assert len(then) == 60
    for row in then:
        row.update(confidence=pytest.approx(row["confidence"], abs=1e-5))
    assert now == [row | {"unsure": False, "unfamiliar": False} for row in then]


def test_upgrade_gives_todays_pipeline_and_does_nothing_the_second_time(old, cli):
    settings, params = Config.load(old), (old / "params.yaml").read_text()
    (old / "plots/templates/curves.json").write_text("{}")
    (old / "plots/templates/confusion.json").unlink()
    said = cli("upgrade").stdout
    for name in ("dvc.yaml", "dvc.lock", "run cache", "image_fit", "variants", "curves.json.1.bak"):
        assert name in said
    assert load(old / "dvc.yaml") == load(PIPELINE_FILE)
    assert Config.load(old) == settings
    lines = iter((old / "params.yaml").read_text().splitlines())
    assert all(line in lines for line in params.splitlines())
    assert not run(old, "git", "diff", "plots/templates").stdout

    before = files(old)
    assert cli("upgrade").stdout == "This study is already up to date.\n"
    assert files(old) == before


def test_upgrade_keeps_stale_runs_stale_and_earlier_experiments_restorable(old, cli):
    set_params(old, {"schedules.pretrained.epochs": 2, "compute.device": "auto"})
    set_params(old, {"model": "tiny_nets:steady"})
    shutil.rmtree(old / "images")
    assert "featherbench upgrade" in cli("select").stderr
    assert cli("upgrade").returncode == 0
    assert to_train(old) == ["tiny_nets:small-toy-pretrained-42"]
    set_params(old, {"compute.precision": "auto"})
    assert len(to_train(old)) == 4


def test_upgrade_keeps_the_users_stages_comments_and_line_endings(old, cli):
    pipeline, params = old / "dvc.yaml", old / "params.yaml"
    own = "  mine:  # my stage\n    cmd: 'echo \"hi\"'\n    params: [compute]\n\nplots:"
    text = pipeline.read_text().replace("plots:", own)
    text = text.replace("- compute\n", "- compute  # beside\n          # below\n")
    text = text.replace("code/stats.json\n", "code/stats.json  # first\n      - tiny_nets.py\n", 1)
    pipeline.write_text(
        text.replace(
            "code/core.json\n      - data/inputs/code/m",
            "code/core.json  # top\n      - data/inputs/code/m",
            1,
        )
    )
    params.write_text(params.read_text().rstrip(), encoding="utf-8-sig", newline="\r\n")
    before = params.read_bytes()
    assert cli("upgrade").returncode == 0
    for kept in (own, "# beside", "# below", "# first", "# top", "- tiny_nets.py", "<<: *train"):
        assert kept in pipeline.read_text()
    assert params.read_bytes().count(b"\n") == params.read_bytes().count(b"\r\n")
    assert params.read_bytes().startswith(before[:200])
    assert to_train(old) == []


def test_keys_that_a_stage_would_hash_are_comments_that_change_nothing_when_taken_up(old, cli):
    params = old / "params.yaml"
    recipe, settings = load(params)["recipe"], Config.load(old)
    assert "recipe.fine_tune as a comment" in cli("upgrade").stdout
    assert load(params)["recipe"] == recipe
    params.write_text(re.sub(r"(?m)^  # (\w+:)", r"  \1", params.read_text()))
    assert set(load(params)["recipe"]) == set(Recipe.model_fields)
    assert Config.load(old) == settings


@pytest.mark.parametrize("name", ["dvc.yaml", "dvc.lock", "params.yaml"])
def test_a_file_that_cannot_be_read_stops_upgrade_before_it_writes(old, cli, name):
    (old / name).write_text("<<<<<<< HEAD\na: [\n")
    before = files(old)
    done = cli("upgrade")
    assert (done.returncode, f"{name} is not valid YAML" in done.stderr) == (2, True)
    assert files(old) == before


def test_moved_weights_retrain_nothing_and_other_weights_do(old, cli):
    (old / "start.safetensors").rename(old / "moved.safetensors")
    set_params(old, {"weights": {"tiny_nets:small": "moved.safetensors"}})
    assert to_train(old) == []
    content = bytearray((old / "moved.safetensors").read_bytes())
    content[-4] ^= 1
    (old / "moved.safetensors").write_bytes(content)
    assert '"tiny_nets:small"' in cli("select").stderr
    assert to_train(old) == ["tiny_nets:small-toy-pretrained-42"]
