"""No image changes sides, whatever happens to the others."""

import csv
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.data.inputs import describe_dataset
from featherbench.data.prepare import prepare
from featherbench.data.split import Ledger, split
from featherbench.data.store import open_store, read_examples
from featherbench.pipeline.resolve import resolve
from tests.tiny import prepared_study, set_params, tiny_study


def sides(layout, changes=None):
    """Each file's side, by its id."""
    set_params(layout.root, changes or {})
    config = Config.load(layout.root)
    source = describe_dataset("toy", config.dataset("toy"), layout)
    source.save(layout.dataset_input("toy"))
    prepare(layout, "toy")
    split(layout, "toy")
    return {example.id: example.split for example in read_examples(layout.split("toy"))}


def by_content(layout, changes=None):
    found = sides(layout, changes).items()
    return {(layout.root / "images" / name).read_bytes(): side for name, side in found}


def add(path, rng):
    path.parent.mkdir(exist_ok=True)
    coarse = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8))
    coarse.resize((32, 32)).save(path)


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("seed", range(3))
def test_no_image_changes_sides_when_images_are_added_removed_renamed_or_relabelled(
    tmp_path, seed, folds
):
    layout, rng = tiny_study(tmp_path, {"split.folds": folds}), np.random.default_rng(seed)
    images, known, removed = tmp_path / "images", by_content(layout), []
    for step in range(8):
        folders = sorted(images.iterdir())
        for at, file in enumerate(rng.permutation(sorted(images.glob("*/*")))[:9]):
            if at < 3:
                removed.append(file.read_bytes())
                file.unlink()
            else:
                folder = file.parent if at < 6 else rng.choice(folders)
                file.rename(folder / f"moved_{step}_{at}.png")
        for at in range(rng.integers(1, 12)):
            add(rng.choice(folders) / f"new_{step}_{at}.png", rng)
        (folders[0] / f"back_{step}.png").write_bytes(removed.pop(0))
        folders[step % 3].rename(images / f"class_{rng.integers(10**6)}")
        now = by_content(layout, {"image_size": 16 + 8 * (step % 2)})
        assert {key: known.get(key, side) for key, side in now.items()} == now
        known |= now
    assert Counter(now.values())["test"] / len(now) == pytest.approx(0.2, abs=0.06)


def test_images_that_come_one_at_a_time_fill_every_side(tmp_path):
    layout, rng = tiny_study(tmp_path, per_class=5), np.random.default_rng(0)
    for at in range(15):
        add(tmp_path / f"images/class_0/new_{at}.png", rng)
        found = sides(layout)
    own = Counter(side for name, side in found.items() if name.startswith("class_0"))
    assert own == {"train": 14, "val": 2, "test": 4}


def test_an_edited_image_keeps_its_side_and_a_new_copy_joins_its_original(tmp_path):
    layout, rng = tiny_study(tmp_path), np.random.default_rng(0)
    before = sides(layout)
    held = [name for name, side in before.items() if side == "test"]
    for name in held[1:]:
        add(tmp_path / "images" / name, rng)
    ImageOps.mirror(Image.open(tmp_path / "images" / held[0])).save(
        tmp_path / "images/class_0/a.png"
    )
    assert sides(layout) == before | {"class_0/a.png": "test"}


@pytest.mark.parametrize("other", ["train", "val"])
def test_a_group_that_links_two_sides_goes_to_training_for_good(tmp_path, capsys, other):
    layout = tiny_study(tmp_path)
    before = sides(layout)
    pair = [next(name for name in before if before[name] == side) for side in ("test", other)]
    with (tmp_path / "images/labels.csv").open("w", newline="") as file:
        rows = [(name, name[:7], "one" * (name in pair)) for name in before]
        csv.writer(file).writerows([("path", "label", "group"), *rows])
    wanted = before | dict.fromkeys(pair, "train")
    assert sides(layout, {"datasets.toy.path": "images/labels.csv"}) == wanted
    assert f'go to training: "{min(pair)}"' in capsys.readouterr().err
    (tmp_path / "images/labels.csv").unlink()
    assert sides(layout, {"datasets.toy.path": "images"}) == wanted


def test_another_seed_draws_anew_and_loses_nothing(tmp_path):
    layout = tiny_study(tmp_path)
    sides(layout)
    (tmp_path / "images/class_0").rename(tmp_path / "images/renamed")
    first = sides(layout)
    assert sides(layout, {"split.seed": 1}) != first
    wider = sides(layout, {"split.seed": 42, "split.val_fraction": 0.3})
    assert [side == "test" for side in wider.values()] == [s == "test" for s in first.values()]
    assert sides(layout, {"split.val_fraction": 0.1}) == first


def test_a_class_that_lost_its_test_images_is_named_and_a_damaged_ledger_refused(tmp_path, capsys):
    layout = tiny_study(tmp_path)
    for name, side in sides(layout).items():
        if side == "test" and name.startswith("class_1"):
            shutil.move(tmp_path / "images" / name, tmp_path)
    sides(layout)
    assert 'The test set has no image of "class_1"' in capsys.readouterr().err
    with layout.ledger("toy").open("a") as file:
        file.write("<<<<<<< HEAD\n")
    with pytest.raises(FeatherbenchError, match="line 62 is damaged"):
        sides(layout)


def test_resolve_warns_when_images_could_change_sides(tmp_path, capsys):
    layout = prepared_study(tmp_path)
    resolve(layout)
    assert "warning" not in capsys.readouterr().err
    add(tmp_path / "images/class_0/new.png", np.random.default_rng(0))
    layout.ledger("toy").unlink(missing_ok=True)
    resolve(layout)
    assert "toy.csv is missing" in capsys.readouterr().err


def test_a_class_that_is_renamed_and_converted_at_once_keeps_its_sides(tmp_path):
    layout = tiny_study(tmp_path)
    before = sides(layout)
    folder = (tmp_path / "images/class_0").rename(tmp_path / "images/other")
    for file in list(folder.iterdir()):
        Image.open(file).resize((20, 20)).save(file.with_suffix(".jpg"))
        file.unlink()
    after = sides(layout).items()
    assert {
        n.replace("other", "class_0").replace("jpg", "png"): side for n, side in after
    } == before


@pytest.mark.parametrize("folds", [None, 3])
def test_a_split_that_is_entered_into_a_ledger_is_drawn_again_as_it_was(tmp_path, folds):
    layout = tiny_study(tmp_path, {"split.folds": folds})
    before = sides(layout)
    assert sides(layout, {"split.seed": 1}) != before
    layout.ledger("toy").unlink()
    ledger = Ledger.open(layout, open_store(layout.dataset("toy")))
    ledger.remember_sides(dict(enumerate(before.values())), Config.load(tmp_path).split)
    ledger.save()
    assert sides(layout) == before
