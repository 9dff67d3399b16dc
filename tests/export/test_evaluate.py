import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest
from sklearn import metrics

from featherbench.data.fingerprints import BYTES, Known, fingerprints_of, marks_of
from featherbench.data.images import load_pixels
from featherbench.inference.bundle import Fingerprints, open_bundle
from tests.export.studies import network, run_without, write_study

CLASSES = [f"class_{index}" for index in range(6)]


@pytest.fixture
def photos(small_study, tmp_path):
    """The study's test images: five of each class."""
    for file in sorted((small_study.root / "images").rglob("*.png"))[2::3]:
        (tmp_path / "photos" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "photos" / file.parent.name)
    return tmp_path / "photos"


@pytest.fixture
def evaluate(cli):
    def evaluate(*arguments, code=0):
        done = cli("evaluate", *arguments, "--json")
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)

    return evaluate


def mislabel(photos, count):
    for file in sorted((photos / "class_1").iterdir())[:count]:
        file.rename(photos / "class_0" / f"moved {file.name}")


def test_its_scores_are_scikit_learns_of_what_predict_says(cli, evaluate, small_bundle, photos):
    mislabel(photos, 2)
    rows = json.loads(cli("predict", small_bundle, photos, "--json").stdout)
    pairs = [Path(row["path"]).parent.name for row in rows], [row["prediction"] for row in rows]
    found = evaluate(small_bundle, photos)
    assert (found["n"], found["met"], found["trained_on"], found["warnings"]) == (30, True, [], [])
    assert found["top1"] == pytest.approx(100 * metrics.accuracy_score(*pairs))
    assert found["balanced_accuracy"] == pytest.approx(
        100 * metrics.balanced_accuracy_score(*pairs)
    )
    assert found["confusion"] == metrics.confusion_matrix(*pairs).tolist()
    for key, score in (("recall", metrics.recall_score), ("precision", metrics.precision_score)):
        assert [found[key][c] for c in CLASSES] == pytest.approx(100 * score(*pairs, average=None))
    exact = binomtest(found["confusion"][0][0], 7).proportion_ci()
    assert found["recall_interval"]["class_0"] == pytest.approx([100 * end for end in exact])
    assert found["unfamiliar"] == pytest.approx(100 * np.mean([r["unfamiliar"] for r in rows]))


def test_a_bundles_own_requirement_gates_a_release(cli, evaluate, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(write_study(tmp_path / "study", (network("Biased"),)).root)
    assert cli("export", network("Biased"), "--out", "b", "--recall", "class_0=60").returncode == 0
    assert [each["met"] for each in evaluate("b", photos)["requirements"]] == [True]

    for file in list((photos / "class_3").iterdir()):
        file.rename(photos / "class_0" / f"moved {file.name}")
    done = cli("evaluate", "b", photos)
    assert done.returncode == 1
    assert 'Recall of "class_0" of 60% or more is missed' in done.stdout
    both = evaluate("b", photos, "--recall", "class_0=10", code=1)["requirements"]
    assert [(each["percent"], each["met"]) for each in both] == [(60, False), (10, True)]

    shutil.rmtree(photos / "class_0")
    found = evaluate("b", photos, code=1)
    assert found["requirements"][0]["met"] is found["recall"]["class_0"] is None
    assert 'no new photos of "class_0", "class_3"' in found["warnings"][0]


def test_against_agrees_with_compare_on_what_either_command_prints(
    cli, evaluate, small_bundle, photos, tmp_path
):
    other = shutil.copytree(small_bundle, tmp_path / "other")
    record = json.loads((other / "bundle.json").read_bytes())
    record["classes"][:2] = ["class_1", "class_0"]
    (other / "bundle.json").write_text(json.dumps(record))
    mislabel(photos, 1)
    against = evaluate(small_bundle, photos, "--against", other)["against"]
    assert (against["only_a"], against["only_b"]) == (9, 1)
    assert against["p"] == pytest.approx(binomtest(1, 10).pvalue)
    assert "is more accurate" in cli("evaluate", small_bundle, photos, "--against", other).stdout

    forms = [(command, flag) for command in ("predict", "evaluate") for flag in ("--csv", "--json")]
    for (command, flag), (theirs, their_flag) in zip(forms, [*forms[1:], forms[0]], strict=True):
        (tmp_path / "a").write_text(cli(command, small_bundle, photos, flag).stdout)
        (tmp_path / "b").write_text(cli(theirs, other, photos, their_flag).stdout)
        result = json.loads(cli("compare", tmp_path / "a", tmp_path / "b", "--json").stdout)
        assert all(result[key] == against[key] for key in ("n", "diff", "p", "ci_low"))


def test_a_resized_copy_of_a_training_photo_is_named(evaluate, small_study, small_bundle, photos):
    with Image.open(small_study.root / "images/class_2/000.png") as image:
        image.resize((64, 64), Image.Resampling.BICUBIC).save(photos / "class_2/copy.png")
    shutil.copy(small_study.root / "images/class_2/001.png", photos / "class_2")
    found = evaluate(small_bundle, photos)
    assert (found["trained_on"], found["validated_on"]) == (
        ["class_2/copy.png"],
        ["class_2/001.png"],
    )
    assert "was trained on 1 of these 32" in found["warnings"][0]
    assert found["n"] == len(found["predictions"]) == np.sum(found["confusion"]) == 30


def test_repeats_count_once_and_an_image_with_two_labels_not_at_all(evaluate, small_bundle, photos):
    mislabel(photos, 1)
    once = evaluate(small_bundle, photos)
    (wrong,) = photos.glob("class_0/moved*")
    shutil.copy(wrong, photos / "class_0/x.png")
    Image.open(wrong).rotate(90).save(photos / "class_0/y.png")
    found = evaluate(small_bundle, photos)
    assert found["repeats"] == ["class_0/x.png", "class_0/y.png"]
    assert all(found[key] == once[key] for key in ("n", "top1", "top1_interval", "recall"))
    shutil.copy(photos / "class_4/002.png", photos / "class_5/z.png")
    assert evaluate(small_bundle, photos)["n"] == 29


def test_against_counts_only_photos_that_neither_has_seen(evaluate, small_bundle, photos, tmp_path):
    other = shutil.copytree(small_bundle, tmp_path / "other")
    record, shape = json.loads((other / "bundle.json").read_bytes()), open_bundle(other).shape
    record["classes"][:2] = ["class_1", "class_0"]
    prints = fingerprints_of(load_pixels(file, shape) for file in photos.glob("class_[01]/*"))
    known = Known(prints[:, :BYTES], np.arange(10), marks_of(prints, [], []))
    record["fingerprints"] = Fingerprints.of(known, np.zeros(10, bool)).model_dump()
    (other / "bundle.json").write_text(json.dumps(record))
    for a, b in ((small_bundle, other), (other, small_bundle)):
        found = evaluate(a, photos, "--against", b)
        assert (found["n"], found["against"]["n"], found["against"]["diff"]) == (20, 20, 0)


def test_with_no_new_photo_there_is_no_score(cli, evaluate, small_study, small_bundle, tmp_path):
    (folder := tmp_path / "old/class_2").mkdir(parents=True)
    shutil.copy(small_study.root / "images/class_2/000.png", folder)
    arguments = small_bundle, folder.parent, "--against", small_bundle
    found = evaluate(*arguments, "--recall", "class_2=50", code=1)
    assert (found["n"], found["top1"], found["against"]) == (0, None, None)
    assert "no score" in cli("evaluate", *arguments).stdout
    assert cli("evaluate", *arguments, "--csv").stdout.split() == ["id,label,prediction"]


def test_photos_that_it_has_seen_pass_no_requirement(evaluate, small_study, small_bundle, photos):
    for file in list((photos / "class_2").iterdir()):
        file.unlink()
    shutil.copy(small_study.root / "images/class_2/000.png", photos / "class_2")
    found = evaluate(small_bundle, photos, "--recall", "class_2=50", code=1)
    assert (found["recall"]["class_2"], found["requirements"][0]["n"]) == (None, 0)


def test_a_tables_groups_widen_the_intervals_and_an_archive_is_read(evaluate, small_bundle, photos):
    alone = evaluate(small_bundle, shutil.make_archive(photos, "zip", photos))
    rows = [f"photos/{row['id']},{row['label']},{row['label']}" for row in alone["predictions"]]
    (photos.parent / "table.csv").write_text("\n".join(["path,label,group", *rows]))
    grouped = evaluate(small_bundle, photos.parent / "table.csv")
    assert grouped["top1"] == alone["top1"]
    assert grouped["top1_interval"][0] < alone["top1_interval"][0] - 20
    assert grouped["predictions"][0]["group"] == "class_0"


def test_unknown_classes_count_as_wrong_and_unreadable_photos_are_named(
    cli, evaluate, small_bundle, photos
):
    (photos / "class_5").rename(photos / "Class_5")
    (photos / "class_0/broken.png").write_bytes(b"no image")
    found = evaluate(small_bundle, photos, code=2)
    assert (found["n"], found["unreadable"]) == (30, ["class_0/broken.png"])
    assert (found["recall"]["Class_5"], found["recall"]["class_5"]) == (0, None)
    assert 'Did you mean "class_5"' in found["warnings"][0]
    assert cli("evaluate", small_bundle, photos, "--recall", "class_5=50").returncode == 1


def test_one_class_is_enough_and_none_in_common_is_an_error(cli, evaluate, small_bundle, photos):
    for name in CLASSES[1:]:
        shutil.rmtree(photos / name)
    assert evaluate(small_bundle, photos)["n"] == 5
    (photos / "class_0").rename(photos / "glass")
    for flags, message in (((), "knows none of them"), (("--recall", "glass=9"), "not a class")):
        done = cli("evaluate", small_bundle, photos, *flags, "--json")
        assert (done.returncode, done.stdout) == (2, "")
        assert message in done.stderr


def test_a_bundle_of_the_first_release_is_scored_without_torch_and_says_what_it_lacks(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "v1.zip", tmp_path)
    done = run_without(
        ["torch", "timm", "dvc"],
        "from featherbench.cli.app import main; main()",
        *("evaluate", tmp_path / "bundle", tmp_path / "images", "--json"),
    )
    found = json.loads(done.stdout)
    assert found["top1"] > 100 / 6
    assert found["trained_on"] is found["unsure"] is found["unfamiliar"] is None
    assert "does not list its training photos" in done.stderr
    assert "earlier release" in done.stderr


def test_photos_with_no_labels_are_not_just_sent_to_active_learning(cli, small_bundle, photos):
    done = cli("evaluate", small_bundle, photos / "class_0")
    assert done.returncode == 2
    assert "label every photo or a random part" in done.stderr


def test_a_table_that_names_no_image_gets_no_advice_on_labelling(cli, small_bundle, photos):
    (photos / "list.csv").write_text("picture,label\nnone.png,class_0\nnor.png,class_1\n")
    done = cli("evaluate", small_bundle, photos / "list.csv")
    assert done.returncode == 2
    assert "No column of list.csv names images" in done.stderr
    assert "fair score" not in done.stderr
