"""Groups and splits come from any table that has them, and from no column that only looks so."""

from collections import defaultdict

import pytest

from tests.data.reading import (
    PETS,
    answers,
    counts,
    draw,
    each_pet,
    offered,
    pets,
    question,
    read,
    write_files,
)

ROWS = [(pet, n) for pet in PETS for n in range(12)]
PAIRS = {frozenset({f"{pet}/{n}.png", f"{pet}/{n + 1}.png"}) for pet, n in ROWS[::2]}


def table(root, header, row, name="meta.csv"):
    """``row`` makes a line from a pet, a number, and the name that each two images share."""
    lines = [row(pet, n, f"{pet}{n // 2}") for pet, n in ROWS]
    return write_files(pets(root, "", 12), {name: "\n".join([header, *lines])})


def groups(listing):
    found = defaultdict(set)
    for example, _ in listing.items:
        found[example.group].add(example.id)
    return {frozenset(ids) for group, ids in found.items() if group}


@pytest.mark.parametrize(
    "title",
    [
        "group",
        "Patient ID",
        "video",
        "lesion_id",
        "batch",
        "cow_id",
        "Patient No.",
        "Patient #",
        "patient_nbr",
        "subj",
        "MRN",
    ],
)
def test_a_column_of_groups_is_read_beside_folders_and_alone(tmp_path, title):
    table(tmp_path, f"path,label,{title}", lambda p, n, pair: f"{p}/{n}.png,{p},{pair}")
    for listing in (read(tmp_path), read(tmp_path, labels="folders"), read(tmp_path / "meta.csv")):
        assert groups(listing) == PAIRS
    assert not groups(read(tmp_path, columns={"group": "none"}))


@pytest.mark.parametrize(
    ("header", "row"),
    [("file,subject", "{0}/{1}.png,{2}"), ("file;class;subject", "{1}.png;{0};{2}")],
)
def test_a_table_beside_folders_needs_no_labels_and_no_folders(tmp_path, header, row):
    listing = read(table(tmp_path, header, row.format))
    assert (groups(listing), counts(listing)) == (PAIRS, {"cat": 12, "dog": 12})


def test_patients_are_not_guessed_to_be_the_classes(tmp_path):
    table(tmp_path, "file,patient_id", "{0}/{1}.png,{2}".format)
    assert "no column of labels" in question(tmp_path / "meta.csv")


def test_any_column_can_be_named_as_the_group_of_class_folders(tmp_path):
    table(tmp_path, "file,litter,age", lambda p, n, pair: f"{p}/{n}.png,{pair},{n % 3}")
    listing = read(tmp_path, columns={"group": "litter"})
    assert (groups(listing), counts(listing)) == (PAIRS, {"cat": 12, "dog": 12})


def test_the_wider_of_two_groups_is_taken(tmp_path):
    header = "image,lesion_id,dx,patient_id"
    table(tmp_path, header, lambda p, n, pair: f"{p}/{n}.png,{pair},{p},{p}{n // 4}")
    listing = read(tmp_path / "meta.csv", columns={"label": "dx"})
    assert (set(map(len, groups(listing))), counts(listing)) == ({4}, {"cat": 12, "dog": 12})


@pytest.mark.parametrize(
    ("title", "cell"),
    [("subject", lambda p, n: p[0]), ("camera", lambda p, n: n % 3), ("case", "{}{}".format)],
)
def test_a_column_that_repeats_the_class_or_has_few_or_no_repeats_is_no_group(
    tmp_path, title, cell
):
    table(tmp_path, f"path,label,{title}", lambda p, n, _: f"{p}/{n}.png,{p},{cell(p, n)}")
    assert not groups(read(tmp_path)) | groups(read(tmp_path / "meta.csv"))


def test_a_patient_on_both_sides_of_given_splits_is_asked_about(tmp_path):
    def row(pet, n, pair):
        return f"{pet}/{n}.png,{pet},{pair},{'test' if n > 8 else 'train'}"

    table(tmp_path, "path,label,patient,split", row)
    for source in (tmp_path, tmp_path / "meta.csv"):
        assert {flag: (counts(each), groups(each)) for flag, each in answers(source).items()} == {
            "split=none": ({"cat": 12, "dog": 12}, PAIRS),
            "group=none": (each_pet(train=9, test=3), set()),
        }


def test_a_broken_table_of_groups_is_not_passed_over(tmp_path):
    table(tmp_path, "path,patient", lambda p, n, pair: f'{p}/{n}.png,"{pair}')
    assert "quote" in question(tmp_path)
    assert offered(tmp_path) == {"group=none": {"cat": 12, "dog": 12}}


@pytest.mark.parametrize("marked", [2, 10, 12])
def test_a_column_of_valid_or_nothing_is_no_split(tmp_path, marked):
    table(tmp_path, "path,label,qc", lambda p, n, _: f"{p}/{n}.png,{p},{'valid' * (n < marked)}")
    assert counts(read(tmp_path / "meta.csv")) == counts(read(tmp_path)) == {"cat": 12, "dog": 12}


def test_a_column_of_test_or_nothing_is_asked_about(tmp_path):
    table(tmp_path, "path,label,use", lambda p, n, _: f"{p}/{n}.png,{p},{'test' * (n < 2)}")
    assert offered(tmp_path / "meta.csv") == {
        "split=use": each_pet(test=2) | {"cat": 10, "dog": 10},
        "split=none": {"cat": 12, "dog": 12},
    }


def test_one_table_keeps_the_splits_of_its_images_folders(tmp_path):
    pets(pets(tmp_path, "train"), "test", 1)
    rows = [f"{p.relative_to(tmp_path).as_posix()},{p.parent.name}" for p in tmp_path.glob("*/*/*")]
    write_files(tmp_path, {"all.csv": "\n".join(["path,label", *rows])})
    assert counts(read(tmp_path / "all.csv")) == each_pet(train=3, test=1)
    assert counts(read(tmp_path / "all.csv", columns={"split": "none"})) == {"cat": 4, "dog": 4}


def test_a_training_table_brings_the_tables_of_its_other_splits(tmp_path):
    draw(tmp_path, *(f"{n}.png" for n in range(8)))
    for name, numbers in {"train": range(4), "val": (4, 5), "test": (6, 7)}.items():
        rows = [f"{n}.png,{PETS[n % 2]}" for n in numbers]
        write_files(tmp_path, {f"{name}.csv": "\n".join(["path,label", *rows])})
    assert counts(read(tmp_path / "train.csv")) == each_pet(train=2, val=1, test=1)
    assert counts(read(tmp_path / "train.csv", labels="train.csv")) == {"cat": 2, "dog": 2}
    assert counts(read(tmp_path / "test.csv")) == {"cat": 1, "dog": 1}
