"""From real files, through real training and export, back to the same files."""

import json
from pathlib import Path

import pytest

from featherbench.core.study import RunKey
from featherbench.runs.records import load_predictions, load_run
from tests.tiny import trained_study

MODEL = "mobilenetv3_small"


@pytest.mark.slow
@pytest.mark.parametrize(("dataset", "image_size"), [("cifar10_subset", 48), ("flowers", 64)])
def test_predict_on_the_original_test_files_gives_the_studys_top1(
    cli, unzipped, tmp_path, monkeypatch, dataset, image_size
):
    source = unzipped(dataset)
    changes = {
        "datasets": {"toy": {"path": str(source)}},
        "image_size": image_size,
        "study.scratch": [MODEL],
        "recipe.lr": 0.001,
        "recipe.batch_size": 32,
    }
    folder = trained_study(tmp_path, changes).run(RunKey(MODEL, "toy", "scratch", 42))
    run = load_run(folder)
    assert run.test.top1 > 100 / len(run.classes) + 5
    monkeypatch.chdir(tmp_path)
    assert cli("export", MODEL, "--out", "bundle").returncode == 0

    files = [source / name for name in load_predictions(folder, "test", run.classes).ids]
    labels = json.loads(cli("predict", "bundle", *files, "--json").stdout)
    right = sum(row["prediction"] == Path(row["path"]).parent.name for row in labels)
    print(f"{dataset}: predict {100 * right / len(files):.2f}, study {run.test.top1:.2f}")
    assert 100 * right / len(files) == pytest.approx(run.test.top1, abs=0.5)
