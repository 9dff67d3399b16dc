import numpy as np
import pytest
from PIL import Image, ImageOps

from featherbench.data.fingerprints import BYTES, Known, Print, fingerprints_of, marks_of
from featherbench.data.store import Example
from featherbench.inference.bundle import Fingerprints
from featherbench.inference.evaluate import evaluate
from tests.data.scenes import clip, cropped, parts, recompressed, scenes


def inputs(images):
    return [np.asarray(image.resize((64, 64))) for image in images]


def named(pattern, count, group=""):
    return [Example(f"a/{pattern.format(n)}.jpg", "a", "", group.format(n)) for n in range(count)]


def known(images, examples=(), times=(), older=False):
    """As a bundle gives it back. An `older` one has only its distinct codes."""
    prints = fingerprints_of(inputs(images))
    codes = np.unique(prints[:, :BYTES], axis=0) if older else prints[:, :BYTES]
    marks = marks_of(prints, examples, times or [None] * len(examples))
    record = Fingerprints.of(Known(codes, np.arange(len(codes)), marks), np.zeros(len(codes), bool))
    return (Fingerprints(train=record.train, val=record.val) if older else record).unpacked()[0]


def seen(photos, images, examples=None, times=None):
    count, prints = len(images), [*map(Print.of, inputs(images))]
    examples, times = examples or named("new{}", count), times or [None] * count
    return sum(row is not None for row in photos.find(examples, prints, times, np.arange(count)))


@pytest.mark.parametrize("older", [False, True])
def test_copies_are_known_and_other_photos_are_not(older):
    photos = known(train := scenes(200, 0), older=older)
    assert seen(photos, scenes(200, 1)) == 0
    for change in (
        lambda image: recompressed(image.resize((240, 180))),
        lambda image: image.rotate(90, expand=True),
        lambda image: image.point(lambda value: value + 30),
        ImageOps.mirror,
    ):
        assert seen(photos, [change(each) for each in train[:20]]) == 20


def test_plain_pictures_of_different_colours_are_not_copies():
    red, blue = (Image.new("RGB", (8, 8), name) for name in ("red", "blue"))
    assert (seen(known([red]), [red]), seen(known([red]), [blue])) == (1, 0)


@pytest.mark.parametrize("older", [False, True])
def test_a_fixed_cameras_new_photos_are_new_even_under_the_old_names(older):
    rng, (scene,) = np.random.default_rng(0), scenes(1, 2)
    train, new = (parts(scene, 60, rng) + parts(scene, 60, rng, flawed=True) for _ in range(2))
    photos = known(train, named("IMG_{}", 120), list(range(0, 240, 2)), older)
    assert seen(photos, new, named("IMG_{}", 120), list(range(1, 241, 2))) == 0
    assert older or seen(photos, train) == 120


def test_groups_bursts_and_edits_are_known_by_what_their_files_say():
    train, others = scenes(60, 3), scenes(10, 4)
    times = [1000 * (n // 2) + n % 2 for n in range(60)]
    photos = known(train, named("20250301_{}", 60, "patient {}"), times)
    assert seen(photos, others, named("20250301_{}", 10, "other {}"), [500] * 10) == 0
    assert seen(photos, others, named("new{}", 10, "patient {}")) == 10
    assert seen(photos, others, times=[1000 * n + 2 for n in range(10)]) == 10
    assert seen(photos, [*map(cropped, train[:10])], named("20250301_{}-edited", 10)) == 10


def test_a_time_is_recorded_only_for_shots_that_were_found_related():
    prints, units = fingerprints_of(inputs(scenes(9, 3))), np.array([0, 0, 0, 1, 2, 3, 4, 5, 6])
    marks = marks_of(prints, named("{}", 9), [100 * (n // 3) for n in range(9)], units)
    assert np.flatnonzero(marks[:, 2]).tolist() == [0, 1, 2]


def test_the_next_frame_of_a_training_clip_is_known():
    rng = np.random.default_rng(0)
    train, following = zip(*(clip(scene, 2, rng, 1) for scene in scenes(60, 5)), strict=True)
    assert seen(known(train, named("take{}_7", 60)), following, named("take{}_8", 60)) >= 54


def test_a_bundle_knows_its_training_and_validation_files(small_study, small_bundle):
    images = small_study.root / "images"
    ids = [file.relative_to(images).as_posix() for file in sorted(images.rglob("*.png"))]
    found = evaluate(small_bundle, images)
    assert (found.trained_on, found.validated_on) == (ids[::3], ids[1::3])
    assert [example.id for example, _ in found.rows] == ids[2::3]
