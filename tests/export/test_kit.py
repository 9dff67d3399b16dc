"""From a kit, through a device's timings, to the bundle of the choice."""

import json
import shutil
from contextlib import chdir

import pytest

from featherbench import Study
from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.export.kit import write_kit
from featherbench.inference.records import Kit, load_runtime
from featherbench.pipeline.stages import repro
from featherbench.profiling.records import Profile, wide
from tests.export.bare import bare_python
from tests.tiny import NETS, commit, run, set_params, tiny_study

pytestmark = pytest.mark.xdist_group("kit")

DEEP, ODD = "tiny_nets:deep", "tiny_nets:odd"
MORE_NETS = """

def deep(num_classes):
    model = small(num_classes, 64)
    model.insert(3, nn.Conv2d(64, 64, 3))
    return model


def odd(num_classes):
    model = small(num_classes)
    model.register_forward_hook(lambda module, images, logits: (logits.exp() + 2).lgamma())
    return model
"""
POINTS = {(model, runtime) for model in (DEEP, "oblong") for runtime in ("onnx", "onnx_int8")}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A study whose kit was timed before anything was trained. Do not write to it."""
    root = tmp_path_factory.mktemp("timed") / "study"
    changes = {
        "model": DEEP,
        "reference": DEEP,
        "study.scratch": [DEEP, "oblong", ODD],
        "variants": {"oblong": {"model": DEEP, "image_size": [24, 32]}},
        "runtimes": ["onnx", "onnx_int8"],
        "profile.rounds": 1,
    }
    tiny_study(root, changes)
    (root / "tiny_nets.py").write_text(NETS + MORE_NETS)
    commit(root)
    layout, config = Layout(root), Config.load(root)
    with chdir(root):
        write_kit(layout, root.parent / "kit", config, config.profile)
    assert not (root / "data" / "study" / "runs").exists()
    python = bare_python(root.parent / "device", "onnx")
    done = python(root.parent / "kit" / "run.py", "--time", "--out", root / "pi.json")
    assert done.returncode == 0, done.stderr
    set_params(root, {"targets": {"pi": "pi.json"}})
    with chdir(root):
        repro(layout, "The study failed", "analyze")
    assert len(list((root / "data" / "study" / "runs").iterdir())) == 3
    return root


@pytest.fixture
def sizes(root):
    frame = Study(root).results()
    return frame.groupby("runtime")["file_mib"].max()


def test_an_untrained_kit_holds_each_model_in_each_runtime_and_says_what_it_lacks(root):
    kit = Kit.load(root.parent / "kit" / "kit.json")
    assert {(entry.model, entry.runtime) for entry in kit.entries} == POINTS
    assert {(entry.trained, len(entry.classes)) for entry in kit.entries} == {(False, 3)}
    assert [(each.model, "lgamma" in each.reason) for each in kit.unsupported] == [(ODD, True)] * 2
    rows = Profile.load(root / "pi.json").measurements
    assert {(row.model, row.image_size) for row in rows} == {(DEEP, 32), ("oblong", (24, 32))}


def test_a_targets_latency_and_a_file_size_choose_an_int8_file(
    root, sizes, cli, monkeypatch, tmp_path
):
    monkeypatch.chdir(root)
    assert sizes["onnx_int8"] < sizes["onnx"] / 2
    limits = ("--max", "pi.cpu_1t_ms=1000", "--max", f"file_mib={sizes['onnx'] / 2}")
    found = json.loads(cli("select", *limits, "--json").stdout)
    assert (found["runtime"], found["current"]) == ("onnx_int8", True)
    timed = {
        (row.model, row.runtime): row.value
        for row in Profile.load(root / "pi.json").measurements
        if row.resource == "cpu_1t_ms"
    }
    assert found["costs"]["pi.cpu_1t_ms"] == timed[found["model"], "onnx_int8"]

    written = json.loads(cli("export", *limits, "--out", tmp_path / "b", "--json").stdout)
    assert (written["model"], written["runtime"]) == (found["model"], "onnx_int8")
    assert written["top1"] == pytest.approx(found["test_score"])
    assert written["file_mib"] == found["costs"]["file_mib"]
    ranked = load_runtime(Layout(root), "onnx_int8").profile
    assert written["cpu_1t_ms"] == wide(ranked)[found["model"]]["cpu_1t_ms"]


def test_export_takes_the_choice_among_what_it_is_asked_for(root, sizes, tmp_path):
    study, small = Study(root), {"file_mib": sizes["onnx"] / 2}
    assert study.export(out=tmp_path / "a", int8=True)["runtime"] == "onnx_int8"
    named = study.export("oblong", tmp_path / "a", max=small)
    assert (named["model"], named["runtime"]) == ("oblong", "onnx_int8")
    unranked = study.export(out=tmp_path / "a", runtime="openvino", max={"pi.cpu_1t_ms": 1000})
    assert unranked["runtime"] == "openvino"
    assert any("not measured in OpenVINO" in text for text in unranked["warnings"])
    for runtime, message in (("onnx", "Nothing fits"), ("openvino", "over the limit")):
        with pytest.raises(FeatherbenchError, match=message):
            study.export(out=tmp_path / "b", runtime=runtime, max=small)
    assert not (tmp_path / "b").exists()


def test_a_trained_kit_replaces_an_earlier_one_and_a_damaged_model_costs_only_its_rows(
    root, cli, monkeypatch, tmp_path
):
    monkeypatch.chdir(root)
    out = shutil.copytree(root.parent / "kit", tmp_path / "kit")
    assert "Replaced the kit of" in cli("kit", "--out", out).stderr
    first, *others = Kit.load(out / "kit.json").entries
    assert (first.trained, first.classes[0]) == (True, "class_0")
    (out / first.folder / "model.onnx").write_bytes(b"cut short")
    run(out, "python", "run.py", "--time", "--out", "pi.json")
    rows = Profile.load(out / "pi.json").measurements
    assert [row.value is None for row in rows if row.threads] == [True, *[False] * len(others)]
    assert "checksum" in rows[0].reason
    assert 'would delete "pi.json"' in cli("kit", "--out", out).stderr


def test_a_study_of_eager_pytorch_alone_is_told_what_a_kit_needs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_study(tmp_path).root)
    done = cli("kit", "--out", "kit")
    assert (done.returncode, "lists eager PyTorch alone" in done.stderr) == (2, True)
