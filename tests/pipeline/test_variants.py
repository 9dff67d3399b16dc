"""Variants, and inputs that are not square, from params.yaml to `predict`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy.special import expit, logit

from featherbench import Study, read_image
from featherbench.analysis.stage import analyze
from featherbench.core.errors import FeatherbenchError
from featherbench.core.shape import InputShape
from featherbench.core.study import RunKey
from featherbench.data.prepare import prepare
from featherbench.data.split import split
from featherbench.data.store import open_store
from featherbench.inference.runtimes.onnx import open_graph
from featherbench.pipeline.resolve import resolve
from featherbench.profiling.records import Profile
from featherbench.profiling.stage import profile
from featherbench.report.stage import report
from featherbench.runs.records import load_predictions, load_run
from featherbench.training.job import files_of, read_jobs
from featherbench.training.stage import train_run
from tests.teacher.studies import TAUGHT, furnished
from tests.tiny import NETS, prepared_study, set_params, tiny_study

SMALL = "tiny_nets:small"


def key(name, schedule="scratch"):
    return RunKey(name, "toy", schedule, 42)


def variant(**fields):
    return {"variants": {"mine": {"model": SMALL, **fields}}, "study.scratch": [SMALL, "mine"]}


def study_of_photos(root, changes):
    """Its images are larger than any input, and of several shapes."""
    layout, rng = tiny_study(root, changes), np.random.default_rng(0)
    for path in sorted(root.glob("images/*/*.png")):
        Image.open(path).resize(tuple(rng.integers(70, 150, 2).tolist())).save(path)
    resolve(layout)
    prepare(layout, "toy")
    split(layout, "toy")
    return layout


@pytest.fixture(autouse=True)
def _in_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        *({"image_size": [48, 64], "image_fit": fit} for fit in ("stretch", "pad", "crop")),
        variant(image_size=20) | {"image_size": 64},
        variant(image_size=[24, 32]) | {"image_size": [48, 64], "image_fit": "pad"},
        variant(image_size=[16, 40]) | {"image_size": 64, "image_fit": "crop"},
    ],
)
def test_predict_and_the_classifier_graph_repeat_the_study_on_the_original_files(
    tmp_path, cli, changes
):
    layout = study_of_photos(tmp_path, changes)
    name = "mine" if "variants" in changes else SMALL
    train_run(layout, key(name))
    run = load_run(layout.run(key(name)))
    recorded = load_predictions(layout.run(run.key), "test", run.classes)
    exported = json.loads(cli("export", name, "--out", "bundle", "--json").stdout)
    assert exported["image_size"] == changes.get("variants", {name: changes})[name]["image_size"]
    bundle = json.loads((tmp_path / "bundle/bundle.json").read_text())
    rule = bundle["rule"]
    confidence = expit(rule["slope"] * logit(recorded.confidence) + rule["shift"])

    files = [f"images/{name}" for name in recorded.ids]
    rows = json.loads(cli("predict", "bundle", *files, "--json").stdout)
    assert [row["prediction"] for row in rows] == [run.classes[i] for i in recorded.predicted]
    assert [row["confidence"] for row in rows] == pytest.approx(confidence, abs=1e-5)
    graph = open_graph(tmp_path / "bundle/classifier.onnx")
    said = [graph.run(["confidence"], {"image": np.asarray(read_image(f))})[0] for f in files]
    assert np.array(said) == pytest.approx(confidence, abs=1e-5)
    spare_bytes = exported["file_mib"] * 2**20 - Path("bundle/classifier.onnx").stat().st_size
    assert 0 <= spare_bytes < 4096


def test_a_padded_student_of_other_proportions_trains_on_photos_that_are_padded_once(tmp_path):
    pupil = {"model": SMALL, "image_size": [16, 40], "recipe": {"distil": True}}
    changes = TAUGHT | {"variants": {"pupil": pupil}, "image_size": 32, "image_fit": "pad"}
    layout = study_of_photos(furnished(tmp_path), changes)
    (job,) = read_jobs(layout, [key("pupil")])
    store = open_store(files_of(job, layout).dataset)
    photo = Image.open(tmp_path / "images" / store.ids[0])
    assert np.array_equal(store.images[0], ImageOps.pad(photo, (40, 16), Image.Resampling.BICUBIC))
    train_run(layout, job.key)
    assert load_run(layout.run(job.key)).shape == InputShape(16, 40, "pad")


def test_an_edit_to_a_teacher_of_the_users_own_reaches_its_students(tmp_path):
    (tmp_path / "large.py").write_text(NETS)
    teacher = {"teacher.model": "large:wide", "weights": {"large:wide": "teacher.safetensors"}}
    layout = prepared_study(furnished(tmp_path), TAUGHT | teacher)
    before = read_jobs(layout, [key("pupil"), key(SMALL)])
    (tmp_path / "large.py").write_text(NETS.replace("nn.ReLU()", "nn.Softplus()"))
    resolve(layout)
    after = read_jobs(layout, [key("pupil"), key(SMALL)])
    assert [a.fingerprint == b.fingerprint for a, b in zip(before, after, strict=True)] == [
        False,
        True,
    ]


def test_a_variant_has_its_own_recipe_and_weights_and_touches_no_other_run(tmp_path):
    nets = {}
    exec(NETS, nets)
    for name in ("shared.pt", "own.pt"):
        torch.save(nets["small"](5).state_dict(), tmp_path / name)
    layout = prepared_study(
        tmp_path, {"study.pretrained": [SMALL], "weights": {SMALL: "shared.pt"}}
    )
    (plain,) = read_jobs(layout, [key(SMALL, "pretrained")])
    variants = {
        "own": {"model": SMALL, "weights": "own.pt", "recipe": {"lr": 0.5, "augment": {"flip": 0}}},
        "heir": {"model": SMALL},
    }
    set_params(tmp_path, {"variants": variants, "study.pretrained": [SMALL, "own", "heir"]})
    resolve(layout)
    same, own, heir = read_jobs(layout, [key(n, "pretrained") for n in (SMALL, "own", "heir")])
    assert same == plain
    assert (heir.recipe, heir.model.weights.source) == (plain.recipe, "shared.pt")
    expected = plain.recipe.model_dump()
    expected["lr"], expected["augment"]["flip"] = 0.5, 0
    assert (own.recipe.model_dump(), own.model.weights.source) == (expected, "own.pt")


def test_profiles_select_and_the_report_give_each_input(tmp_path, cli):
    layout = study_of_photos(tmp_path, variant(image_size=[12, 16]))
    for name in (SMALL, "mine"):
        train_run(layout, key(name))
    profile(layout)
    rows = [row for row in Profile.load(layout.profile()).measurements if row.resource == "gmacs"]
    assert [row.image_size for row in rows] == [32, (12, 16)]
    assert rows[1].value / rows[0].value == pytest.approx(5 * 7 / 15**2, rel=0.02)
    alone = json.loads(cli("profile", SMALL, "mine", "--static", "--json").stdout)
    assert [(row["model"], row["image_size"]) for row in alone] == [(SMALL, 32), ("mine", [12, 16])]
    with pytest.warns(UserWarning, match="no dvc.lock"):
        assert list(Study().results()["image_size"]) == ["32", "12x16"]
    assert re.search(r"mine +12x16 px", cli("select").stdout)
    analyze(layout)
    assert "at 32 and 12x16 px (height by width)" in report(layout).read_text()
    assert "mine,12x16" in (layout.plots / "tables/scores.csv").read_text()


def test_a_variant_is_not_enlarged_from_photos_that_are_stored_smaller(tmp_path):
    with pytest.raises(FeatherbenchError, match=r"mine.image_size is 48, and toy is stored at 32"):
        study_of_photos(tmp_path, variant(image_size=48))


@pytest.mark.parametrize("side", [16, 32])
def test_a_variant_may_be_larger_where_the_images_are_stored_whole(tmp_path, side):
    layout = prepared_study(tmp_path, variant(image_size=48), size=side)
    assert read_jobs(layout, [key("mine")])[0].shape.size == 48


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (variant(recipe={"lr": "fast"}), "variants.mine.recipe.lr: should be a valid number"),
        (variant(recipe={"augment": {"flipp": 0}}), 'recipe.augment.flipp: .*mean "flip"'),
        (variant(recipe={"augment": 1}), "variants.mine.recipe.augment: expected keys"),
        (variant(imagesize=8), 'variants.mine.imagesize: .*Did you mean "image_size"'),
        (variant(model="resnet81"), 'variants.mine: no model "resnet81"'),
        (variant(model="mine"), "cannot name a variant too"),
        (variant(weights="gone.pt") | {"study.pretrained": ["mine"]}, "variants.mine.weights: "),
        (variant() | {"model": "mien"}, 'model: no model "mien".*"mine"'),
        ({"variants": {"resnet18": {"model": SMALL}}}, "cannot name a variant too"),
        (variant(recipe={"epochs": 3}), '"epochs" is the same for every model'),
        ({"image_fit": "padd"}, 'Did you mean "pad"'),
        *(
            ({"image_size": s}, "image_size: .*is not a size")
            for s in ("48x64", [48], 4, 32.5, True)
        ),
    ],
)
def test_a_mistake_names_its_key(tmp_path, changes, message):
    with pytest.raises(FeatherbenchError, match=message):
        prepared_study(tmp_path, changes)
