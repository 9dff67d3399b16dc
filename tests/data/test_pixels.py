"""Deep, new and awkward files on their way through ``inspect`` and ``prepare``."""

import hashlib
import json
import resource
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from featherbench.core.files import working_folder
from featherbench.data.images import find_images
from featherbench.data.prepare import prepare
from featherbench.data.store import HASHES_FILE, open_store
from featherbench.pipeline.resolve import resolve
from tests.data.deep import deepen, write_tiff
from tests.data.test_formats import write_heic
from tests.images import write_class_folders
from tests.tiny import prepared_study, set_params


def again(layout, changes=None):
    set_params(layout.root, changes or {})
    resolve(layout)
    prepare(layout, "toy")
    return open_store(layout.dataset("toy"))


@pytest.fixture
def study(tmp_path):
    return prepared_study(tmp_path, per_class=5)


def test_a_low_range_is_scaled_by_itself_unless_levels_are_set(study, cli, capsys):
    picture = np.array(open_store(study.dataset("toy")).images)
    deepen(study.root / "images")
    found = json.loads(cli("inspect", study.root / "images", "--json").stdout)
    assert "4,095 is white" in " ".join(found["notes"])
    assert (again(study).images == picture).all()
    hashes = (study.dataset("toy") / HASHES_FILE).read_bytes()

    assert (again(study, {"datasets.toy.white_level": 65535}).images <= 16).all()
    assert "warning" not in capsys.readouterr().err
    assert (study.dataset("toy") / HASHES_FILE).read_bytes() == hashes
    again(study, {"datasets.toy.white_level": 1023})
    assert "are clipped" in capsys.readouterr().err


def test_a_band_of_values_is_spread_by_both_levels(study):
    picture = np.array(open_store(study.dataset("toy")).images)
    deepen(study.root / "images", 8, 29000)
    assert np.corrcoef(again(study).images.ravel(), picture.ravel())[0, 1] > 0.999
    levels = {"datasets.toy.black_level": 29000, "datasets.toy.white_level": 29000 + 8 * 255}
    assert (again(study, levels).images == picture).all()


def test_only_unreadable_files_are_skipped_each_with_its_reason(study):
    folder, grey = study.root / "images/class_0", np.full((16, 16), 999, "u2")
    write_heic(folder / "phone.heic")
    write_tiff(folder / "big_endian.tif", grey, 0, order=">")
    write_tiff(folder / "bands.tif", np.dstack([grey] * 5))
    write_tiff(folder / "float.tif", grey.astype("f4"))
    skipped = again(study, {"datasets.toy.skip_unreadable": True}).info.skipped
    assert list(skipped) == ["class_0/bands.tif", "class_0/float.tif"]
    assert "5 bands" in skipped["class_0/bands.tif"]


@pytest.mark.parametrize(
    "links",
    [
        {"class_0/up": ".."},
        {"class_0/out": "../..", "up": "..", "same": "."},
        {"class_0/loop": "loop", "a": "b", "b": "a"},
    ],
)
def test_links_that_lead_back_add_nothing(tmp_path, cli, links):
    root = write_class_folders(tmp_path / "photos", per_class=5)
    Image.new("RGB", (8, 8)).save(tmp_path / "private.png")
    for name, target in links.items():
        (root / name).symlink_to(target)
    found = json.loads(cli("inspect", root, "--json").stdout)
    assert found["classes"] == {"class_0": 5, "class_1": 5, "class_2": 5}


def test_links_elsewhere_are_followed_until_they_come_round(tmp_path):
    root = write_class_folders(tmp_path, classes=2, per_class=1)
    (root / "class_0/next").symlink_to("../class_1")
    (root / "class_1/back").symlink_to("../class_0")
    assert [path.parent.name for path in find_images(root / "class_0")] == ["class_0", "next"]


def test_a_loop_given_as_a_source_or_an_image_gets_a_message(tmp_path, cli):
    root = write_class_folders(tmp_path / "photos", per_class=5)
    (loop := root / "class_0/loop.jpg").symlink_to("loop.jpg")
    assert json.loads(cli("inspect", root, "--json").stdout)["unreadable"] == ["class_0/loop.jpg"]
    (loop := tmp_path / "loop").symlink_to("loop")
    for command in (["inspect", loop], ["init", tmp_path / "study", "--data", loop]):
        done = cli(*command)
        assert (done.returncode, "error: " in done.stderr) == (2, True)


def test_a_file_size_limit_is_named_and_the_store_is_kept(study):
    before = hashlib.sha256(open_store(study.dataset("toy")).images).digest()
    done = subprocess.run(
        [sys.executable, "-m", "featherbench", "stage", "prepare", "toy"],
        cwd=study.root,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert (done.returncode, "ulimit -f" in done.stderr) == (2, True), done.stderr
    assert hashlib.sha256(open_store(study.dataset("toy")).images).digest() == before
    assert [path.name for path in study.dataset("toy").parent.iterdir()] == ["toy"]


def test_prepare_removes_what_a_killed_one_left(study):
    left = [
        study.dataset(".toy.0123abcd.partial"),
        study.scratch / ".unpacked.0123abcd.partial",
    ]
    with working_folder(study.scratch / "unpacked") as in_use:
        for folder in left:
            (folder / "inner").mkdir(parents=True)
        prepare(study, "toy")
        assert [folder for folder in [*left, in_use] if folder.exists()] == [in_use]
