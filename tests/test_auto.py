import json
import subprocess

import pytest
from scipy.stats import binomtest

import featherbench
from featherbench.core.config import Config
from tests.images import write_class_folders
from tests.search.studies import searchable
from tests.tiny import epochs_in, ran, repro, set_params


def auto(cwd, *words):
    command = ["featherbench", "auto", *map(str, words)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_photos_become_a_bundle_in_an_ordinary_study_and_a_second_run_trains_nothing(tmp_path, hub):
    from huggingface_hub import hf_hub_download

    name = "timm/test_resnet.r160_in1k"
    hub.publish(name)
    hf_hub_download(name, "model.safetensors")
    hub.requests.clear()
    photos, study = write_class_folders(tmp_path / "my photos", size=48), tmp_path / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        first = auto(tmp_path, "my photos", "--out", "out", "--json")
        again = auto(tmp_path, "my photos", "--out", "out")
        assert ran(repro(study)) == {"resolve"}
    found = json.loads(first.stdout)
    assert "cpu_1t_ms <= 20 and file_mib <= 25" in first.stderr
    assert (hub.requests, epochs_in(again.stderr)) == ([], [])
    labels = [line.partition(":")[0] for line in again.stdout.splitlines()]
    assert labels == ["Model", "Score", "Speed", "Size", "Next"]

    assert found["teaching"].startswith("No teacher is used: ")
    assert Config.load(study).split.folds == 5
    choice = featherbench.Study(study).select(found["limits"])
    assert (choice["model"], choice["runtime"]) == (found["model"], found["runtime"])
    assert (choice["test_score"], choice["current"]) == (pytest.approx(found["test_score"]), True)
    exact = binomtest(round(found["top1"] * 12 / 100), 12).proportion_ci()
    assert found["top1_interval"] == pytest.approx([100 * end for end in exact])
    (row,) = featherbench.load(tmp_path / found["bundle"]).predict([photos / "class_1/000.png"])
    assert row["prediction"].startswith("class_")
    assert "apache-2.0" in (study / "bundle/README.md").read_text()
    assert 'id="figure-search"' in (study / "plots/report.html").read_text()


@pytest.mark.slow
def test_auto_waits_for_a_targets_timings_and_then_ships_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    root = searchable(tmp_path / "study", changes={"study.seeds": [1, 2]}).root
    flags = [root / "images", "--out", root, "--max", "pi.cpu_1t_ms=500", "--json"]
    assert json.loads(auto(tmp_path, *flags).stdout)["bundle"] is None
    subprocess.run(
        ["python", "run.py", "--time", "--out", "../pi.json"], cwd=root / "kit", check=True
    )
    found = json.loads(auto(tmp_path, *flags).stdout)
    rows = json.loads((root / "pi.json").read_text())["measurements"]
    own = [r["value"] for r in rows if (r["model"], r["resource"]) == (found["model"], "cpu_1t_ms")]
    assert [found["costs"]["pi.cpu_1t_ms"]] == own


def test_auto_refuses_before_it_changes_anything(tmp_path, cli, hub):
    root = searchable(tmp_path / "study").root
    set_params(root, {"search.finalists": 1})
    before, other = Config.load(root), write_class_folders(tmp_path / "other", per_class=1)
    for words, message in [
        ([other, "--out", root], "is a study of other images"),
        ([tmp_path / "none", "--out", tmp_path / "new"], "does not exist"),
        ([other, "--out", tmp_path / "new", "--max", "cpu_ms=3"], 'Did you mean "cpu_1t_ms"'),
        ([other, "--out", tmp_path / "new", "--recall", "clas_1=90"], 'Did you mean "class_1"'),
        ([other, "--out", tmp_path / "new", "--unlabelled", tmp_path / "none"], "--unlabelled"),
        ([root / "images", "--out", root, "--max", "params=10"], "The nearest miss"),
    ]:
        done = cli("auto", *words)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert (Config.load(root), (tmp_path / "new").exists()) == (before, False)
    assert not (root / "data/datasets").exists()
