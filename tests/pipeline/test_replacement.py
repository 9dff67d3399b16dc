"""What a second ``auto`` does with the bundle that is there."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import featherbench
from featherbench.core.resources import Limits
from featherbench.data.store import read_examples
from featherbench.export.stage import study_runtime
from featherbench.inference.bundle import Fingerprints
from featherbench.pipeline.editing import editing_params
from featherbench.pipeline.replacement import install
from featherbench.profiling.stage import profile
from featherbench.stats.paired import compare
from tests.export.studies import network, write_study

GOOD, WEAK = network("Small"), network("Biased")
ROOMY = Limits(file_mib=50, cpu_1t_ms=5000)


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    layout = write_study(tmp_path_factory.mktemp("study"), (GOOD, WEAK), runtimes=["onnx"])
    profile(layout)
    study_runtime(layout, "onnx")
    study = featherbench.Study(layout.root)
    study.export(GOOD, layout.root / "good")
    study.export(WEAK, layout.root / "weak")
    study.export(WEAK, layout.root / "required", recall={"class_1": 60})
    with editing_params(layout.root) as params:
        params["datasets"] = {"hues": {"path": "images"}}
    return layout


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.rglob("*.*")}


def meet(layout, folder, earlier, new, edit=None):
    """Return the contest, and the files of the earlier bundle and of the new one."""
    place = shutil.copytree(layout.root / earlier, folder / "bundle")
    (place / "notes.txt").write_text("Signed off")
    if edit:
        record = json.loads((place / "bundle.json").read_bytes())
        edit(record)
        (place / "bundle.json").write_text(json.dumps(record))
    fresh = shutil.copytree(layout.root / new, folder / "fresh")
    before = contents(place), contents(fresh)
    return install(layout, ROOMY, fresh, place), *before


def top1(layout, bundle, without=None):
    tested = [each for each in read_examples(layout.split("hues")) if each.split == "test"]
    tested = [each for each in tested if each.label != without]
    rows = featherbench.load(layout.root / bundle).predict(
        [layout.root / "images" / each.id for each in tested]
    )
    hits = [row["prediction"] == each.label for row, each in zip(rows, tested, strict=True)]
    return 100 * sum(hits) / len(hits)


def test_a_better_bundle_stays(layout, tmp_path):
    contest, earlier, _ = meet(layout, tmp_path, "good", "weak")
    assert (contest.stays, contest.better, contest.n) == (True, "earlier", 30)
    scores = top1(layout, "good"), top1(layout, "weak")
    assert (contest.earlier_score, contest.score) == pytest.approx(scores)
    assert contents(tmp_path / "bundle") == earlier
    assert not list(tmp_path.glob("bundle.*"))


def test_a_worse_bundle_is_kept_beside_the_new_one_and_over_no_other(layout, tmp_path):
    (tmp_path / "bundle.1").mkdir()
    contest, earlier, new = meet(layout, tmp_path, "weak", "good")
    assert (contest.better, contest.kept_in) == ("new", str(tmp_path / "bundle.2"))
    assert (contents(tmp_path / "bundle"), contents(tmp_path / "bundle.2")) == (new, earlier)


def test_the_same_model_replaces_a_bundle_that_has_lost_a_file(layout, tmp_path):
    place, fresh = (shutil.copytree(layout.root / "good", tmp_path / name) for name in "ab")
    (place / "classifier.onnx").unlink()
    assert not install(layout, ROOMY, fresh, place).stays
    assert contents(place) == contents(layout.root / "good")


def test_the_same_model_leaves_the_bundle_untouched(layout, tmp_path):
    contest, earlier, _ = meet(layout, tmp_path, "good", "good")
    assert (contest.stays, contest.better) == (True, "neither")
    assert contents(tmp_path / "bundle") == earlier


def too_large(record):
    next(row for row in record["costs"] if row["resource"] == "file_mib")["value"] = 51


@pytest.mark.parametrize(
    ("new", "edit", "cause"),
    [
        ("weak", too_large, "file_mib is 51"),
        ("weak", lambda record: record["machine"].update(name="Pi"), "cpu_1t_ms is not measured"),
        ("required", None, "not made for these requirements"),
        ("weak", lambda record: record.update(model_sha256="0"), "cannot be compared"),
    ],
)
def test_a_better_bundle_that_no_longer_fits_is_set_aside(layout, tmp_path, new, edit, cause):
    contest, earlier, fresh = meet(layout, tmp_path, "good", new, edit)
    assert cause in contest.text
    assert (contents(tmp_path / "bundle"), contents(tmp_path / "bundle.1")) == (fresh, earlier)


def test_a_bundle_without_a_verdict_stays_as_unproven(layout, tmp_path):
    contest, *_ = meet(layout, tmp_path, "good", "weak", lambda record: record.pop("verdict"))
    assert (contest.stays, [each.severity for each in contest.findings]) == (True, ["unproven"])


def edited_marks(record):
    """Give one training photo another label."""
    known, trained = Fingerprints(**record["fingerprints"]).unpacked()
    known.marks[0, 3] += 1
    in_val = np.arange(len(known.codes)) >= trained
    record["fingerprints"] = Fingerprints.of(known, in_val).model_dump()


@pytest.mark.parametrize(
    ("edit", "high", "stays"), [(None, 1, True), (edited_marks, 1, False), (edited_marks, -1, True)]
)
def test_after_other_labels_only_a_plain_lead_keeps_the_earlier_bundle(
    layout, tmp_path, monkeypatch, edit, high, stays
):
    monkeypatch.setattr("featherbench.pipeline.replacement.verdict_of", lambda _: "fit")
    monkeypatch.setattr(
        "featherbench.inference.evaluate.compare",
        lambda *pair, **keys: replace(compare(*pair, **keys), ci_high=high),
    )
    contest, *_ = meet(layout, tmp_path, "good", "weak", edit)
    assert (contest.better, contest.stays) == ("earlier", stays)


def test_bundles_with_other_classes_meet_on_those_that_they_share(layout, tmp_path):
    def renamed(record):
        record["classes"][0] = "old name"

    contest, _, new = meet(layout, tmp_path, "good", "weak", renamed)
    assert contest.text.startswith(
        'The new model has gained "class_0", and no longer has "old name". On 25 test photos of '
        "the shared classes"
    )
    scores = (top1(layout, name, without="class_0") for name in ("good", "weak"))
    assert (contest.earlier_score, contest.score) == pytest.approx(tuple(scores))
    assert contents(tmp_path / "bundle") == new
