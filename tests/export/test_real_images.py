"""From real files, through real training and export, back to the same files."""

import json
from pathlib import Path

import pytest

from featherbench.core.study import RunKey
from featherbench.runs.records import load_predictions, load_run
from tests.tiny import trained_study

NETWORK, VARIANT = "mobilenetv3_small", "small"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "inputs"),
    [
        ("cifar10_subset", {"image_size": 48}),
        ("flowers", {"image_size": 64}),
        (
            "flowers",
            {"image_size": 96, "variants": {VARIANT: {"model": NETWORK, "image_size": 64}}},
        ),
        *(
            ("flowers", {"image_size": [48, 64], "image_fit": f})
            for f in ("stretch", "pad", "crop")
        ),
    ],
)
def test_predict_on_the_original_test_files_gives_the_studys_top1(
    cli, unzipped, tmp_path, monkeypatch, dataset, inputs
):
    source, model = unzipped(dataset), VARIANT if "variants" in inputs else NETWORK
    changes = {
        "datasets": {"toy": {"path": str(source)}},
        **inputs,
        "study.scratch": [model],
        "recipe.lr": 0.001,
        "recipe.batch_size": 32,
    }
    folder = trained_study(tmp_path, changes).run(RunKey(model, "toy", "scratch", 42))
    run = load_run(folder)
    assert run.test.top1 > 100 / len(run.classes) + 5
    monkeypatch.chdir(tmp_path)
    assert cli("export", model, "--out", "bundle").returncode == 0

    files = [source / name for name in load_predictions(folder, "test", run.classes).ids]
    labels = json.loads(cli("predict", "bundle", *files, "--json").stdout)
    right = sum(row["prediction"] == Path(row["path"]).parent.name for row in labels)
    print(f"{dataset} {inputs}: predict {100 * right / len(files):.2f}, study {run.test.top1:.2f}")
    assert 100 * right / len(files) == pytest.approx(run.test.top1, abs=0.5)
