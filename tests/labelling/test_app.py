"""What the page's server gives and refuses, and labelling while photos are still being read."""

import io
import threading
import time

import numpy as np
import pytest
from PIL import Image

from featherbench.labelling import album
from featherbench.labelling.edits import Change
from featherbench.labelling.start import open_labeller
from featherbench.teacher.embeddings import FeatureCache
from featherbench.web.label import label_app
from tests.labelling.folders import label_sheets, opened, paths_of, rows_of, write_photos


def test_only_the_folders_own_photos_are_served(tmp_path):
    first, second = (f"photos/{name}" for name in write_photos(tmp_path / "photos", 2))
    (other,) = (f"private/{name}" for name in write_photos(tmp_path / "private", 1, seed=1))
    (tmp_path / "photos/link.png").symlink_to(tmp_path / other)
    (tmp_path / "labels.csv").write_text(f"path,label,split\n{other},cat,train\n")
    client = label_app(opened(tmp_path, to_show=True), tmp_path / "photos").test_client()
    (tmp_path / second).unlink()
    (tmp_path / second).symlink_to(tmp_path / other)

    def get(path):
        return client.get("/photo", query_string={"path": path, "size": "large"})

    sent = np.asarray(Image.open(io.BytesIO(get(first).data)), int)
    assert np.abs(sent - np.asarray(Image.open(tmp_path / first))).mean() < 8
    for path in (
        other,
        f"photos/../{other}",
        tmp_path / other,
        "photos/link.png",
        second,
        "labels.csv",
    ):
        assert get(path).status_code == 404
    assert [each["path"] for each in client.get("/state").json["unreadable"]] == ["photos/link.png"]
    for call, body in [
        ("labels", {"changes": [{"path": other, "was": "cat", "label": "dog"}]}),
        ("labels", {"changes": [{"path": first}]}),
        ("rename", {"old": "cat", "new": ""}),
        ("undo", {"step": 1}),
    ]:
        assert client.post(f"/{call}", json=body).json.keys() == {"error"}
    assert rows_of(tmp_path / "labels.csv") == {
        other: {"path": other, "label": "cat", "split": "train"}
    }


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def gate(monkeypatch):
    """The teacher stops after 160 photos until this is set, and 160 make the first album."""
    gate, embed, done = threading.Event(), FeatureCache.of, []

    def held(cache, images):
        assert len(done) < 160 or gate.wait(60)
        done.extend(images)
        return embed(cache, images)

    monkeypatch.setattr(FeatureCache, "of", held)
    for name, value in {"_FIRST": 160, "_FEWEST": 160, "_LEAST_SECONDS": 0}.items():
        monkeypatch.setattr(album, name, value)
    return gate


def test_labelling_starts_early_and_a_later_link_takes_a_photo_out_of_the_test(
    tmp_path, truth, gate, monkeypatch
):
    labeller = open_labeller(tmp_path / "photos", tmp_path / "labels.csv")
    assert labeller.sheet("next").kind == "wait"
    with labeller.reading():
        until(lambda: labeller.intake.sampler)
        chosen, drawn = map(paths_of, label_sheets(labeller, truth, 2))
        assert labeller.state()["reading"]
        assert labeller.state()["counts"]["read"] == 160
        linked = chosen[0], drawn[0]
        monkeypatch.setattr(
            album,
            "_units",
            lambda paths, *_: np.array(
                [paths.index(linked[0] if p in linked else p) for p in paths]
            ),
        )
        gate.set()
        until(lambda: not labeller.state()["reading"])
    rows = rows_of(tmp_path / "labels.csv")
    assert [path for path in drawn if rows[path]["split"] == "train"] == drawn[:1]


def test_a_photo_that_was_shown_with_a_suggestion_never_joins_the_test(tmp_path, truth):
    label_sheets(labeller := opened(tmp_path), truth, 2)
    path, table = paths_of(labeller.sheet("next"))[0], tmp_path / "labels.csv"
    labeller.pool().sides[labeller.pool().album.position[path]] = "test"
    labeller.apply([Change(path, "", truth[path])])
    assert rows_of(table)[path]["split"] == "train"
