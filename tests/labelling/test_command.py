"""``featherbench label`` without its page, and the labels that it starts from."""

import csv
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from ruamel.yaml import YAML

import featherbench
from featherbench.core.config import SplitConfig
from featherbench.data.sources import list_source
from featherbench.data.split import draw_splits
from featherbench.labelling import album
from featherbench.labelling.edits import Change
from featherbench.pipeline.project import preset_text
from tests.data.scenes import clip, scenes
from tests.labelling.folders import fill_in, label_sheets, opened, paths_of, rows_of, write_photos
from tests.web.shipped import picture


@pytest.fixture
def label(cli, tmp_path):
    return lambda *flags: cli(
        "label", tmp_path / "photos", "--out", tmp_path / "labels.csv", *flags
    )


def into_folders(root, truth, name_of=lambda label: label):
    for path, label in truth.items():
        (root / "photos" / name_of(label)).mkdir(exist_ok=True)
        shutil.move(root / path, root / "photos" / name_of(label))


def test_next_adds_so_many_rows_and_a_study_keeps_their_sides(label, tmp_path, truth, monkeypatch):
    table = tmp_path / "labels.csv"
    assert "28 chosen for training, and 12 random" in label("--next", 40).stdout
    assert {row["label"] for row in rows_of(table).values()} == {""}
    fill_in(table, truth)
    first = rows_of(table)
    monkeypatch.setattr(album, "load_pixels", None)  # A second run decodes nothing.
    assert label("--next", 1).returncode == label("--next", 19).returncode == 0
    rows = rows_of(table)
    assert rows.items() > first.items()
    assert Counter(row["split"] for row in rows.values()) == {"train": 42, "val": 7, "test": 11}

    examples = [example for example, _ in list_source(table).items]
    splits = dict(zip(first, draw_splits(examples, [], SplitConfig()), strict=True))
    assert splits == {path: row["split"] for path, row in first.items()}
    waiting = {path for path, row in rows.items() if not row["label"]}
    shown = label_sheets(opened(tmp_path), truth, 2)
    assert [sheet.kind for sheet in shown] == ["suggested", "blind"]
    assert {path for sheet in shown for path in paths_of(sheet)} == waiting
    assert "Added 140 rows" in label("--next", 1000).stdout


def test_a_study_says_so_when_only_the_chosen_rows_were_filled_in(label, tmp_path, truth):
    label("--next", 40)
    rows = rows_of(table := tmp_path / "labels.csv")
    fill_in(table, {path: truth[path] * (row["split"] == "train") for path, row in rows.items()})
    assert "no test or val row has a label" in " ".join(list_source(table).notes)


def test_a_changed_file_is_read_again_and_a_broken_one_is_listed(label, tmp_path, truth):
    label("--next", 1)
    (tmp_path / (broken := min(truth.keys() - rows_of(tmp_path / "labels.csv")))).write_text("no")
    assert f'Skipped "{broken}"' in label("--next", 1000).stderr
    assert rows_of(tmp_path / "labels.csv").keys() == truth.keys() - {broken}


def test_frames_and_copies_stay_on_one_side(label, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "photos").mkdir()
    for number, scene in enumerate(scenes(20, 0)):
        for at, frame in enumerate(clip(scene, 6, rng)):
            frame.save(tmp_path / "photos" / f"video{number}_{at}.png")
        frame.save(tmp_path / "photos" / f"{rng.bytes(4).hex()}{number}_copy.png")
    label("--next", 140)
    sides = {}
    for path, row in rows_of(tmp_path / "labels.csv").items():
        number = path.rpartition("_")[0].removeprefix(
            "photos/video" if "video" in path else path[:15]
        )
        sides.setdefault(number, set()).add(row["split"])
    assert len(sides) == 20
    assert set(map(frozenset, sides.values())) == {
        frozenset([split]) for split in ("train", "val", "test")
    }


def test_class_folders_are_a_start_and_get_their_splits_once_photos_are_chosen(
    label, tmp_path, truth
):
    sorted_ones = dict(list(truth.items())[:150])
    into_folders(tmp_path, sorted_ones)
    opened(tmp_path)
    rows = rows_of(table := tmp_path / "labels.csv")
    assert {(p.split("/")[1], "") for p in rows} == {
        (r["label"], r["split"]) for r in rows.values()
    }
    assert len(rows) == 150
    label("--next", 10)
    counts = Counter((row["label"], row["split"]) for row in rows_of(table).values())
    assert [counts["red", split] for split in ("train", "val", "test")] == [34, 6, 10]
    assert counts["", "train"] >= 7
    # A study that was made from the folders keeps its test set.
    examples = [example for example, _ in list_source(tmp_path / "photos").items]
    study = YAML().load(preset_text("custom"))["split"]
    drawn = zip(examples, draw_splits(examples, [], SplitConfig(**study)), strict=True)
    sides = {path: row["split"] for path, row in rows_of(table).items() if row["label"]}
    assert sides == {f"photos/{example.id}": split for example, split in drawn}
    (later,) = write_photos(tmp_path / "photos" / "red", 1, seed=1)
    moved = next(path for path, split in sides.items() if split == "test" and "/red/" in path)
    shutil.move(tmp_path / moved, tmp_path / "photos" / "blue")
    opened(tmp_path)
    found = {path: (row["label"], row["split"]) for path, row in rows_of(table).items()}
    assert found[f"photos/red/{later}"] == ("red", "train")
    assert (found.get(moved), found[moved.replace("red/", "blue/")]) == (None, ("blue", "test"))


@pytest.mark.parametrize(
    ("names", "flags", "count"),
    [
        (["2024-05-01", "2024-05-02 beach", "2025"], [], 0),
        (["100APPLE", "101APPLE", "102_PANA"], [], 0),
        (["day 1", "day 2", "day 3"], ["--labels", "folders"], 30),
        (["Golf 2012", "Polo 2012", "import 2025-01-03"], [], 20),
        (["ann", "bo", "cy"], ["--labels", "none"], 0),
        (["cat", "dog", "unlabelled"], [], 20),
        (["cat", "dog", "unsorted"], [], 20),
        (["cat", "dog", "new"], [], 20),
        (["new", "used", "2025-01"], [], 20),
    ],
)
def test_folders_that_are_no_classes_give_no_labels(label, tmp_path, names, flags, count):
    for seed, name in enumerate(names):
        write_photos(tmp_path / "photos" / name, 10, seed=seed)
    assert label("--next", 2, *flags).returncode == 0
    assert sum(bool(row["label"]) for row in rows_of(tmp_path / "labels.csv").values()) == count


@pytest.mark.parametrize("header", ["filename,species", "path,label", "My labels\npath,label"])
def test_a_table_in_another_form_is_a_start_and_is_kept(label, tmp_path, truth, header):
    known = dict(list(truth.items())[:30])
    cells = (f"{path if 'My' in header else path[7:]},{name}\n" for path, name in known.items())
    (table := tmp_path / "labels.csv").write_text(text := f"{header}\n{''.join(cells)}")
    assert label("--next", 5).returncode == 0
    assert {path: row["label"] for path, row in rows_of(table).items() if row["label"]} == known
    assert (tmp_path / "labels.csv.1.bak").read_text() == text


@pytest.mark.parametrize("table", ["labels.csv", "photos/meta.csv"])
def test_the_groups_of_a_table_that_is_taken_in_stay_on_one_side(label, tmp_path, truth, table):
    rows = [f"{path[7:]},{name},p{at // 6}\n" for at, (path, name) in enumerate(truth.items())]
    (tmp_path / table).write_text("filename,species,patient\n" + "".join(rows[:120]))
    assert label("--next", 5).returncode == 0
    known = [row for row in rows_of(tmp_path / "labels.csv").values() if row["label"]]
    assert {row["split"] for row in known} == {"train", "val", "test"}
    assert len({(row["group"], row["split"]) for row in known}) == 20


def test_labels_of_an_earlier_folder_teach_a_new_one(cli, tmp_path, truth):
    label_sheets(opened(tmp_path), truth, 2)
    new = write_photos(tmp_path / "week2", 30, seed=1)
    answers = tmp_path / "out" / "answers.csv"
    command = ["label", tmp_path / "week2", "--out", tmp_path / "labels.csv", "--predictions"]
    before = (tmp_path / "labels.csv").read_bytes()
    assert cli(*command, answers).returncode == cli(*command, answers).returncode == 0
    found = {
        row["path"]: row["prediction"] for row in csv.DictReader(answers.read_text().splitlines())
    }
    assert found == {f"../week2/{name}": label for name, label in new.items()}
    assert "would overwrite" in cli(*command, tmp_path / "labels.csv").stderr
    assert (tmp_path / "labels.csv").read_bytes() == before


def test_a_wrong_training_label_is_doubted_and_a_test_label_is_never(tmp_path, truth):
    label_sheets(labeller := opened(tmp_path), truth, 4)
    rows = rows_of(tmp_path / "labels.csv")
    wrong = [
        next(p for p, row in rows.items() if (row["label"], row["split"]) == ("red", split))
        for split in ("train", "test")
    ]
    labeller.apply([Change(path, "red", "blue") for path in wrong])
    ((tile,),) = (section.photos for section in labeller.sheet("doubted").sections)
    assert (tile.path, tile.label, tile.alternatives) == (wrong[0], "blue", ["red"])


def test_a_bundles_troubles_come_first(label, tmp_path, ruled_bundle):
    (tmp_path / "photos").mkdir()
    rng = np.random.default_rng(0)
    for step in range(96):
        pixels = np.asarray(picture(step / 96, noise=0)) + rng.normal(0, 25, (16, 16, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
            tmp_path / f"photos/{rng.bytes(4).hex()}.png"
        )
    said = {
        "photos/" + row["path"].rpartition("/")[2]: row
        for row in featherbench.load(ruled_bundle).predict(tmp_path / "photos")
    }
    flagged = {path for path, row in said.items() if row["unsure"] or row["unfamiliar"]}
    assert 15 < len(flagged) < 85
    sheet = opened(tmp_path, bundle=ruled_bundle).sheet("bundle")
    assert len(sheet.sections) > 1
    for section in sheet.sections:
        for tile in section.photos:
            row = said[tile.path]
            assert section.label == row["prediction"]
            assert tile.hint == ("unfamiliar" if row["unfamiliar"] else "unsure")
    label("--next", 10, "--bundle", ruled_bundle)
    chosen = {p for p, row in rows_of(tmp_path / "labels.csv").items() if row["split"] == "train"}
    assert len(chosen) == 7
    assert chosen <= flagged
    label("--next", 30)
    fill_in(tmp_path / "labels.csv", {path: row["prediction"] for path, row in said.items()})
    (tmp_path / min(chosen)).unlink()
    advice = label("--next", 1, "--bundle", ruled_bundle).stderr
    assert advice.endswith(f"--out {ruled_bundle.parent}\n")
    assert "1 of the labelled photos cannot be read" in advice


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nowhere --out a.csv", "does not exist"),
        ("empty --out a.csv", "holds no images"),
        ("broken --out a.csv --next 1", "No photo can be read"),
        ("broken --out a.xlsx", "is to be a CSV"),
        ("broken --out notes.csv --next 1", "notes.csv"),
        ("broken --out moved.csv --next 1", 'not there, such as "../old/a.jpg"'),
        ("broken --out a.csv --bundle empty", "bundle"),
    ],
)
def test_bad_arguments_get_a_message(cli, tmp_path, arguments, cause):
    for name in ("empty", "broken"):
        (tmp_path / name).mkdir()
    (tmp_path / "broken" / "a.jpg").write_text("no")
    (tmp_path / "notes.csv").write_text("day,cost\n1,2\n")
    (tmp_path / "moved.csv").write_text("path,label,split\n../old/a.jpg,cat,train\n")
    done = cli("label", *(w if w[0] in "-1" else tmp_path / w for w in arguments.split()))
    assert done.returncode == 2
    assert cause in done.stderr
    assert (tmp_path / "notes.csv").read_text() == "day,cost\n1,2\n"
