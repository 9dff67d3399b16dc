import shutil
import sys

import pytest
from PIL import Image, ImageOps

from featherbench.core.errors import FeatherbenchError
from featherbench.data.checks import identity, leak_warning
from featherbench.data.store import load_split, open_store
from tests.data.scenes import scenes
from tests.data.test_formats import write_heic
from tests.data.test_ledger import sides
from tests.tiny import tiny_study


def test_the_identity_follows_the_test_images_and_their_labels_and_not_their_names(tmp_path):
    layout, images = tiny_study(tmp_path, splits=True), tmp_path / "images"

    def after(old, new):
        (images / old).rename(images / new)
        sides(layout)
        return identity(layout, "toy")

    first = after("test/class_0/000.png", "test/class_0/z.png")
    assert first.startswith("15-")
    assert after("test/class_0/z.png", "test/class_0/000.png") == first
    assert after("train/class_0/000.png", "train/class_1/z.png") == first
    assert after("test/class_0/000.png", "test/class_1/z.png") != first


def twinned(tmp_path):
    """A source whose test set of class_0 is in train too, as are its val photos."""
    layout, images = tiny_study(tmp_path, splits=True), tmp_path / "images"
    for file in list(images.glob("test/class_0/*")):
        ImageOps.mirror(Image.open(file)).save(images / f"train/class_0/t{file.name}")
    for file in images.glob("train/*/00[01].png"):
        (folder := images / "val" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / f"v{file.name}")
    shutil.copy(images / "test/class_1/000.png", images / "val/class_1/t.png")
    return layout


def test_a_twin_of_what_the_source_holds_out_is_left_out(tmp_path):
    layout = twinned(tmp_path)
    of_test = {f"train/class_0/t00{n}.png" for n in range(5)} | {"val/class_1/t.png"}
    of_val = {f"train/class_{k}/00{n}.png" for k in range(3) for n in range(2)}
    found = sides(layout)
    assert {n for n, side in found.items() if not n.startswith(side)} == of_test | of_val
    rows = load_split(layout.split("toy"), open_store(layout.dataset("toy")))
    assert [len(rows[side]) for side in ("train", "val", "test")] == [54, 6, 15]
    assert leak_warning(layout, "toy") is None

    folded = sides(layout, {"split.folds": 3})
    assert {name for name, side in folded.items() if side == "unused"} == of_test
    assert folded["train/class_0/000.png"] == folded["val/class_0/v000.png"]


def test_official_splits_keep_their_twins_and_say_so(tmp_path):
    layout = twinned(tmp_path)
    assert all(n.startswith(side) for n, side in sides(layout, {"split.official": True}).items())
    assert leak_warning(layout, "toy").startswith("6 of the 15 test images")


def test_a_class_with_only_twins_to_train_on_is_refused(tmp_path):
    layout = tiny_study(tmp_path, splits=True)
    shutil.rmtree(tmp_path / "images/train/class_0")
    shutil.copytree(tmp_path / "images/test/class_0", tmp_path / "images/train/class_0")
    with pytest.raises(FeatherbenchError, match=r'training photo of "class_0".*split=none'):
        sides(layout)


@pytest.mark.parametrize("folds", [None, 3])
def test_an_image_with_two_labels_is_never_held_out(tmp_path, folds):
    layout = tiny_study(tmp_path)
    for file in list((tmp_path / "images").glob("class_0/00*")):
        shutil.copy(file, tmp_path / f"images/class_1/also {file.name}")
    found = sides(layout, {"split.folds": folds})
    assert {side for n, side in found.items() if "also" in n or "_0/00" in n} == {"train"}


def test_skipped_heic_files_join_once_the_extra_is_installed(tmp_path, monkeypatch):
    layout = tiny_study(tmp_path)
    write_heic(tmp_path / "images/class_0/phone.heic")

    def asked():
        found = sides(layout, {"datasets.toy.skip_unreadable": True})
        return layout.dataset_input("toy").read_text(), len(found)

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pillow_heif", None)
        before = asked()
    after = asked()
    assert (before[1], after[1]) == (60, 61)
    assert before[0] != after[0], "DVC prepares again only if this file changes"
    assert asked() == after


def test_a_class_of_one_clip_is_held_out_in_stretches_and_its_score_is_warned_of(tmp_path):
    layout, (scene,) = tiny_study(tmp_path), scenes(1, seed=0)
    shutil.rmtree(folder := tmp_path / "images/class_0")
    folder.mkdir()
    for step in range(50):
        scene.resize((32, 32), box=(step, 0, 45 + step, 72)).save(folder / f"{step:02}.png")
    found = [side for name, side in sides(layout).items() if name.startswith("class_0")]
    assert all(len(set(found[start : start + 10])) == 1 for start in range(0, 50, 10))
    assert '"class_0" are frames of one or two clips' in leak_warning(layout, "toy")
