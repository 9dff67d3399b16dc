import json

import numpy as np
import pytest
import timm
import torch
from scipy.spatial.distance import cdist
from sklearn.covariance import LedoitWolf
from sklearn.preprocessing import normalize
from torch import nn

import featherbench
from featherbench.core.shape import InputShape
from featherbench.export import convert
from featherbench.export.convert import ood_feature_maps
from featherbench.export.ood import fit_features
from featherbench.inference.bundle import open_bundle
from featherbench.inference.ood import MahalanobisDetector
from featherbench.inference.runtimes import SESSIONS, session_of
from featherbench.inference.session import one_pass
from tests.export.networks import Small
from tests.export.studies import SMALL, in_runtimes, network, write_study


def features(rng, count, widths=(8, 24)):
    return [(2 + rng.normal(size=(count, w)) / np.arange(1, w + 1)).astype("f4") for w in widths]


def detector(flag):
    return MahalanobisDetector.of(map(dict, flag.usual), flag.limit)


def test_the_distance_is_mahalanobis_under_scikit_learns_ledoit_wolf():
    rng = np.random.default_rng(0)
    train, val, new = (features(rng, count, [12]) for count in (80, 30, 20))
    found = detector(fit_features(train, np.arange(80), val)).gaussians[0]
    fit = LedoitWolf().fit(normalize(train[0]))
    expected = cdist(normalize(new[0]), [fit.location_], "mahalanobis", VI=fit.precision_)[:, 0]
    ratio = np.exp([found.log_distance(row) for row in new[0]]) / expected**2
    np.testing.assert_allclose(ratio, ratio.mean(), rtol=0.03)


@pytest.mark.parametrize(("val_images", "copies"), [(10, 1), (40, 3), (500, 1)])
def test_new_images_are_flagged_at_the_stated_rate(val_images, copies):
    """With copies in the training set, which would look too usual were they parted."""
    rng, stated, found = np.random.default_rng(0), [], []
    for _ in range(25):
        train = [each.repeat(copies, axis=0) for each in features(rng, 120 // copies)]
        flag = fit_features(train, np.arange(120) // copies, features(rng, val_images))
        stated.append(flag.false_flags)
        found.append(100 * np.mean(detector(flag).flags(features(rng, 400))))
    assert 4.5 < np.mean(stated) <= 5
    assert np.mean(found) == pytest.approx(np.mean(stated), abs=1.5)
    assert all(detector(flag).flags([each - 2 for each in features(rng, 20)]))
    assert detector(flag).flags([each * np.nan for each in features(rng, 1)]) == [True]


def test_too_few_or_identical_images_set_no_limit():
    rng = np.random.default_rng(0)
    assert "14 held-out" in fit_features(features(rng, 10), np.arange(10), features(rng, 4)).reason
    same = [np.ones((50, 8), "f4")]
    assert "the same for every" in fit_features(same, np.arange(50), same).reason


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("resnet18", {}, [(256, 4), (512, 2)]),
        ("mobilenetv3_small_100", {}, [(40, 4), (96, 2)]),
        ("test_vit", {"img_size": 64}, [(64, 4), (64, 4)]),
    ],
)
def test_a_middle_and_a_late_map_give_the_features(name, options, expected):
    maps = ood_feature_maps(timm.create_model(name, **options).eval(), torch.zeros(2, 3, 64, 64))
    assert [(each.channels, each.height) for each in maps] == expected
    assert maps[0].depth < maps[1].depth


@pytest.mark.parametrize("runtime", in_runtimes(*SESSIONS))
def test_each_runtime_gives_the_logits_and_then_the_pooled_maps(runtime, tmp_path):
    model, images = Small(32).eval(), torch.randn(3, 3, 64, 64)
    convert.write_fp32(runtime, model, images[:2].numpy(), tmp_path)
    with torch.no_grad():
        expected = [model(images), model.fuse(images).mean((2, 3))]
    for found, own in zip(
        session_of(runtime)(tmp_path).outputs(images.numpy()), expected, strict=True
    ):
        np.testing.assert_allclose(found, own, atol=1e-4)


def test_a_network_that_converts_only_without_its_features_is_still_exported(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "_WithFeatures", lambda *_: nn.Linear(1, 1))
    images = np.zeros((2, 3, 24, 24), "f4")
    convert.write_fp32("onnx", Small(3), images, tmp_path)
    assert len(session_of("onnx")(tmp_path).outputs(images)) == 1


def test_a_timed_pass_does_the_flags_work(small_bundle):
    shipped = open_bundle(small_bundle)
    assert one_pass(shipped.open(), InputShape.of(24))() in ([True], [False])


@pytest.mark.parametrize("flags", [[], ["--int8"]])
def test_a_bundle_flags_strange_pictures_and_its_test_images_as_it_says(
    cli, small_study, tmp_path, monkeypatch, flags
):
    monkeypatch.chdir(small_study.root)
    written = json.loads(cli("export", SMALL, "--out", tmp_path, *flags, "--json").stdout)
    model, stated = featherbench.load(tmp_path), written["unfamiliar"]
    test = model.predict(sorted((small_study.root / "images").rglob("*.png"))[2::3])
    assert 100 * np.mean([row["unfamiliar"] for row in test]) == stated["test_flagged"] < 20
    assert (stated["images"], stated["false_flags"]) == (60, pytest.approx(300 / 61))
    stripes = np.tile(np.uint8([0, 0, 255, 255]), (24, 6))
    rows = model.predict([stripes, stripes.T])
    assert [row["unfamiliar"] for row in rows] == [True, True]
    assert {row["prediction"] for row in rows} <= set(model.classes)


def test_a_network_with_no_feature_map_says_that_it_cannot_flag(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(write_study(tmp_path, (network("Flat"),)).root)
    told = "never calls an image unfamiliar: no feature map"
    assert told in cli("export", network("Flat"), "--out", "b").stderr
    assert told in (tmp_path / "b/README.md").read_text(encoding="utf-8")
    done = cli("predict", "b", "images", "--json")
    assert told in done.stderr
    assert not any(row["unfamiliar"] for row in json.loads(done.stdout))
