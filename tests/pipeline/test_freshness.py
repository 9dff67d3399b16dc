"""Whether results are current, as `select`, `export` and `Study` tell it."""

import json
import shutil
import sys

import pytest

from featherbench import Study
from featherbench.analysis.results import RESULTS_FILE, Results
from featherbench.core.layout import Layout
from featherbench.pipeline import resolve, stages
from tests.tiny import commit, ran, repro, run, set_params

pytestmark = pytest.mark.xdist_group("workflows")

SMALL = "tiny_nets:small"


def verdict(study):
    found = Study(study).select()
    of_the_model = {finding["text"] for finding in found["findings"]}
    warnings = [each for each in found["warnings"] if each not in of_the_model]
    assert found["current"] == (not warnings)
    return " ".join(warnings)


def append(file, text):
    file.write_text(file.read_text() + text)


def setting(changes):
    return lambda study: set_params(study, changes)


def unrecord(study):
    lock = study / "dvc.lock"
    lock.write_text(lock.read_text().replace("  scratch@mobilenetv4", "  gone@mobilenetv4"))


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (setting({"recipe.lr": 0.5}), 'a change to "recipe".'),
        (setting({"compute.precision": "fp32"}), 'a change to "compute.precision".'),
        (lambda s: next((s / "images").rglob("*.png")).unlink(), 'a change to "datasets.toy".'),
        (lambda s: append(s / "tiny_nets.py", "EDITED = 1\n"), f'a change to "{SMALL}"'),
        (lambda s: append(s / "data/profiles/study.json", " "), "data/profiles/study.json"),
        (lambda s: (s / "dvc.lock").unlink(), "There is no dvc.lock"),
        (lambda s: shutil.rmtree(s / "data/inputs"), "stopped early"),
        (unrecord, 'no record of "scratch@mobilenetv4-toy-scratch-42"'),
        (lambda s: shutil.rmtree(s / ".dvc"), "Could not check"),
    ],
)
def test_what_repro_would_redo_is_not_current(study, edit, reason):
    edit(study)
    assert reason in verdict(study)


def test_edits_that_change_no_result_leave_it_current(study):
    (study / "images").rename(study / "moved")
    harmless = {"analysis.replicates": 2000, "schedules.pretrained.epochs": 7, "model": "resnet18"}
    set_params(study, harmless | {"datasets.toy.path": "moved", "compute.device": "auto"})
    set_params(study, {"datasets.toy.skip_unreadable": True})
    assert verdict(study) == ""


def test_the_order_of_budgets_is_among_what_the_analysis_depends_on(study, monkeypatch):
    monkeypatch.chdir(study)
    budgets = {"any": {"params": 1e9}, "tiny": {"params": 999}}
    for order in (budgets, dict(reversed(budgets.items()))):
        set_params(study, {"budgets": order})
        stages.repro(Layout(study), "It failed", "analyze")
        results = Results.load(Layout(study).analysis / RESULTS_FILE)
        assert results.leading("toy").budget == next(iter(order))


def test_an_edit_to_a_file_that_a_model_imports_makes_its_runs_stale(study, monkeypatch):
    monkeypatch.chdir(study)
    (study / "blocks.py").write_text("WIDTH = 8\n")
    append(study / "tiny_nets.py", "from blocks import WIDTH\n")
    stages.repro(Layout(study), "It failed", "runtime", "profile", "train_focus")
    assert verdict(study) == ""
    (study / "blocks.py").write_text("WIDTH = 16\n")
    assert f'a change to "{SMALL}"' in verdict(study)
    stages.prepare_for_training(Layout(study))
    assert [key.model for key in stages.outlook(Layout(study)).outstanding] == [SMALL]


def test_an_edited_target_is_not_current(study, monkeypatch):
    monkeypatch.chdir(study)
    (study / "pi.csv").write_text("model,latency_ms\nmobilenetv4,2\n")
    set_params(study, {"targets": {"pi": "pi.csv"}})
    resolve.resolve(Layout(study))
    assert verdict(study) == ""
    (study / "pi.csv").write_text("model,latency_ms\nmobilenetv4,9\n")
    assert 'a change to "targets.pi".' in verdict(study)


def test_another_machine_is_named_in_the_json_and_on_the_card(study, cli, monkeypatch):
    other = resolve.describe_machine().model_copy(update={"cpu": "another"})
    monkeypatch.setattr(resolve, "describe_machine", lambda: other)
    monkeypatch.chdir(study)
    for command in (["select"], ["export", SMALL, "--out", "bundle"]):
        done = cli(*command, "--json")
        assert json.loads(done.stdout)["current"] is False
        assert "measured on another machine" in done.stderr
    assert "measured on another machine" in (study / "bundle/README.md").read_text()
    assert json.loads((study / "bundle/bundle.json").read_text())["current"] is False


@pytest.mark.slow
def test_a_teammate_without_the_moved_photos_selects_and_exports(study, tmp_path):
    run(study, "git", "rm", "-r", "--cached", "images")
    (study / "images").rename(tmp_path / "photos")
    set_params(study, {"datasets.toy.path": str(tmp_path / "photos")})
    repro(study, "resolve")
    (study / "notes.txt").write_text("Tracked by a .dvc file.")
    run(study, "dvc", "add", "notes.txt")
    run(study, "dvc", "remote", "add", "--default", "team", tmp_path / "remote")
    commit(study)
    run(study, "dvc", "push")
    shutil.rmtree(tmp_path / "photos")
    run(tmp_path, "git", "clone", study, clone := tmp_path / "clone")
    run(clone, "dvc", "pull")
    assert verdict(clone) == ""
    assert Study(clone).export(SMALL, tmp_path / "bundle")["current"] is True
    assert ran(repro(clone)) == {"resolve", "summary"}


def test_a_study_object_gives_what_the_commands_and_metrics_give(study, cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    opened = Study("study")
    frame = opened.results().set_index("model")
    scores = json.loads((study / "metrics/study.json").read_text())["toy"]["scratch"]
    costs = json.loads((study / "metrics/resources.json").read_text())
    assert frame["top1"].to_dict() == pytest.approx({m: s["top1"] for m, s in scores.items()}, 1e-4)
    assert frame["params"].to_dict() == {model: own["params"] for model, own in costs.items()}
    assert frame["top5"].isna().all()
    assert frame.attrs["current"]
    chosen = opened.select({"params": 999})
    assert opened.export(chosen["model"], "bundle")["top1"] == frame.loc[SMALL, "top1"]
    assert (tmp_path / "bundle/model.onnx").exists()
    monkeypatch.chdir(study)
    assert chosen == json.loads(cli("select", "--max", "params=999", "--json").stdout)
    set_params(study, {"recipe.lr": 0.5})
    with pytest.warns(UserWarning, match="recipe"):
        assert not opened.results().attrs["current"]


def test_two_studies_in_one_process_each_get_their_own_module(study, tmp_path):
    other = shutil.copytree(study, tmp_path / "other")
    append(other / "tiny_nets.py", "WHOSE = 'other'\n")
    for root, whose in ((study, None), (other, "other"), (study, None)):
        shutil.rmtree(root / ".featherbench")  # A cached export would need no module.
        assert Study(root).export(SMALL, tmp_path / "bundle")["current"] == (whose is None)
        assert getattr(sys.modules["tiny_nets"], "WHOSE", None) == whose


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: Study(study / "nowhere"), "is not a folder"),
        (lambda study: Study(study.parent), "no params.yaml"),
        (lambda study: Study(study).select({"parms": 1}), 'Did you mean "params"'),
        (lambda study: Study(study).select({"params": "5"}), "Give a number above 0"),
        (lambda study: Study(study).export(SMALL), "needs a folder"),
        (lambda study: Study(study).select("params=5"), "give resources and limits"),
    ],
)
def test_a_mistaken_call_raises_our_error(study, call, message):
    with pytest.raises(ValueError, match=message):
        call(study)
