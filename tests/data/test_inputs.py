import os
import shutil

import pytest

from featherbench import FeatherbenchError
from featherbench.core.config import Config, DatasetConfig
from featherbench.data import inputs
from tests.images import write_class_folders


@pytest.fixture
def photos(layout):
    return write_class_folders(layout.root / "photos", per_class=4)


def describe(layout, path="photos"):
    return inputs.describe_dataset("photos", DatasetConfig(path=path), layout)


def edit_in_disguise(path):
    stat = path.stat()
    path.with_name("new").write_bytes(path.read_bytes()[::-1])
    path.with_name("new").replace(path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda path: shutil.copy(path, path.with_name("new.png")),
        lambda path: path.unlink(),
        lambda path: path.rename(path.parent.with_name("class_1") / "moved.png"),
        edit_in_disguise,
    ],
)
def test_a_change_to_an_image_changes_the_fingerprint(layout, photos, change):
    before = describe(layout)
    change(photos / "class_0/000.png")
    assert describe(layout) != before


def test_touching_and_clutter_change_nothing(layout, photos):
    before = describe(layout)
    os.utime(photos / "class_0/000.png", (1, 1))
    (photos / "class_0/.DS_Store").write_text("x")
    (photos / "notes.txt").write_text("x")
    assert describe(layout) == before


def test_unchanged_files_are_not_read_again(layout, photos, monkeypatch):
    before = describe(layout)
    monkeypatch.setattr(inputs, "file_sha256", lambda _: pytest.fail("read again"))
    assert describe(layout) == before


def test_a_tables_labels_and_images_count_but_its_order_does_not(layout, photos):
    def fingerprint(*rows):
        (photos / "t.csv").write_text("\n".join(["path,label", *rows]))
        return describe(layout, "photos/t.csv").fingerprint

    a, b = "class_0/000.png,a", "class_0/001.png,b"
    before = fingerprint(a, b)
    assert fingerprint(b, a) == before != fingerprint(a, b + "c")
    edit_in_disguise(photos / "class_0/000.png")
    assert fingerprint(a, b) != before


def test_a_pulled_store_stands_in_for_its_missing_source(run_stages, layout, photos, capsys):
    store, _ = run_stages("photos")
    shutil.rmtree(photos)
    assert describe(layout) == store.info.source
    photos.mkdir()
    assert describe(layout) == store.info.source
    assert "as it was last prepared" in capsys.readouterr().err
    with pytest.raises(FeatherbenchError, match=r"datasets\.photos\.path: fotos does not exist"):
        describe(layout, "fotos")


def test_moved_images_keep_their_record_even_after_an_edit_is_undone(run_stages, layout, photos):
    first = run_stages("photos")[0].info
    moved = photos.rename(photos.with_name("moved"))
    assert run_stages("moved")[0].info == first
    shutil.copy(moved / "class_0/000.png", moved / "class_0/new.png")
    assert run_stages("moved")[0].info.source.path == "moved"
    (moved / "class_0/new.png").unlink()
    assert run_stages("moved")[0].info == first


def test_a_mistyped_dataset_gets_the_nearest_name(layout):
    with pytest.raises(FeatherbenchError, match='Did you mean "cifar10"'):
        Config.model_construct(datasets={}).dataset("cifar-10")
    with pytest.raises(FeatherbenchError, match=r"datasets\.photos\.path is not set"):
        describe(layout, None)
