"""A study of deep images with awkward names, from its photos to run.py."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import featherbench
from featherbench.core.study import RunKey
from featherbench.data.prepare import prepare
from featherbench.data.split import split
from featherbench.pipeline.resolve import resolve
from featherbench.runs.records import load_predictions, load_run
from featherbench.training.stage import train_run
from tests.data.deep import deepen
from tests.data.test_formats import write_heic
from tests.export.bare import bare_python
from tests.tiny import prepared_study, set_params

KEY = RunKey("tiny_nets:small", "toy", "scratch", 42)


@pytest.mark.slow
def test_every_way_to_use_a_bundle_scales_as_training_did(tmp_path, cli, monkeypatch):
    layout = prepared_study(tmp_path / "study", per_class=12)
    monkeypatch.chdir(layout.root)
    images, bundle = deepen(layout.root / "images"), tmp_path / "bundle"
    for code, path in enumerate(sorted(images.rglob("*.png"))):
        path.rename(path.with_stem(f"{path.stem}\r{chr(1 + code % 31)}x"))
    set_params(layout.root, {"schedules.scratch.epochs": 8})
    resolve(layout)
    prepare(layout, "toy")
    split(layout, "toy")
    train_run(layout, KEY)
    run = load_run(layout.run(KEY))
    stored = json.loads((layout.run(KEY) / "run.json").read_bytes())
    assert (run.levels, stored["format_version"], run.test.top1) == ((0, 4095), 4, 100)
    assert all(
        (images / i).exists() for i in load_predictions(layout.run(KEY), "test", run.classes).ids
    )

    done = cli("export", KEY.model, "--out", bundle, "--runtime", "onnx")
    assert done.returncode == 0, done.stderr
    assert json.loads((bundle / "bundle.json").read_bytes())["format_version"] == 6
    printed = cli("predict", bundle, images, "--json").stdout
    rows = json.loads(printed)
    assert [row["prediction"] for row in rows] == np.repeat(run.classes, 12).tolist()
    assert (
        bare_python(tmp_path / "env", "onnx")(bundle / "run.py", images, "--json").stdout == printed
    )
    command = [sys.executable, bundle / "run.py", "--csv", images, write_heic(tmp_path / "a.heic")]
    table = subprocess.run(command, capture_output=True, check=True).stdout.decode()
    paths = [row["path"] for row in csv.DictReader(io.StringIO(table, newline=""))]
    assert paths == [*(row["path"] for row in rows), str(tmp_path / "a.heic")]

    opened = featherbench.load(bundle).predict([Image.open(row["path"]) for row in rows])
    assert [row["confidence"] for row in opened] == pytest.approx(
        [row["confidence"] for row in rows], abs=1e-4
    )
    assert json.loads(cli("evaluate", bundle, images, "--json").stdout)["top1"] == 100
    assert "Scale values so that 0 is 0 and 4095 is 255." in (bundle / "README.md").read_text()
