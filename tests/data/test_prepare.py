import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from featherbench import FeatherbenchError
from featherbench.core.shape import InputShape
from featherbench.data.builtin import SAMPLE_FILE
from featherbench.data.images import load_pixels
from featherbench.data.store import load_split, open_store, save_split, write_store
from tests.images import write_class_folders


@pytest.fixture
def photos(tmp_path):
    return write_class_folders(tmp_path / "my photos é", per_class=10)


def test_the_embedded_sample_is_small_balanced_and_credited(run_stages):
    store, rows = run_stages(name="fashion_sample", size=32)
    assert store.images.shape == (4000, 28, 28, 3)
    for name, per_class in {"train": 270, "val": 30, "test": 100}.items():
        assert np.bincount(store.labels[rows[name]]).tolist() == [per_class] * 10
    assert len(set(store.ids)) == 4000
    with np.load(SAMPLE_FILE) as sample:
        assert (store.images[3000:, :, :, 1] == sample["test_images"]).all()
        boots = sample["test_labels"] == 9
    assert set(store.labels[3000:][boots]) == {store.info.classes.index("ankle_boot")}
    assert SAMPLE_FILE.stat().st_size < 3_000_000
    assert "Zalando" in SAMPLE_FILE.with_name("LICENSE").read_text()


def test_uniform_small_images_keep_their_pixels_and_labels(run_stages, photos):
    store, rows = run_stages(photos, size=32)
    assert store.images.shape == (30, 16, 16, 3)
    for name, label, pixels in zip(store.ids, store.labels, store.images, strict=True):
        assert name.startswith(store.info.classes[label] + "/")
        assert (pixels == np.asarray(Image.open(photos / name))).all()
    assert [len(rows[name]) for name in ("train", "val", "test")] == [21, 3, 6]


@pytest.mark.parametrize("odd_name", ["class_0/0.png", "class_2/last.png"])
@pytest.mark.parametrize("odd_size", [(12, 20), (24, 24), (90, 40)])
def test_mixed_sizes_are_stored_as_predict_loads_them(run_stages, photos, odd_name, odd_size):
    Image.open(photos / "class_0/000.png").resize(odd_size).save(photos / odd_name)
    store, _ = run_stages(photos, size=24)
    assert store.images.shape == (31, 24, 24, 3)
    for name, pixels in zip(store.ids, store.images, strict=True):
        assert (pixels == load_pixels(photos / name, InputShape.of(24))).all()


def test_the_stages_run_as_modules_and_repeat_byte_for_byte(run_stages, layout, photos):
    run_stages(photos)
    outputs = [*layout.dataset("photos").iterdir(), layout.split("photos")]
    before = [path.read_bytes() for path in outputs]
    shutil.rmtree(layout.dataset("photos"))
    layout.split("photos").unlink()
    for stage in ("prepare", "split"):
        command = [sys.executable, "-m", "featherbench", "stage", stage, "photos"]
        subprocess.run(command, cwd=layout.root, check=True)
    assert [path.read_bytes() for path in outputs] == before


@pytest.fixture
def bad_files(photos):
    whole = (photos / "class_0/000.png").read_bytes()
    files = {f"class_0/cut_{index}.png": whole[:-200] for index in range(7)}
    files |= {"class_1/empty.jpg": b"", "class_1/page.JPG": b"<html>"}
    files |= dict.fromkeys(["class_2/phone.HEIC", "class_2/phone"], b"\0\0\0\x18ftypheic")
    for name, content in files.items():
        (photos / name).write_bytes(content)
    return set(files)


def test_every_unreadable_image_is_in_one_error(run_stages, layout, photos, bad_files):
    with pytest.raises(FeatherbenchError, match="skip_unreadable") as raised:
        run_stages(photos)
    assert all(f"{name}: " in str(raised.value) for name in bad_files)
    assert "empty.jpg: the file is empty" in str(raised.value)
    assert list(layout.dataset("photos").parent.iterdir()) == []


def test_skipped_images_are_recorded_and_shift_no_other(run_stages, photos, bad_files):
    store, _ = run_stages(photos, skip_unreadable=True)
    assert set(store.info.skipped) == bad_files
    assert store.info.count == 30
    assert (store.images[-1] == np.asarray(Image.open(photos / store.ids[-1]))).all()


def test_a_single_class_is_named(run_stages, tmp_path):
    with pytest.raises(FeatherbenchError, match='single class, "class_0"'):
        run_stages(write_class_folders(tmp_path / "one", classes=1))


def test_a_class_too_small_to_split_is_named(run_stages, photos):
    (photos / "rare").mkdir()
    Image.new("RGB", (16, 16)).save(photos / "rare/only.png")
    with pytest.raises(FeatherbenchError, match='"rare" is too small to split'):
        run_stages(photos)


def test_an_empty_class_is_named_and_left_out(run_stages, photos, capsys):
    (photos / "nothing").mkdir()
    store, _ = run_stages(photos)
    assert store.info.classes == ["class_0", "class_1", "class_2"]
    assert '"nothing" is empty' in capsys.readouterr().err


def test_a_class_only_in_the_test_set_is_named(run_stages, tmp_path):
    root = write_class_folders(tmp_path / "photos", per_class=4, splits=True)
    (root / "test/class_1").rename(root / "test/Class_1")
    with pytest.raises(FeatherbenchError, match=r'"Class_1" is found only in the test.*"class_1"'):
        run_stages(root)


def test_duplicates_across_given_splits_are_reported_and_leave_training(run_stages, tmp_path):
    root = write_class_folders(tmp_path / "photos", per_class=8, splits=True)
    Image.open(root / "train/class_0/000.png").save(root / "test/class_0/twin.bmp")
    store, rows = run_stages(root)
    assert store.info.duplicates == [["test/class_0/twin.bmp", "train/class_0/000.png"]]
    assert store.ids.index("test/class_0/twin.bmp") in rows["test"]
    assert store.ids.index("train/class_0/000.png") not in [*rows["train"], *rows["val"]]
    assert any("span the source's splits" in note for note in store.info.notes)


def test_a_full_disk_is_refused(run_stages, photos, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=30 * 768 - 1))
    with pytest.raises(FeatherbenchError, match="decoded store needs"):
        run_stages(photos)


@pytest.fixture
def store(tmp_path):
    return write_store(tmp_path / "store", np.ones((3, 4, 5, 3), np.uint8), [0, 1, 0], ["a,", 'b"'])


def test_a_cut_store_is_refused(store, tmp_path):
    (tmp_path / "copy").mkdir()
    for path in (tmp_path / "store").iterdir():
        (tmp_path / "copy" / path.name).write_bytes(path.read_bytes()[:-1])
    with pytest.raises(FeatherbenchError, match="damaged"):
        open_store(tmp_path / "copy")


def test_a_split_of_other_data_or_a_newer_format_is_refused(store, tmp_path):
    path = tmp_path / "split.csv"
    save_split(path, store, {"train": [2], "val": [0], "test": [1]})
    assert json.dumps(load_split(path, store), default=np.ndarray.tolist) == (
        '{"train": [2], "val": [0], "test": [1]}'
    )
    other = write_store(tmp_path / "other", store.images, [1, 1, 0], store.info.classes)
    with pytest.raises(FeatherbenchError, match="does not match"):
        load_split(path, other)
    path.write_text(path.read_text().replace(",1\n", ",2\n"))
    with pytest.raises(FeatherbenchError, match="Upgrade"):
        load_split(path, store)
