"""classifier.onnx against Pillow and `predict`, and a port that has only the card to go by."""

import base64
import json
import re
import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import expit

import featherbench
from featherbench.core.shape import InputShape
from featherbench.data.images import resize
from featherbench.export import classifier
from featherbench.export.graph import Graph
from featherbench.export.resampling import resized
from featherbench.inference.bundle import open_bundle
from featherbench.inference.predict import Predictor
from featherbench.inference.runtimes.onnx import open_graph
from featherbench.runs.rule import decide, probabilities_of
from tests.export.studies import SMALL

SHAPES = [
    InputShape.of(size, fit, stored)
    for fit in ("stretch", "pad", "crop")
    for size, stored in ((24, None), ((19, 44), None), (16, 28))
]
OUTPUTS = ["class", "confidence", "probabilities", "unsure", "unfamiliar"]


def session_for(graph, given, outputs):
    infos = [each.info() for each in outputs]
    whole = onnx.helper.make_graph(graph.nodes, "part", [given], infos, graph.constants.values())
    opsets = [onnx.helper.make_opsetid("", 17)]
    model = onnx.helper.make_model(whole, opset_imports=opsets, ir_version=8)
    return open_graph(model.SerializeToString())


@cache
def resizer(shape):
    image = (graph := Graph()).value("image", np.uint8)
    return session_for(graph, image.info(["height", "width", 3]), [resized(image, shape)])


def noise(height, width):
    return np.random.default_rng(height).integers(256, size=(height, width, 3), dtype=np.uint8)


@given(st.sampled_from(SHAPES), st.integers(12, 190), st.integers(12, 190))
@example(SHAPES[0], 1, 1)
@example(SHAPES[0], 24, 24)
@example(SHAPES[0], 44, 34)
@example(SHAPES[0], 45, 34)
@example(SHAPES[3], 150, 40)
@example(SHAPES[6], 1201, 903)
def test_resizing_gives_pillows_pixels_exactly(shape, height, width):
    (found,) = resizer(shape).run(None, {"image": (pixels := noise(height, width))})
    np.testing.assert_array_equal(found, resize(Image.fromarray(pixels), shape))


@pytest.mark.parametrize(
    "thresholds",
    [
        {},
        {"slope": 0.3, "shift": -2, "sure_from": 1.5},
        {"slope": 3, "claims": [(3, -2.5), (1, -4), (3, -6)]},
        {"floors": [(0, 3), (2, 1)]},
        {"claims": [(2, -1)], "floors": [(0, 2)], "sure_from": 0.2},
    ],
)
def test_the_graph_decides_as_predict_does(thresholds):
    rule = {"claims": [], "floors": [], "slope": 1, "shift": 0, "sure_from": None} | thresholds
    given = (graph := Graph()).value("logits", np.float32)
    answer = classifier._answer(given.astype(float), 5, rule)
    session = session_for(graph, given.info([5]), answer.values())
    scales = np.repeat([0, 0.1, 3, 300], [1, 20, 150, 20])[:, None]
    logits = (scales * np.random.default_rng(0).standard_normal((len(scales), 5))).astype("f4")
    for row, *wanted in zip(logits, *decide(logits, rule), strict=True):
        index, confidence, chances, unsure = (x[()] for x in session.run(None, {"logits": row}))
        assert (index, confidence, unsure) == pytest.approx(tuple(wanted), abs=1e-6)
        assert chances == pytest.approx(probabilities_of(row, index, wanted[1]), abs=1e-6)
        assert (chances.sum(), chances[index]) == pytest.approx((1, confidence), abs=1e-6)
        if index == row.argmax():
            assert (np.diff(chances[np.argsort(row)]) >= -1e-7).all()


@pytest.fixture(scope="module")
def strict_bundle(small_study, tmp_path_factory):
    out = tmp_path_factory.mktemp("strict") / "bundle"
    asked = {"recall": {"class_1": 60}, "precision": {"class_4": 60}}
    featherbench.Study(small_study.root).export(SMALL, out, **asked)
    return out


@pytest.fixture(scope="module")
def photos(small_study):
    """Known photos, and blends of them with each other and with noise, in several sizes."""
    known = [Image.open(file) for file in sorted((small_study.root / "images").rglob("*.png"))]
    others = [*known[::-1][:60], *(Image.fromarray(noise(16, 16)),) * 30]
    blends = (
        Image.blend(a, b, at % 7 / 8) for at, (a, b) in enumerate(zip(known, others, strict=True))
    )
    return [np.asarray(each.resize((20 + 2 * at, 20 + at))) for at, each in enumerate(blends)]


def test_the_file_alone_gives_predicts_answers_in_standard_operators(strict_bundle, photos):
    model, path = featherbench.load(strict_bundle), strict_bundle / "classifier.onnx"
    onnx.checker.check_model(whole := onnx.load(path), full_check=True)
    assert [each.domain for each in whole.opset_import] == [""]
    session, rows = open_graph(path.read_bytes()), model.predict(photos)
    assert [each.name for each in session.get_outputs()] == OUTPUTS
    labels = (strict_bundle / "labels.txt").read_text().splitlines()
    for pixels, row in zip(photos, rows, strict=True):
        index, confidence, _, unsure, unfamiliar = session.run(None, {"image": pixels})
        found = labels[index], pytest.approx(confidence, abs=1e-4), unsure, unfamiliar
        assert found == tuple(row.values())[1:]
    assert len({(row["prediction"], row["unfamiliar"]) for row in rows}) > 8


def test_a_bundle_with_no_detector_never_flags(small_bundle):
    shipped = replace(open_bundle(small_bundle), unfamiliar={"usual": [], "limit": None})
    session = open_graph(classifier.classifier_of(shipped).SerializeToString())
    assert not session.run(["unfamiliar"], {"image": noise(30, 30)})[0]


def test_a_graph_that_answers_otherwise_is_warned_of(small_study, tmp_path, monkeypatch):
    monkeypatch.setattr(classifier, "resized", lambda x, shape: resized(x, shape)[[0] * 24] / 9)
    written = featherbench.Study(small_study.root).export(SMALL, tmp_path / "bundle")
    assert written["classifier"]["agreement"] < 90
    assert any("classifier.onnx gives" in text for text in written["warnings"])


def port_of(bundle):
    """Follow the card's steps, with its numbers, and return a function from pixels to results."""
    card = (bundle / "README.md").read_text("utf-8")
    usual = json.loads((bundle / "bundle.json").read_bytes())["unfamiliar"]["usual"]
    session = open_graph(bundle / "model.onnx")

    def numbers(pattern):
        return [
            np.array(json.loads(f"[{', '.join(each.groups())}]"))
            for each in re.finditer(pattern, card)
        ]

    (sides,), ((mean, std),) = (
        numbers(r"(\d+) wide and (\d+) high"),
        numbers(r"means `(.*?)`.*?`(.*?)`"),
    )
    ((slope, shift),), ((limit,),) = (
        numbers(r"sigmoid\((\S+) \* odds \+ (\S+)\)"),
        numbers(r"distance <= (\S+)`"),
    )
    claims, floors = numbers(r"`lead\[(\d+)\] >= (\S+)`"), numbers(r"`lead\[(\d+)\] < (\S+)`")

    def along(pixels, axis, count):
        step = pixels.shape[axis] / count
        x = np.abs(
            np.subtract.outer(np.arange(pixels.shape[axis]) + 0.5, (np.arange(count) + 0.5) * step)
        )
        x /= max(step, 1)
        cubics = [1.5 * x**3 - 2.5 * x**2 + 1, -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2]
        weights = np.select([x < 1, x < 2], cubics)
        weights = np.round(weights / weights.sum(axis=0) * 2**22) / 2**22
        return np.moveaxis(np.floor(np.moveaxis(pixels, axis, -1) @ weights + 0.5), -1, axis).clip(
            0, 255
        )

    def answer(pixels):
        lost = np.subtract(pixels.shape[:2], sides[::-1])
        for axis in (0, 1) if "first, unless" in card and lost[0] > max(0, 2 * lost[1]) else (1, 0):
            pixels = along(pixels, axis, sides[1 - axis])
        batch = ((pixels / 255 - mean) / std).transpose(2, 0, 1)[None].astype("f4")
        (logits,), *features = session.run(None, {"images": batch})
        z = np.maximum(logits - logits.max(), -80).astype(float)
        lead = [z[k] - np.delete(z, k).max() for k in range(len(z))]
        free = max(set(range(len(z))) - {k for k, _ in floors}, key=z.__getitem__)
        cases = [int(k) for k, least in claims if lead[int(k)] >= least]
        cases += [free for k, least in floors if z.argmax() == k and lead[int(k)] < least]
        c = [*cases, z.argmax()][0]
        odds, distance = z[c] - np.log(np.exp(np.delete(z, c)).sum()), 0
        for (output,), entry in zip(features, usual, strict=True):
            packed = zlib.decompress(base64.b64decode(entry["rows"]))
            rows = np.frombuffer(packed, "<f2").reshape(-1, entry["width"]).astype(float)
            v = output / np.linalg.norm(output.astype(float)) - rows[0]
            distance += entry["weight"] * np.log(max(v @ v - np.sum((rows[1:] @ v) ** 2), 1e-6))
        confidence = max(expit(slope * odds + shift), min(expit(odds), 1 / len(z)))
        return pixels, logits, distance, (c, confidence, not distance <= limit)

    assert claims
    return answer


def test_a_port_from_the_card_passes_the_checks_and_gives_predicts_answers(strict_bundle, photos):
    port, checks = port_of(strict_bundle), strict_bundle / "checks"
    expected = json.loads((checks / "expected.json").read_bytes())
    assert len(expected) == 3
    for each in expected:
        pixels, logits, distance, answer = port(np.asarray(Image.open(checks / each["image"])))
        np.testing.assert_array_equal(pixels, Image.open(checks / each["resized"]))
        assert [*logits, distance] == pytest.approx([*each["logits"], each["distance"]], abs=0.01)
        wanted = each["class"], each["confidence"], each["unfamiliar"]
        assert answer == pytest.approx(wanted, abs=1e-4)
    model = featherbench.load(strict_bundle)
    for pixels, row in zip(photos, model.predict(photos), strict=True):
        wanted = model.classes.index(row["prediction"]), row["confidence"], row["unfamiliar"]
        assert port(pixels)[3] == pytest.approx(wanted, abs=1e-4)


def test_the_checks_catch_swapped_channels_and_a_resize_without_antialiasing(small_bundle):
    predictor, checks = Predictor(open_bundle(small_bundle)), small_bundle / "checks"
    wide = json.loads((checks / "expected.json").read_bytes())[0]
    right = np.asarray(Image.open(checks / wide["resized"]))
    image = Image.open(checks / wide["image"])
    sampled = image.transform((24, 24), Image.Transform.EXTENT, (0, 0, *image.size), Image.BICUBIC)
    for wrong in (right[..., ::-1], np.asarray(sampled)):
        logits = predictor.session(predictor.shipped.batch([wrong]))[0]
        assert np.abs(logits - wide["logits"]).max() > 0.01
        assert np.abs(wrong.astype(int) - right).max() > 20
