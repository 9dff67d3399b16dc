"""Each behaviour version's outputs, recorded from the release that introduced it.

If one of these fails, stored results no longer follow from their inputs. Undo the change, or raise
the version in `core/versions.py`, which redoes that work in every study, and record the new outputs
here under the new number.
"""

import hashlib

import numpy as np
import pytest
from PIL import Image

from featherbench.core import versions
from featherbench.core.study import RunKey
from featherbench.data.prepare import prepare
from featherbench.data.split import split
from featherbench.pipeline.resolve import resolve
from featherbench.training.job import files_of, read_jobs
from featherbench.training.loop import train
from tests.tiny import prepared_study

PIXELS = {
    3: {
        "square": "a6d61dd94cf7b51c",
        "stretch": "91c14ba20a1f3de2",
        "pad": "cb1fa33dd3d73b88",
        "crop": "9b38d44f4e6e0c35",
    }
}
SPLITS = {2: "135ea97370e1d500"}
LOSSES = {
    1: {
        "tiny_nets:small": [1.002615, 0.678432, 0.740487, 0.604841],
        "weighted": [0.983114, 0.668432, 0.724337, 0.589579],
        "resnet18": [1.16017, 1.134363, 1.055491, 1.119413],
        "oblong": [1.016115, 0.710572, 0.749353, 0.632559],
        "variant": [1.064314, 0.731933, 0.752902, 0.601077],
    }
}

SHAPES = {
    "square": {"image_size": 24},
    "stretch": {"image_size": [24, 32]},
    "pad": {"image_size": [24, 32], "image_fit": "pad"},
    "crop": {"image_size": [24, 32], "image_fit": "crop"},
}
VARIANT = {"variants": {"cut": {"model": "tiny_nets:small", "image_size": 12}}, "model": "cut"}
RUNS = {
    "tiny_nets:small": {},
    "weighted": {"recipe.class_weights": True},
    "resnet18": {
        "model": "resnet18",
        "recipe.lr": 1e-6,
        "recipe.refresh_batch_norm": False,
        "image_size": 64,
    },
    "oblong": SHAPES["pad"],
    "variant": VARIANT,
}


def study_of_mixed_files(root, changes):
    """Several sizes, formats and depths, a turned photo, one that is drafted, and a duplicate."""
    layout = prepared_study(root, changes, per_class=10)
    folder, rng = root / "images" / "class_0", np.random.default_rng(1)
    noise = Image.fromarray(rng.integers(0, 256, (30, 50, 4), np.uint8))
    exif = Image.Exif()
    exif[274] = 6
    noise.save(folder / "alpha.png")
    noise.convert("RGB").resize((1000, 700), Image.Resampling.NEAREST).save(folder / "large.jpg")
    noise.convert("RGB").save(folder / "turned.png", exif=exif)
    Image.fromarray(rng.integers(0, 2**16, (40, 20), np.uint16)).save(folder / "deep.png")
    (folder / "twin.png").write_bytes((folder / "000.png").read_bytes())
    resolve(layout)
    prepare(layout, "toy")
    split(layout, "toy")
    return layout


def digest(*files):
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def stored_pixels(root, name):
    store = study_of_mixed_files(root, SHAPES[name]).dataset("toy")
    return digest(*(store / file for file in ("images.bin", "examples.csv", "hashes.txt")))


def drawn_split(root):
    return digest(study_of_mixed_files(root, {}).split("toy"))


def first_losses(root, name):
    """The training and validation losses of two epochs of three steps."""
    changes = {"image_size": 24, "schedules.scratch.epochs": 2} | RUNS[name]
    layout = study_of_mixed_files(root, changes)
    key = RunKey(changes.get("model", "tiny_nets:small"), "toy", "scratch", 42)
    (job,) = read_jobs(layout, [key])
    run = train(job, files_of(job, layout), root / "state", root / "run", root / "checkpoint")
    return [loss for epoch in run.history for loss in (epoch.train_loss, epoch.val_loss)]


@pytest.mark.parametrize("name", SHAPES)
def test_stored_pixels_are_those_of_their_version(tmp_path, name):
    assert stored_pixels(tmp_path, name) == PIXELS[versions.PREPARING][name]


def test_a_split_is_that_of_its_version(tmp_path):
    assert drawn_split(tmp_path) == SPLITS[versions.SPLITTING]


@pytest.mark.parametrize("name", RUNS)
def test_the_first_losses_are_those_of_their_version(tmp_path, name):
    expected = LOSSES[versions.TRAINING][name]
    assert first_losses(tmp_path, name) == pytest.approx(expected, rel=5e-5)


@pytest.mark.parametrize(
    ("version", "inputs"),
    [
        ("PREPARING", ["code/preparing.json"]),
        ("SPLITTING", ["code/splitting.json"]),
        ("TRAINING", ["code/training.json"]),
    ],
)
def test_a_raised_version_changes_its_input_but_not_an_unchanged_store(
    tmp_path, monkeypatch, version, inputs
):
    def contents(folder):
        return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.*")}

    layout = prepared_study(tmp_path)
    before, store = contents(layout.inputs), contents(layout.dataset("toy"))
    monkeypatch.setattr(versions, version, getattr(versions, version) + 1)
    resolve(layout)
    prepare(layout, "toy")
    assert [name for name, now in contents(layout.inputs).items() if now != before[name]] == inputs
    assert contents(layout.dataset("toy")) == store
