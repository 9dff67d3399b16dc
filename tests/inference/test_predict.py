import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import featherbench
from featherbench.core.study import RunKey
from featherbench.inference import predict
from featherbench.inference.bundle import load_bundle, open_bundle
from featherbench.runs.records import load_predictions, load_run
from tests.data.spaces import PROPHOTO, encoded, rgb_profile
from tests.export.studies import SMALL, run_without

FROM_AN_EARLIER_CARD = """
import json, os, pathlib
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime
from PIL import Image

sys.path.insert(0, str(folder := pathlib.Path(sys.argv[1])))
from run import InputShape, decide, decode

bundle = json.loads((folder / "bundle.json").read_bytes())
steps = bundle["preprocessing"]
image = decode(pathlib.Path(sys.argv[2]), InputShape.of(24, levels=steps["levels"])).image
pixels = np.asarray(image.resize((24, 24), Image.Resampling.BICUBIC)) / 255
batch = ((pixels - steps["mean"]) / steps["std"]).transpose(2, 0, 1)[None].astype("f4")
logits = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"images": batch})[0]
(best,), (confidence,), _ = decide(logits, bundle["rule"])
print(bundle["classes"][best], confidence)
"""


@pytest.fixture
def images(small_study):
    return small_study.root / "images"


@pytest.fixture
def bundle(small_bundle, tmp_path):
    return shutil.copytree(small_bundle, tmp_path / "bundle")


def edit_record(bundle, change):
    record = json.loads((bundle / "bundle.json").read_bytes())
    (bundle / "bundle.json").write_text(json.dumps(record | change(record)))


def test_the_original_files_get_the_studys_predictions(cli, small_study, bundle, images):
    done = cli("predict", bundle, images, "--json")
    found = {Path(row["path"]): row for row in json.loads(done.stdout)}
    assert (done.returncode, list(found)) == (0, sorted(images.rglob("*.png")))
    folder = small_study.run(RunKey(SMALL, "hues", "scratch", 0))
    recorded = load_predictions(folder, "test", load_run(folder).classes)
    rows = [found[images / name] for name in recorded.ids]
    assert [row["prediction"] for row in rows] == [recorded.classes[i] for i in recorded.predicted]
    calibrated = load_bundle(bundle).rule.apply(recorded)[0].confidence
    np.testing.assert_allclose([row["confidence"] for row in rows], calibrated, atol=1e-4)


@pytest.mark.parametrize("to_srgb", [True, False])
def test_a_profile_is_applied_everywhere_unless_the_bundle_predates_that(
    cli, bundle, images, tmp_path, to_srgb
):
    edit_record(bundle, lambda old: {"preprocessing": old["preprocessing"] | {"to_srgb": to_srgb}})
    wide = encoded(Image.open(images / "class_1/000.png"), PROPHOTO)
    wide.save(file := tmp_path / "wide.png", icc_profile=rgb_profile(PROPHOTO))
    model = featherbench.load(bundle)
    converted, raw = (
        model.predict(np.asarray(i))[0] for i in (featherbench.read_image(file), wide)
    )
    assert converted["confidence"] != raw["confidence"]
    script = subprocess.check_output([sys.executable, bundle / "run.py", file, "--json"])
    rows = [*json.loads(script), *json.loads(cli("predict", bundle, file, "--json").stdout)]
    rows += [*model.predict(file), *model.predict(Image.open(file))]
    assert [row | {"path": None} for row in rows] == [converted if to_srgb else raw] * 4


def test_unreadable_files_are_named_and_the_rest_labelled(cli, bundle, images, tmp_path):
    folder, empty = tmp_path / "photos", tmp_path / "empty"
    (folder / "a/b").mkdir(parents=True)
    empty.mkdir()
    good = shutil.copy(images / "class_2/000.png", folder / "a/b/good.PNG")
    (folder / "cut.png").write_bytes(good.read_bytes()[:200])
    for name in ("phone.heic", "notes.txt", "._good.png"):
        (folder / name).write_text("text")
    done = cli("predict", bundle, folder, good, empty, tmp_path / "absent.jpg", "--json")
    assert done.returncode == 2
    assert [(row["path"], row["prediction"]) for row in json.loads(done.stdout)] == [
        (str(good), "class_2")
    ]
    named = {Path(path).name for path in re.findall("Cannot read (.*?): ", done.stderr)}
    assert named == {"cut.png", "phone.heic", "empty", "absent.jpg"}
    assert json.loads(cli("predict", bundle, empty, "--json").stdout) == []


def test_users_names_stay_text_in_the_table_and_the_csv(cli, bundle, images, tmp_path):
    edit_record(bundle, lambda record: {"classes": ["=1+1", *record["classes"][1:]]})
    file = shutil.copy(images / "class_0/000.png", tmp_path / "[red]é, \x1b[2J.png")
    (row,) = csv.DictReader(io.StringIO(cli("predict", bundle, file, "--csv").stdout))
    assert (row["path"], row["prediction"]) == (str(file), "'=1+1")
    header, line = cli("predict", bundle, file).stdout.splitlines()
    assert "[red]é, \\x1b[2J.png" in line
    assert line.index("=1+1") == header.index("prediction")
    assert line.split()[-3:-1] == [f"{float(row['confidence']):.3f}", "no"]
    assert cli("predict", bundle, file, "--csv", "--json").returncode == 2


def test_only_a_few_batches_are_decoded_ahead_of_the_reader(bundle, images, monkeypatch):
    decoded, load_pixels = [], predict.load_pixels
    monkeypatch.setattr(predict, "usable_cores", lambda: 1)
    monkeypatch.setattr(predict, "load_pixels", lambda *a: decoded.append(a) or load_pixels(*a))
    outcomes = predict.Predictor(open_bundle(bundle)).label([images / "class_0/000.png"] * 1000)
    ahead = [len(decoded) - read for read, _ in enumerate(outcomes)]
    assert len(ahead) == 1000
    assert max(ahead) <= 3 * 64


def truncate(path):
    path.write_bytes(path.read_bytes()[:300])


def flip_a_weight(bundle):
    content = bytearray((bundle / "model.onnx").read_bytes())
    content[len(content) // 2] ^= 1
    (bundle / "model.onnx").write_bytes(content)


def editing(**fields):
    return lambda bundle: edit_record(bundle, lambda record: fields)


def usual(**fields):
    def change(record):
        flag = record["unfamiliar"]
        return {"unfamiliar": flag | {"usual": [each | fields for each in flag["usual"]]}}

    return lambda bundle: edit_record(bundle, change)


def preprocessing(**fields):
    return editing(preprocessing={"image_size": 24, "mean": [0] * 3, "std": [1] * 3} | fields)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda bundle: (bundle / "bundle.json").unlink(), "has no bundle.json"),
        (lambda bundle: (bundle / "model.onnx").unlink(), "model.onnx is missing"),
        (lambda bundle: truncate(bundle / "bundle.json"), "bundle.json is damaged"),
        (lambda bundle: truncate(bundle / "model.onnx"), "model.onnx is damaged"),
        (flip_a_weight, "checksum"),
        (editing(classes=["one", "two"]), "to 2 classes"),
        (usual(rows="AAAA"), "an array in it cannot be read"),
        (usual(width=1), "another model's features"),
        (preprocessing(image_size=32), "does not take 32 px"),
        (preprocessing(std=[1, 0, 1]), "preprocessing.std"),
        (preprocessing(resize="nearest"), "preprocessing.resize"),
        (editing(format_version=7), "format version 7, and this release reads up to version 6"),
    ],
)
def test_a_damaged_or_newer_bundle_gets_a_clear_error(cli, bundle, images, damage, message):
    damage(bundle)
    done = cli("predict", bundle, images, "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_missing_runtime_says_what_to_install(cli, bundle, images, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in cli("predict", bundle, images).stderr


def test_predict_needs_no_torch_or_dvc_and_turns_telemetry_off_first(bundle, images):
    code = """
import os
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print("telemetry off:", os.environ["ORT_DISABLE_TELEMETRY"], file=sys.stderr)
sys.addaudithook(watch)
from featherbench.cli.app import main
main()
"""
    blocked = ["torch", "dvc", "onnx", "pandas", "scipy"]
    done = run_without(blocked, code, "predict", bundle, images, "--json")
    assert (done.returncode, done.stderr) == (0, "telemetry off: 1\n")
    assert len(json.loads(done.stdout)) == 90


@pytest.mark.parametrize("kind", ["turned.jpg", "alpha.png", "deep.png"])
def test_a_program_from_an_earlier_card_gives_predicts_answer(cli, bundle, tmp_path, kind):
    rng, file = np.random.default_rng(0), tmp_path / kind
    if kind == "deep.png":
        Image.fromarray(rng.integers(2**16, size=(9, 7), dtype=np.uint16)).save(file)
    elif kind == "alpha.png":
        Image.fromarray(rng.integers(256, size=(9, 7, 4), dtype=np.uint8)).save(file)
    else:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        image = Image.fromarray(rng.integers(256, size=(9, 7, 3), dtype=np.uint8))
        image.resize((900, 700)).save(file, exif=exif)
    done = run_without(["featherbench", "torch", "onnx"], FROM_AN_EARLIER_CARD, bundle, file)
    name, confidence = done.stdout.split()
    (expected,) = json.loads(cli("predict", bundle, file, "--json").stdout)
    assert name == expected["prediction"]
    assert float(confidence) == pytest.approx(expected["confidence"], abs=1e-5)


def test_load_gives_predicts_rows_for_paths_images_and_arrays(cli, bundle, images):
    model, files = featherbench.load(bundle), sorted(images.rglob("*.png"))
    expected = json.loads(cli("predict", bundle, images, "--json").stdout)
    assert model.classes == [f"class_{index}" for index in range(6)]
    assert model.predict(images) == model.predict(map(str, files)) == expected
    assert model.predict([]) == []
    opened = [Image.open(file) for file in files]
    for given in (opened, [np.asarray(each) for each in opened], np.stack(opened)):
        assert model.predict(given) == [row | {"path": None} for row in expected]
    for one in (files[50], opened[50], np.asarray(opened[50])):
        assert [row["prediction"] for row in model.predict(one)] == [expected[50]["prediction"]]


def test_load_turns_and_flattens_an_opened_image_as_it_does_the_file(bundle, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    pixels = np.random.default_rng(0).integers(256, size=(9, 7, 4), dtype=np.uint8)
    Image.fromarray(pixels).save(file := tmp_path / "turned.png", exif=exif)
    rows = featherbench.load(bundle).predict([file, Image.open(file), pixels])
    assert rows[0]["confidence"] == rows[1]["confidence"] != rows[2]["confidence"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((8, 8, 3)), "float64"),
        (np.zeros((3, 8, 8), np.uint8), r"shape \(3, 8, 8\)"),
        ("absent.jpg", "no such file"),
        (None, "not NoneType"),
        (b"bytes", "not bytes"),
    ],
)
def test_load_refuses_what_is_no_image(bundle, given, message):
    with pytest.raises(featherbench.FeatherbenchError, match=message):
        featherbench.load(bundle).predict(given)


def test_load_needs_no_torch(bundle, images):
    code = "import featherbench; print(len(featherbench.load(sys.argv[1]).predict(sys.argv[2])))"
    assert run_without(["torch", "dvc", "onnx", "pandas"], code, bundle, images).stdout == "90\n"
