"""The table as the only state: edits, other writers, and what a study reads from it."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from featherbench.core.errors import FeatherbenchError
from featherbench.data.sources import list_source
from featherbench.labelling.edits import Change, class_name
from featherbench.labelling.table import LabelTable, Row
from tests.labelling.folders import label_sheets, opened, paths_of, rows_of, write_photos


@pytest.fixture
def table(tmp_path):
    return tmp_path / "labels.csv"


def labels_in(table):
    return {path: row["label"] for path, row in rows_of(table).items()}


def test_only_what_is_accepted_is_written_and_a_study_reads_just_that(tmp_path, table, truth):
    before = {file: file.read_bytes() for file in (tmp_path / "photos").iterdir()}
    labeller = opened(tmp_path)
    groups, blind, suggested = label_sheets(labeller, truth, 3)
    unaccepted = labeller.sheet("next")
    assert [s.kind for s in (groups, blind, suggested)] == ["groups", "blind", "suggested"]
    assert all(s.label in (truth[t.path], None) for s in suggested.sections for t in s.photos)
    assert not any(s.label or t.hint or t.alternatives for s in blind.sections for t in s.photos)

    rows, chosen = rows_of(table), paths_of(groups) + paths_of(suggested)
    assert list(rows) == sorted(chosen + paths_of(blind))
    assert {rows[path]["split"] for path in chosen} == {"train"}
    assert {rows[path]["split"] for path in paths_of(blind)} == {"val", "test"}
    read = {e.id: (e.label, e.split) for e, _ in list_source(table).items}
    assert read == {path: (truth[path], row["split"]) for path, row in rows.items()}
    assert opened(tmp_path).sheet("next") == unaccepted
    assert {file: file.read_bytes() for file in (tmp_path / "photos").iterdir()} == before
    assert {file.name for file in tmp_path.iterdir()} == {".cache", "labels.csv", "photos"}


def test_every_step_can_be_taken_back(tmp_path, table, truth):
    labeller = opened(tmp_path)
    first, second, third = paths_of(labeller.sheet("next"))[:3]
    steps, states = [], []
    for act in (
        lambda: labeller.apply([Change(first, "", "cat"), Change(second, "", "dog")]),
        lambda: labeller.apply([Change(third, "", "", skip=True)]),
        lambda: labeller.apply([Change(third, "", " Cat")]),
        lambda: labeller.rename("cat", "CAT"),
        lambda: labeller.rename("dog", "cat"),
    ):
        states.append(table.read_bytes())
        steps.append(act()["step"])
    assert labels_in(table) == dict.fromkeys((first, second, third), "CAT")
    for step, state in zip(steps[::-1], states[::-1], strict=True):
        assert labeller.undo(step) == {"conflicts": []}
        assert table.read_bytes() == state


def test_a_skipped_photo_stays_skipped_and_out_of_a_study(tmp_path, table, truth):
    labeller = opened(tmp_path)
    junk = paths_of(labeller.sheet("next"))[0]
    labeller.apply([Change(junk, "", "", skip=True)])
    again = opened(tmp_path)
    assert junk not in [p for sheet in label_sheets(again, truth, 10) for p in paths_of(sheet)]
    assert again.sheet("next").kind == "done"
    assert paths_of(again.sheet("skipped")) == [junk]
    assert {example.id for example, _ in list_source(table).items} == truth.keys() - {junk}


def test_another_writers_label_is_neither_overwritten_nor_undone(tmp_path, table, truth):
    ours, theirs = opened(tmp_path), opened(tmp_path)
    first, second = paths_of(ours.sheet("next"))[:2]
    theirs.apply([Change(first, "", "theirs")])
    done = ours.apply([Change(first, "", "ours"), Change(second, "", "ours")])
    assert done["conflicts"] == [{"path": first, "label": "theirs"}]
    theirs.apply([Change(second, "ours", "mended")])
    assert ours.undo(done["step"])["conflicts"] == [{"path": second, "label": "mended"}]
    assert labels_in(table) == {first: "theirs", second: "mended"}


def test_writers_at_one_moment_lose_no_row(table):
    def write(name):
        own = LabelTable(table)
        for number in range(10):
            with own.editing() as rows:
                rows[f"{name}{number}.png"] = Row("cat", "train")

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(write, "abc"))
    assert len(rows_of(table)) == 30


def test_a_spreadsheets_edits_are_kept_and_so_are_the_labels_that_it_drops(tmp_path, table, truth):
    labeller = opened(tmp_path)
    first, second, third, fourth = paths_of(labeller.sheet("next"))[:4]
    labeller.apply([Change(first, "", "cat"), Change(second, "", "dog")])
    whole, typed = table.read_bytes(), first.replace("/", "\\")
    table.write_text(
        f"\ufeffLabel;Path;Split;Note\r\nfox;{typed};Train;dark\r\n;;;\r\nFox;{third};;\r\n"
    )
    labeller.apply([Change(fourth, "", "dog")])
    assert labels_in(table) == {first: "fox", third: "fox", fourth: "dog"}
    assert rows_of(table)[first] == {
        "path": first,
        "label": "fox",
        "split": "train",
        "Note": "dark",
    }
    assert (tmp_path / "labels.csv.1.bak").read_bytes() == whole
    assert "labels.csv.1.bak" in labeller.state()["notes"][0]


def test_labels_are_kept_when_a_spreadsheet_saves_their_rows_as_waiting(tmp_path, table, truth):
    (labeller := opened(tmp_path)).add_waiting(10)
    in_the_spreadsheet = table.read_bytes()
    label_sheets(labeller, truth, 1)
    whole = table.read_bytes()
    table.write_bytes(in_the_spreadsheet)
    assert "no longer has 7 of its labels" in labeller.state()["notes"][0]
    assert (tmp_path / "labels.csv.1.bak").read_bytes() == whole


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.png,cat,tset", 'line 2: no split "tset"'),
        ("a.png,cat,train\na.png,dog,train", "line 3: .* an earlier row"),
        (",cat,train", "line 2: the path is empty"),
        ("<<<<<<< HEAD\na.png,cat,train\n=======\n>>>>>>> theirs", "merge conflict"),
    ],
)
def test_a_damaged_table_is_named_and_left_as_it_is(table, rows, cause):
    table.write_text(text := f"path,label,split\n{rows}\n")
    with pytest.raises(FeatherbenchError, match=cause), LabelTable(table).editing() as own:
        own["b.png"] = Row("cat")
    assert table.read_text() == text


def test_a_failed_write_leaves_the_table_whole_and_is_not_taken_for_saved(table, monkeypatch):
    with (own := LabelTable(table)).editing() as rows:
        rows["a.png"] = Row("cat", "train")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FeatherbenchError, match="No space left"), own.editing() as rows:
        rows["b.png"] = Row("dog", "train")
    assert list(own.read()) == list(rows_of(table)) == ["a.png"]


def test_odd_names_stay_text_in_a_spreadsheet_and_come_back_whole(tmp_path):
    photos, labels = tmp_path / "photos", ["=1+1", "-minus", 'a, "b"', "猫", "<b>"]
    names = ["=cmd.png", "@home.png", "a,b.png", "café.png", " space.png", "two\nlines.png"]
    for file, name in zip(write_photos(photos, len(names)), names, strict=True):
        shutil.move(photos / file, photos / name)
    labeller = opened(tmp_path, "photos/labels.csv")
    assert sorted(each["path"] for each in labeller.state()["unreadable"]) == names[4:]
    labeller.apply(
        [Change(name, "", label) for name, label in zip(names[:4], labels, strict=False)]
    )
    assert not {
        cell[0] for pair in labels_in(photos / "labels.csv").items() for cell in pair
    } & set("=@-")
    expected = dict(zip(names[:4], labels, strict=False))
    assert {e.id: e.label for e, _ in list_source(photos / "labels.csv").items} == expected
    assert {p: row.label for p, row in LabelTable(photos / "labels.csv").read().items()} == expected


@pytest.mark.parametrize("name", ["", " ", "n/a", "?", "-1", "cat|dog", "['a']", "x" * 101, "a\0"])
def test_a_name_that_a_study_would_misread_is_refused(name):
    with pytest.raises(FeatherbenchError, match=r"name|Name"):
        class_name(name, {"cat", "dog"})
