"""Bundles, a kit and a study without DVC, as earlier releases stored them, open whole."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from featherbench.analysis.stage import analyze
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.inference.bundle import load_bundle
from featherbench.pipeline.resolve import resolve
from featherbench.pipeline.upgrade import upgrade
from featherbench.report.stage import report
from featherbench.runs.records import Run, TeacherResult, load_predictions, load_run
from featherbench.runs.search import Search
from tests.stored import unpack_study

RUN = "data/study/runs/tiny_nets:small-toy-scratch-1"


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    root = unpack_study("v1", tmp_path_factory.mktemp("upgraded"))
    with chdir(root):
        list(upgrade(Layout(root)))
    return root


@pytest.fixture
def stored(upgraded, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(upgraded, tmp_path / "study"))
    return Layout(tmp_path / "study")


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_a_bundle_of_each_version_answers_as_it_did(tmp_path, monkeypatch, cli, version):
    if version == 3:
        pytest.importorskip("ncnn")
    name, photos = ("628cb63_taught", "images") if version < 5 else ("628cb63_first_rules", "deep")
    monkeypatch.chdir(unpack_study(name, tmp_path))
    folder = Path(f"bundles/{version}")
    content = json.loads((folder / "bundle.json").read_text())
    assert content.pop("format_version") == version
    assert holds(load_bundle(folder).model_dump(mode="json"), content)
    assert all(content[key] for key in ("rule", "unfamiliar", "fingerprints"))

    then = json.loads(folder.with_suffix(".json").read_text())
    for row in then:
        row.update(confidence=pytest.approx(row["confidence"], abs=1e-4))
    assert json.loads(cli("predict", folder, photos, "--json").stdout) == then


def test_a_bundle_of_the_first_release_answers_as_it_did(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(unpack_study("ae012ee_with_dvc", tmp_path))
    now = json.loads(cli("predict", "bundle", "images", "--json").stdout)
    then = json.loads(Path("bundle_predictions.json").read_text())
    assert len(then) == 60
    for row in then:
        row.update(confidence=pytest.approx(row["confidence"], abs=1e-5))
    assert now == [row | {"unsure": False, "unfamiliar": False} for row in then]


def test_runs_of_each_version_a_search_and_a_teacher_lose_nothing(tmp_path):
    for name in ("628cb63_taught", "628cb63_first_rules"):
        unpack_study(name, tmp_path)
    files = dict.fromkeys(tmp_path.glob("data/study/runs/*/run.json"), Run)
    files |= {tmp_path / "search.json": Search}
    files |= {tmp_path / "data/teacher/toy/teacher.json": TeacherResult}
    versions = set()
    for file, kind in files.items():
        content = json.loads(file.read_text())
        versions.add(content.pop("format_version"))
        assert holds(kind.load(file).model_dump(mode="json"), content), file
    assert versions == {1, 2, 3}


def holds(loaded, stored):
    """Whether every stored value is among the loaded ones."""
    if isinstance(stored, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored))
    return loaded == stored


def test_its_params_resolve_and_its_records_give_its_metrics_and_a_report(stored):
    def metrics():
        return [json.loads(path.read_text()) for path in sorted(stored.metrics.iterdir())]

    expected = metrics()
    shutil.rmtree(stored.analysis)
    resolve(stored)
    assert analyze(stored).runtimes == ["torch", "onnx", "onnx_int8"]
    assert holds(metrics(), expected)
    assert "tiny_nets:wide" in report(stored).read_text()


def test_its_analysis_and_target_profile_serve_select(stored, cli):
    choice = json.loads(cli("select", "--max", "board.cpu_1t_ms=1000", "--json").stdout)
    assert choice["model"] in ("tiny_nets:small", "tiny_nets:wide")


def test_its_checkpoint_store_and_split_give_its_recorded_score(stored, cli):
    done = cli("export", "tiny_nets:small", "--seed", 1, "--out", "again", "--json")
    recorded = load_run(Path(RUN)).test.top1
    assert 100 / 6 < recorded < 100
    assert json.loads(done.stdout)["top1"] == pytest.approx(recorded)
    assert json.loads(done.stdout)["unfamiliar"]["false_flags"] <= 5


def test_its_bundle_labels_its_test_images_as_its_run_did(stored, cli):
    run = load_run(Path(RUN))
    recorded = load_predictions(Path(RUN), "test", run.classes)
    done = cli("predict", "bundle", *(f"images/{name}" for name in recorded.ids), "--json")
    rows = json.loads(done.stdout)
    assert [row["prediction"] for row in rows] == [run.classes[i] for i in recorded.predicted]
    assert [row["confidence"] for row in rows] == pytest.approx(recorded.confidence, abs=1e-2)
    assert {(row["unsure"], row["unfamiliar"]) for row in rows} == {(False, False)}
    assert "from an earlier release" in done.stderr


@pytest.mark.parametrize(
    "name",
    [
        f"{RUN}/run.json",
        "data/datasets/toy/dataset.json",
        "data/splits/toy.csv",
        "data/profiles/study.json",
        "data/runtimes/onnx/runtime.json",
    ],
)
def test_a_record_from_a_later_release_says_to_upgrade(stored, name):
    text = Path(name).read_text()
    newer = (",1\n", ",99\n") if name.endswith("csv") else ('_version": 1', '_version": 99')
    Path(name).write_text(text.replace(*newer))
    with pytest.raises(FeatherbenchError, match=r"version 99.*Upgrade featherbench"):
        analyze(stored)
