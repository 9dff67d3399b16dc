import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from featherbench.core.shape import InputShape
from featherbench.core.study import RunKey
from featherbench.data.store import IMAGES_FILE, load_split, open_store, save_split
from featherbench.export import quantize
from featherbench.inference.runtimes.onnx import OnnxSession
from featherbench.models.build import load_trained
from featherbench.runs.records import RUN_FILE, load_run
from tests.export.studies import SIZE, SMALL, TO_INPUT, network, write_study

KEY = RunKey(SMALL, "hues", "scratch", 0)


@pytest.fixture
def study(small_study, tmp_path, monkeypatch):
    """A copy of the small study, as the current folder."""
    monkeypatch.chdir(shutil.copytree(small_study.root, tmp_path / "study"))
    return type(small_study)(tmp_path / "study")


@pytest.fixture
def study_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *models, **options: write_study(tmp_path, models, **options)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def edit_run(layout, key, split, top1):
    run = load_run(layout.run(key))
    scores = getattr(run, split).model_copy(update={"top1": top1})
    run.model_copy(update={split: scores}).save(layout.run(key) / RUN_FILE)


def test_an_export_reports_the_studys_accuracy_and_its_real_costs(cli, study):
    done = cli("export", SMALL, "--out", "my bundle", "--json")
    result, out = json.loads(done.stdout), study.root / "my bundle"
    files = {"model.onnx", "classifier.onnx", "labels.txt", "bundle.json", "README.md", "run.py"}
    assert {name for name in contents(out) if not name.startswith("checks/")} == files
    assert result["top1"] == result["top1_torch"] == load_run(study.run(KEY)).test.top1 > 90
    assert (result["agreement"], result["n"], result["runtime"]) == (100, 30, "onnx")
    assert [text.split(" to ")[0] for text in result["warnings"]] == ["There is no dvc.lock"]
    assert (result["verdict"], result["findings"], result["selection"]) == ("fit", [], None)
    assert 0 <= result["file_mib"] * 2**20 - (out / "classifier.onnx").stat().st_size < 4096
    assert result["classifier"]["agreement"] == 100
    assert result["classifier"]["frame_ms"] > result["cpu_1t_ms"]
    assert result["cpu_1t_ms"] > 0
    assert result["cpu_4096t_ms"] is None
    card = (out / "README.md").read_text(encoding="utf-8")
    assert f"| Top-1 (%) | {result['top1']:.2f} |" in card
    assert f"| CPU latency, 1 thread (ms) | {result['cpu_1t_ms']:.3g} " in card
    assert "not measured: 4096 threads exceed" in card
    assert "predict 'my bundle'" in done.stderr


@pytest.mark.parametrize("batch", [1, 7])
def test_the_file_gives_the_checkpoints_logits_at_any_batch(small_study, small_bundle, batch):
    files = sorted((small_study.root / "images").rglob("*.png"))[::13][:batch]
    images = torch.stack([TO_INPUT(Image.open(file)) for file in files])
    expected = load_trained(SMALL, 6, InputShape.of(SIZE), small_study.checkpoint(KEY))(
        images
    ).detach()
    found = OnnxSession(small_bundle)(images.numpy())
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_run_is_chosen_on_validation_unless_a_seed_is_given(cli, study_of):
    layout = study_of(SMALL, seeds=(0, 1))
    for seed, val, test in [(1, 80, 10), (0, 70, 99)]:
        edit_run(layout, KEY._replace(seed=seed), "val", val)
        edit_run(layout, KEY._replace(seed=seed), "test", test)
    done = cli("export", SMALL, "--out", "b", "--json")
    assert json.loads(done.stdout)["seed"] == 1
    assert "seed 1): the best of 2 runs by validation top1 (80.00)" in done.stderr
    assert "the study recorded 10.00" in done.stderr
    done = cli("export", SMALL, "--out", "b", "--seed", 0, "--schedule", "scratch")
    assert "Top-1 in PyTorch" in done.stdout
    assert json.loads((layout.root / "b/bundle.json").read_bytes())["provenance"]["seed"] == 0


def test_a_model_trained_only_as_the_focus_exports(cli, study_of):
    study_of(network("Constant"), focus=SMALL)
    assert json.loads(cli("export", SMALL, "--out", "b", "--json").stdout)["top1"] > 90


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([SMALL[:-1]], f'Did you mean "{SMALL}"?'),
        ([SMALL, "--dataset", "hue"], 'no run with the dataset "hue". Did you mean "hues"?'),
        ([SMALL, "--schedule", "pretrained"], 'no run with the schedule "pretrained"'),
        ([SMALL, "--seed", 5], 'no run with the seed "5". It has "0"'),
    ],
)
def test_a_run_that_the_study_lacks_is_named(cli, study, arguments, message):
    done = cli("export", *arguments, "--out", "b")
    assert done.returncode == 2
    assert message in done.stderr


def test_a_run_that_is_not_trained_yet_asks_for_repro(cli, study):
    shutil.rmtree(study.run(KEY))
    assert "not been trained at 24 px. Run `dvc repro`" in cli("export", SMALL, "--out", "b").stderr


def test_a_run_is_not_scored_on_a_split_that_it_may_have_trained_on(cli, study):
    store = open_store(study.dataset("hues"))
    rows = load_split(study.split("hues"), store)
    save_split(study.split("hues"), store, rows | {"train": rows["test"], "test": rows["train"]})
    done = cli("export", SMALL, "--out", "b")
    assert done.returncode == 2
    assert "split has changed" in done.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Drifting", "disagrees with PyTorch"),
        ("WrongAlone", "disagrees with PyTorch"),
        ("NotFinite", "disagrees with PyTorch"),
        ("Random", "disagrees with PyTorch"),
        ("Unsupported", "lgamma"),
    ],
)
def test_a_failed_export_leaves_no_bundle_and_spares_the_old_one(
    cli, study_of, small_bundle, name, message
):
    root = study_of(network(name)).root
    shutil.copytree(small_bundle, root / "old")
    before = set(root.iterdir())
    for out in ("new", "old"):
        done = cli("export", network(name), "--out", out, "--json")
        assert (done.returncode, done.stdout) == (2, "")
        assert message in done.stderr
    assert set(root.iterdir()) - {root / ".featherbench"} == before
    assert contents(root / "old") == contents(small_bundle)


def test_a_difference_that_float32_rounding_explains_is_a_warning(cli, study_of):
    study_of(network("Huge"))
    done = cli("export", network("Huge"), "--out", "b", "--json")
    assert json.loads(done.stdout)["fp32_logit_error"] > 1e-3
    assert "own float32 rounding" in done.stderr


def test_parity_that_holds_only_because_logits_are_constant_is_flagged(cli, study_of):
    study_of(network("Constant"))
    assert "nearly the same logits" in cli("export", network("Constant"), "--out", "b").stderr


def test_the_card_warns_of_a_model_that_only_guesses(cli, study_of):
    study = study_of(network("Constant"))
    done = cli("export", network("Constant"), "--out", "b")
    said, card = done.stderr, (study.root / "b/README.md").read_text(encoding="utf-8")
    assert done.returncode == 0
    assert done.stdout.startswith("Unproven: it is not shown to beat guessing")
    assert card.startswith("**Unproven: it is not shown to beat guessing")
    assert said.count("beat guessing") == card.count("beat guessing") == 1
    assert "misses most of" not in card  # five images of a class cannot show it


def test_an_unfit_model_is_written_with_its_verdict_and_status_0(cli, study_of):
    root = study_of(network("Constant")).root
    both = ["--recall", "class_1=95", "--recall", "class_2=95"]
    done = cli("export", network("Constant"), "--out", "b", *both, "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"]) == (0, "unfit")
    assert result["findings"][0]["code"] == "requirement_missed"
    assert (root / "b/README.md").read_text(encoding="utf-8").startswith("**Unfit: on the test")


@pytest.mark.parametrize(
    "names",
    [
        ["thesis.tex"],
        ["model.onnx", "README.md"],
        ["bundle.json"],
        ["model.onnx", "README.md", "bundle.json"],
        ["model.onnx", "README.md", "bundle.json", "notes.txt"],
    ],
)
def test_a_folder_with_a_users_files_is_never_replaced(cli, study, names):
    (out := study.root / "mine").mkdir()
    for name in names:
        (out / name).write_text("{}")
    done = cli("export", SMALL, "--out", out)
    assert done.returncode == 2
    assert names[-1] in done.stderr
    assert cli("export", SMALL, "--out", out / names[0]).returncode == 2
    assert contents(out) == dict.fromkeys(names, b"{}")


@pytest.mark.parametrize("lost", ["model.onnx", "*.*"])
def test_a_damaged_bundle_or_an_empty_folder_is_replaced(cli, study, small_bundle, lost):
    out = shutil.copytree(small_bundle, study.root / "b")
    for file in out.rglob(lost):
        file.unlink()
    if lost == "*.*":
        (out / "checks").rmdir()
    done = cli("export", SMALL, "--out", out)
    assert contents(out)["model.onnx"] == contents(small_bundle)["model.onnx"]
    told = f"Replaced the bundle of {SMALL} in ONNX FP32 (dataset hues, schedule scratch, seed 0"
    assert (told in done.stderr) == (lost == "model.onnx")


@pytest.mark.parametrize("name", ["notes/today.txt", "run.py"])
def test_a_users_file_in_a_real_bundle_keeps_it_from_being_replaced(cli, study, small_bundle, name):
    out = shutil.copytree(small_bundle, study.root / "b")
    record = json.loads((out / "bundle.json").read_bytes())
    del record["protocol"], record["files"]["run.py"]  # As in a bundle that came with no script.
    (out / "bundle.json").write_text(json.dumps(record))
    (out / "run.py").unlink()
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    assert f'would delete "{name}"' in cli("export", SMALL, "--out", out).stderr
    assert (out / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--runtime", "openvino"], "-m pip install 'nncf"),
        (["--runtime", "openvno"], 'Did you mean "openvino"?'),
        (["--runtime", "torch"], 'cannot be in "torch"'),
        (["--runtime", "NCNN", "--int8"], "no int8 form"),
        (["--runtime", "openvino_w8"], "no form with small weights alone"),
        (["--runtime", "onnx_w8", "--int8"], "computes in float"),
    ],
)
def test_a_runtime_that_cannot_be_had_is_refused(cli, study, monkeypatch, flags, message):
    monkeypatch.setitem(sys.modules, "nncf", None)
    done = cli("export", SMALL, "--out", "b", *flags)
    assert done.returncode == 2
    assert message in done.stderr


def test_int8_is_static_per_channel_and_reports_what_it_cost(cli, study):
    result = json.loads(cli("export", SMALL, "--out", "b", "--int8", "--json").stdout)
    graph = onnx.load(study.root / "b/model.onnx").graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    (weights,) = (
        node
        for node in graph.node
        if node.input[0] in tensors and tensors[node.input[0]].dims == [64, 32, 3, 3]
    )
    assert tensors[weights.input[0]].data_type == onnx.TensorProto.INT8
    assert tensors[weights.input[1]].dims == [64]
    assert "DynamicQuantizeLinear" not in {node.op_type for node in graph.node}
    effect = result["int8"]
    assert effect["ci_low"] <= effect["diff"] <= effect["ci_high"]
    assert result["file_mib"] < 0.6 * effect["fp32_costs"]["file_mib"]
    assert result["agreement"] > 90


def test_int8_weights_owe_nothing_to_the_test_images_but_depend_on_training_ones(cli, study):
    store = open_store(study.dataset("hues"))
    rows = load_split(study.split("hues"), store)
    pixels = np.memmap(study.dataset("hues") / IMAGES_FILE, np.uint8, "r+", shape=(90, 16, 16, 3))
    files = []
    for blanked in ([], rows["test"], rows["train"]):
        pixels[blanked] = 255
        pixels.flush()
        shutil.rmtree(study.scratch, ignore_errors=True)  # Its exports are of the earlier pixels.
        assert cli("export", SMALL, "--out", "b", "--int8").returncode == 0
        files.append(contents(study.root / "b")["model.onnx"])
    assert files[0] == files[1] != files[2]


def test_a_block_that_int8_would_ruin_stays_in_float(cli, study_of):
    study_of(network("Fragile"))
    done = cli("export", network("Fragile"), "--out", "b", "--int8", "--json")
    result = json.loads(done.stdout)
    assert (result["agreement"], result["int8"]["float_layers"]) == (100, 3)
    assert "static, with 3 of 3 layers in float" in Path("b/README.md").read_text("utf-8")


def test_int8_that_ruins_a_model_says_so_with_the_files_own_accuracy(cli, study_of, monkeypatch):
    monkeypatch.setattr(quantize, "_MOST_DRIFT", 1)
    root = study_of(network("Fragile")).root
    done = cli("export", network("Fragile"), "--out", "b", "--int8", "--json")
    result = json.loads(done.stdout)
    assert result["int8"]["ci_high"] < 0
    assert result["int8"]["diff"] == pytest.approx(result["top1"] - result["top1_torch"])
    assert "int8 is much worse" in done.stderr
    assert "int8 is much worse" in (root / "b/README.md").read_text(encoding="utf-8")
    files = sorted((root / "images").rglob("*.png"))[2::3]
    labels = json.loads(cli("predict", "b", *files, "--json").stdout)
    right = [row["prediction"] == file.parent.name for row, file in zip(labels, files, strict=True)]
    assert result["top1"] == pytest.approx(100 * np.mean(right))


def test_the_int8_interval_claims_nothing_from_a_single_test_group(cli, study_of):
    study_of(SMALL, groups=["a", "b", "c"] * 30)
    effect = json.loads(cli("export", SMALL, "--out", "b", "--int8", "--json").stdout)["int8"]
    assert (effect["ci_low"], effect["ci_high"]) == (-100, 100)


@pytest.mark.parametrize("edited", ["README.md", "run.py", "labels.txt", None])
def test_edits_to_a_card_or_script_outlive_the_next_export(cli, study, small_bundle, edited):
    out = shutil.copytree(small_bundle, study.root / "b")
    if edited:
        (out / edited).write_text((out / edited).read_text("utf-8") + "\n# Approved\n", "utf-8")
    before = contents(out)
    assert cli("export", SMALL, "--out", out).returncode == 0
    assert [contents(kept) for kept in study.root.glob("b.*")] == ([before] if edited else [])
    assert not any(b"Approved" in content for content in contents(out).values())
