"""A bundle's run.py, in an environment that holds only NumPy, Pillow and the runtime."""

import ast
import base64
import json
import re
import shutil
import subprocess
import sys
import zlib

import pytest

from featherbench.core.resources import RUNTIME_LABELS
from featherbench.export.standalone import script_text
from featherbench.inference.runtimes import session_of
from featherbench.profiling.records import Profile
from tests.export.bare import bare_python
from tests.export.studies import NORMALIZATION, SMALL, in_runtimes


def test_the_script_defines_every_name_that_it_runs():
    command = ["ruff", "check", "--isolated", "--select=F821,F811", "--output-format=json", "-"]
    found = subprocess.run(command, input=script_text(), capture_output=True, text=True)
    undefined = {re.search("`(.*)`", each["message"])[1] for each in json.loads(found.stdout)}
    tree = ast.parse(script_text())
    for node in ast.walk(tree):
        for field in ("annotation", "returns"):
            if getattr(node, field, None):
                setattr(node, field, ast.Constant(None))
    assert undefined.isdisjoint(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


@pytest.mark.parametrize("runtime", in_runtimes(*list(RUNTIME_LABELS)[1:]))
def test_the_script_and_the_cards_lines_give_predicts_answers(
    cli, small_study, tmp_path, monkeypatch, runtime
):
    monkeypatch.chdir(small_study.root)
    bundle, images = tmp_path / "my bundle", small_study.root / "images"
    written = json.loads(
        cli("export", SMALL, "--out", bundle, "--runtime", runtime, "--json").stdout
    )
    assert written["runtime"] == runtime
    assert written["agreement"] >= (90 if "8" in runtime else 100)
    assert written["fp32_logit_error"] < 1e-3
    names = ["classifier.onnx"] if "onnx" in runtime else session_of(runtime).FILES
    beyond = written["file_mib"] * 2**20 - sum((bundle / name).stat().st_size for name in names)
    usual = json.loads((bundle / "bundle.json").read_bytes())["unfamiliar"]["usual"]
    arrays = sum(len(zlib.decompress(base64.b64decode(each["rows"]))) for each in usual)
    assert 0 <= beyond - (0 if "onnx" in runtime else arrays) < 4096

    python, expected = (
        bare_python(tmp_path / "env", runtime),
        cli("predict", bundle, images, "--json").stdout,
    )
    assert (
        python("-c", "import featherbench").returncode
        == python("-c", "import torch").returncode
        == 1
    )
    assert python(bundle / "run.py", images, "--json").stdout == expected
    assert len({row["prediction"] for row in json.loads(expected)}) == 6

    loading, running = re.findall(r"(?s)```python\n(.*?)```", (bundle / "README.md").read_text())
    wide = json.loads((bundle / "checks/expected.json").read_bytes())[0]
    frame = "numpy.asarray(PIL.Image.open('checks/wide.png'))"
    program = [
        f"import os, sys; os.chdir({str(bundle)!r}); sys.path.insert(0, '.')",
        "import numpy, pathlib, pickle, PIL.Image",
        loading,
        f"assert pickle.loads(pickle.dumps(model)).predict({frame}) == [answer | dict(path=None)]",
        "folder = pathlib.Path()",
        f"pixels = numpy.asarray(PIL.Image.open('checks/{wide['resized']}'))",
        f"batch = (pixels / 255 - {NORMALIZATION.mean}) / {NORMALIZATION.std}",
        "batch = numpy.ascontiguousarray(batch.transpose(2, 0, 1)[None], 'f4')",
        running,
        "print(logits.tolist())",
    ]
    answer, logits = python("-c", "\n".join(program)).stdout.splitlines()
    assert answer == "{prediction} {confidence} {unsure} {unfamiliar}".format(**wide)
    assert json.loads(logits) == pytest.approx(
        wide["logits"], abs=0.3 if "int8" in runtime else 0.01
    )

    assert python(bundle / "run.py", "--time", "--out", tmp_path / "pi.json").returncode == 0
    rows = {row.resource: row for row in Profile.load(tmp_path / "pi.json").measurements}
    assert {(row.model, row.runtime, row.image_size) for row in rows.values()} == {
        (SMALL, runtime, 24)
    }
    assert len(rows["cpu_1t_ms"].rounds) == len(rows["preprocess_ms"].rounds) == 2
    assert 10 < rows["peak_process_mib"].value < 400
    assert "4096 threads exceed" in rows["cpu_4096t_ms"].reason


def test_openvino_is_imported_with_nothing_that_can_send_events():
    code = (
        "import sys; from featherbench.inference.runtimes.openvino import import_openvino;"
        "import_openvino(); import nncf;"
        "print([name for name, m in sys.modules.items() if m and 'openvino_telemetry' in name])"
    )
    assert subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.endswith("[]\n")


@pytest.mark.parametrize(
    ("arguments", "lost", "message"),
    [
        ([], None, "Give images to label"),
        (["absent.jpg"], None, "no such file"),
        (["--time", "absent.jpg"], None, "no such file"),
        (["--time", "--out", "README.md"], None, "not a file of timings"),
        (["--time", "--out", "pi.json"], "model.onnx", "No model could be timed"),
        (["absent.jpg"], "bundle.json", "bundle.json is missing"),
    ],
)
def test_the_scripts_errors_are_clear(small_bundle, tmp_path, arguments, lost, message):
    bundle = shutil.copytree(small_bundle, tmp_path / "bundle")
    if lost:
        (bundle / lost).unlink()
    before = {path: path.read_bytes() for path in bundle.rglob("*.*")}
    done = subprocess.run(
        [sys.executable, "run.py", *arguments], cwd=bundle, capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert message in done.stderr
    assert {path: path.read_bytes() for path in bundle.rglob("*.*")} == before
