"""When `auto` lets an earlier search stand for changed data."""

import shutil
import time

import pytest

from featherbench.core.config import Config
from featherbench.core.resources import Limits
from featherbench.data.prepare import prepare
from featherbench.data.split import split
from featherbench.pipeline.resolve import shared_inputs
from featherbench.report.tables.shipped import search_table
from featherbench.search.run import SearchRequest, run_search
from tests.images import write_class_folders
from tests.search.studies import OWN, searchable
from tests.tiny import epochs_in


def label(root, photos, classes=3, tested=range(2)):
    """List these photos of each class. Photos 2 and 3 are for validation."""
    sides = {2: "val", 3: "val"} | dict.fromkeys(tested, "test")
    rows = (
        f"pool/class_{k}/{n:03}.png,c{k},{sides.get(n, 'train')}\n"
        for k in range(classes)
        for n in photos
    )
    (root / "labels.csv").write_text("path,label,split\n" + "".join(rows))


@pytest.fixture
def search(tmp_path, monkeypatch, capsys):
    own = OWN | {"candidates": ["tiny_nets:small"], "sizes": [8]}
    changes = {"datasets.toy.path": "labels.csv", "schedules.scratch.epochs": 1}
    layout = searchable(tmp_path, own, changes, per_class=1)
    write_class_folders(tmp_path / "pool", classes=5)
    monkeypatch.chdir(tmp_path)

    def prepare_here():
        for file, record in shared_inputs(Config.load(tmp_path), layout).items():
            record.save(file)
        prepare(layout, "toy")
        split(layout, "toy")

    def run(seconds=600, params=280):
        asked = SearchRequest("toy", Limits(params=params), seconds, time.monotonic(), reuses=True)
        found = run_search(layout, Config.load(tmp_path), asked, prepare_here).search
        return found, capsys.readouterr().err

    label(tmp_path, range(8))
    assert epochs_in(run()[1])
    return run


def test_further_labels_reuse_a_search_until_the_photos_have_tripled(search, tmp_path):
    for count in (10, 16):
        label(tmp_path, range(count))
        found, said = search()
        assert (found.earlier_images, epochs_in(said), "is reused" in said) == (24, [], True)
    assert search()[0] == found
    assert "as it was, with 24 images" in search_table(found).caption

    # One class more is 8 weights and a bias more.
    label(tmp_path, range(8), classes=4)
    found, said = search()
    assert (found.finalists[0].costs["params"], epochs_in(said)) == (267 + 9, [])

    label(tmp_path, range(17))
    found, said = search()
    assert (found.earlier_images, "3 times as many photos" in said) == (None, True)
    assert epochs_in(said)


def test_what_makes_a_new_search_due(search, tmp_path):
    label(tmp_path, range(9), tested=[0, 1, 2])
    assert "now in the test set" in search()[1]
    label(tmp_path, [0, 3, *range(10, 16)])
    assert "most of its photos are gone" in search()[1]
    label(tmp_path, [0, 3, *range(10, 17)])
    assert "more time now" in search(seconds=900)[1]
    label(tmp_path, [0, 3, *range(10, 18)])
    assert not search(params=279)[0].earlier_images
    shutil.rmtree(tmp_path / ".featherbench/search")
    assert not search()[0].earlier_images
    label(tmp_path, [0, 3, *range(10, 18)], classes=5)
    with pytest.raises(ValueError, match="params is 285"):
        search()
