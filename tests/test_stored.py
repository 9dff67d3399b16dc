"""A study and a bundle as format version 1 stored them. Every release must open them whole."""

import json
import shutil
from pathlib import Path

import pytest

from featherbench.analysis.stage import analyze
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.pipeline.resolve import resolve
from featherbench.report.stage import report
from featherbench.runs.records import load_predictions, load_run

RUN = "data/study/runs/tiny_nets:small-toy-scratch-1"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "stored" / "v1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return Layout(tmp_path)


def test_its_params_resolve_and_its_records_give_its_metrics_and_a_report(stored):
    def metrics():
        return [json.loads(path.read_text()) for path in sorted(stored.metrics.iterdir())]

    expected = metrics()
    shutil.rmtree(stored.analysis)
    resolve(stored)
    assert analyze(stored).runtimes == ["torch", "onnx", "onnx_int8"]
    assert metrics() == expected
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
