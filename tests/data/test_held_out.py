import pytest
from PIL import Image, ImageOps

from featherbench.data.checks import identity, leak_warning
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


@pytest.mark.parametrize(("splits", "remedy"), [(False, None), (True, "own splits")])
def test_copies_across_the_test_sets_edge_are_told(tmp_path, splits, remedy):
    layout = tiny_study(tmp_path, splits=splits)
    sides(layout)
    assert leak_warning(layout, "toy") is None
    for file in list((tmp_path / "images").glob("test/class_0/*" if splits else "class_0/*")):
        folder = tmp_path / "images" / ("train/class_0" if splits else "class_0")
        ImageOps.mirror(Image.open(file)).save(folder / f"copy_{file.name}")
    found = sides(layout)
    warning = leak_warning(layout, "toy")
    assert remedy in warning if remedy else warning is None
    if splits:
        assert warning.startswith("5 of the 15 test images")
    else:
        assert all(found[name.replace("copy_", "")] == side for name, side in found.items())
