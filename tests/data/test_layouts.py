import json
import shutil

import pytest
from ruamel.yaml import YAML

from featherbench import FeatherbenchError
from featherbench.core.config import DatasetConfig
from featherbench.data.inputs import describe_dataset
from featherbench.data.inspection import inspect_source
from tests.data.reading import PETS, counts, draw, each_pet, pets, read, said

THREE_EACH = {"cat": 3, "dog": 3}


@pytest.mark.parametrize(
    ("train", "val", "test"),
    [
        ("Training", None, "Testing"),
        ("training", "validation", "test"),
        ("train", "dev", "test"),
        ("training", "validation", "evaluation"),
        ("train", "eval", None),
        ("TRAIN_SET", "Val Set", "hold-out"),
        ("trainset", None, "TestImages"),
        ("train2017", "val2017", None),
        ("train/train", None, "test/test"),
        ("seg_train/seg_train", None, "seg_test/seg_test"),
        ("pets_train", None, "final_test"),
        ("top/data/train/images", "top/data/valid/images", None),
    ],
)
def test_split_folders_have_the_names_that_people_give_them(tmp_path, train, val, test):
    given = {"train": (train, 3), "val": (val, 1), "test": (test, 2)}
    given = {split: each for split, each in given.items() if each[0]}
    for folder, count in given.values():
        pets(tmp_path, folder, count)
    listing = read(tmp_path)
    assert counts(listing) == each_pet(**{split: n for split, (_, n) in given.items()})
    assert not listing.notes


@pytest.mark.parametrize("folder", ["seg_pred/seg_pred", "seg_test", "seg_test/unknown", "predict"])
def test_an_unlabelled_folder_is_counted_and_left_out(tmp_path, folder):
    listing = read(
        draw(pets(tmp_path, "seg_train/seg_train"), f"{folder}/1.png", f"{folder}/2.png")
    )
    assert counts(listing) == each_pet(train=3)
    assert "2 images have no label" in said(listing)


@pytest.mark.parametrize(
    ("classes", "doubted"),
    [
        (["train", "car", "plane"], True),
        (["images", "text"], True),
        (["images", "train", "car"], True),
        (["bullet_train", "test_tube"], False),
        (["freight train", "passenger train"], False),
        (["mask", "no_mask"], False),
        (["with_mask", "without_mask"], False),
        (["mask", "face"], False),
        (["class_0", "class_1"], False),
        (["0", "1"], False),
    ],
)
@pytest.mark.parametrize("splits", [[""], ["train/", "test/"]])
def test_odd_classes_are_classes(tmp_path, classes, doubted, splits):
    draw(tmp_path, *(f"{s}{name}/{n}.png" for s in splits for name in classes for n in range(2)))
    listing = read(tmp_path)
    assert counts(listing) == {f"{split}{name}": 2 for split in splits for name in classes}
    assert ("named like a split, a part or a file type" in said(listing)) == doubted


def test_a_test_set_with_only_the_class_train_is_not_a_doubled_folder(tmp_path):
    draw(tmp_path, "train/train/1.png", "train/car/2.png", "test/train/3.png")
    assert counts(read(tmp_path)) == {"train/train": 1, "train/car": 1, "test/train": 1}


@pytest.mark.parametrize(
    "names", [("images_part_1", "images_part_2"), ("jpg", "png"), ("batch1", "batch2")]
)
def test_parts_and_file_types_stop_with_a_key_for_each_reading(tmp_path, names):
    for name in names:
        pets(tmp_path, name)
    with pytest.raises(FeatherbenchError) as stop:
        read(tmp_path, name="pets")
    for way in ("folders", "subfolders"):
        assert f"--labels {way}" in str(stop.value)
        assert f"datasets.pets.labels: {way}" in str(stop.value)
    assert counts(read(tmp_path, labels="folders")) == dict.fromkeys(names, 6)
    assert counts(read(tmp_path, labels="subfolders")) == {"cat": 6, "dog": 6}


def test_a_folder_of_classes_beside_an_unlabelled_test_folder_stops(tmp_path):
    with pytest.raises(FeatherbenchError, match=r'"cat", "dog": `--labels subfolders`'):
        read(draw(pets(tmp_path, "pets"), "test/1.png"))


def test_splits_may_lie_inside_the_classes(tmp_path):
    draw(tmp_path, *(f"{p}/{s}/{n}.png" for p in PETS for s in ("train", "test") for n in range(2)))
    assert counts(read(tmp_path)) == each_pet(train=2, test=2)


def test_a_split_dataset_is_found_beside_stray_images(tmp_path):
    listing = read(draw(pets(pets(tmp_path, "a/a/train"), "a/a/valid", 1), "test/test/1.png"))
    assert counts(listing) == each_pet(train=3, val=1)
    assert "1 image has no label" in said(listing)


def test_classes_that_all_hold_the_same_folders_stop(tmp_path):
    with pytest.raises(FeatherbenchError, match=r"(?s)--labels subfolders.*--labels folders"):
        read(pets(pets(tmp_path, "monday"), "tuesday"))
    assert counts(read(tmp_path, labels="folders")) == {"monday": 6, "tuesday": 6}


@pytest.mark.parametrize(
    ("other", "stem", "sets"),
    [("grayscale", "{}", 6), ("b", "5f3a9c1{}_leaf", 6), ("b", "{}", 0), ("b", "IMG_0000000{}", 0)],
)
def test_namesakes_in_parts_are_copies_only_if_a_name_shows_it(tmp_path, other, stem, sets):
    names = [f"{pet}/{stem.format(n)}.png" for pet in PETS for n in range(3)]
    draw(tmp_path, *(f"{top}/{name}" for top in ("color", other) for name in names))
    listing = read(tmp_path, labels="subfolders")
    assert len(listing.copies) == len({e.group for e, _ in listing.items} - {""}) == sets


@pytest.mark.parametrize("form", ["{0}_{1}", "{1}-{0}", "{0}ing {1}"])
def test_a_folder_may_name_both_its_split_and_its_class(tmp_path, form):
    draw(tmp_path, *(f"{form.format(s, p)}/1.png" for s in ("train", "test") for p in PETS))
    assert counts(read(tmp_path)) == each_pet(train=1, test=1)
    assert len(counts(read(tmp_path, labels="folders"))) == 4


def test_a_class_named_mask_is_kept_or_offered(tmp_path):
    draw(tmp_path, "images/1.png", "mask/1.png")
    with pytest.raises(FeatherbenchError, match=r"masks lie beside.*--labels folders"):
        read(tmp_path)
    assert counts(read(tmp_path, labels="folders")) == {"images": 1, "mask": 1}
    assert counts(read(draw(tmp_path, "no_mask/1.png"))) == {"images": 1, "mask": 1, "no_mask": 1}


@pytest.mark.parametrize("name", ["train/{}.{}.png", "{}_{}.png", "images/{} ({}).png"])
def test_labels_in_file_names_are_offered_and_then_read(tmp_path, name):
    draw(tmp_path, *(name.format(pet, n) for pet in PETS for n in range(3)))
    draw(tmp_path, "test1/1.png" if "train" in name else "images/IMG_1.png")
    with pytest.raises(FeatherbenchError, match=r'"cat", "dog": `--labels names`'):
        read(tmp_path)
    listing = read(tmp_path, labels="names")
    assert counts(listing) == THREE_EACH
    assert "1 image has no label" in said(listing)


@pytest.mark.parametrize("classes", [("Class 1", "Class 2"), ("7", "unknown"), ("test", "cat 2")])
def test_a_project_of_teachable_machine_needs_no_flag(tmp_path, classes):
    draw(tmp_path / "a", *(f"{name}-!-{n}.jpg" for name in classes for n in range(3)))
    (tmp_path / "a/manifest.json").write_text('{"type": "image"}')
    project = shutil.move(
        shutil.make_archive(tmp_path / "a", "zip", tmp_path / "a"), tmp_path / "a.tm"
    )
    assert (
        counts(read(project)) == counts(read(project, labels="names")) == dict.fromkeys(classes, 3)
    )


def test_a_class_in_a_file_name_may_end_in_a_number(tmp_path):
    draw(tmp_path, *(f"grade{grade}_{n}.png" for grade in (1, 2) for n in range(3)))
    assert counts(read(tmp_path, labels="names")) == {"grade1": 3, "grade2": 3}


@pytest.mark.parametrize("inner", ["pets", "copy/pets"])
@pytest.mark.parametrize("folders", [[""], ["train", "test"]])
def test_a_dataset_nested_in_itself_is_read_once(tmp_path, inner, folders):
    for folder in folders:
        pets(tmp_path / "pets", folder)
    alone = read(tmp_path / "pets").items
    shutil.move(shutil.copytree(tmp_path / "pets", tmp_path / "c"), tmp_path / "pets" / inner)
    listing = read(tmp_path)
    assert listing.items == alone
    assert f'"{inner.split("/")[0]}" is a copy' in said(listing)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{0}/images/{1}.png", "{0}/masks/{1}.png"),
        ("{0}/{1}.jpg", "{0}/Ground Truth/{1}_gt.png"),
        ("{0}/{0}/{1}.png", "{0}/{0} GT/{1}.png"),
        ("{0}/{0} ({1}).png", "{0}/{0} ({1})_mask.png"),
        ("images/{0}/{1}.jpg", "segmentations/{0}/{1}.png"),
    ],
)
def test_masks_are_left_out(tmp_path, image, mask):
    draw(tmp_path, *(form.format(p, n) for form in (image, mask) for p in PETS for n in range(3)))
    listing = read(tmp_path)
    expected = {tmp_path / image.format(pet, n) for pet in PETS for n in range(3)}
    assert ({path for _, path in listing.items}, counts(listing)) == (expected, THREE_EACH)
    assert "6 masks" in said(listing)


@pytest.mark.parametrize(
    ("file", "line"),
    [("{}_list.txt", "./{}/{}.png {}"), ("meta/{}.txt", "{}/{}"), ("{}.csv", "{}/{}.png,{}")],
)
def test_lists_beside_class_folders_give_the_splits(tmp_path, file, line):
    (pets(tmp_path, "", 6) / "meta").mkdir()
    for split, numbers in {"train": [0, 1, 2], "val": [3], "test": [4, 5]}.items():
        rows = [line.format(pet, n, at) for at, pet in enumerate(PETS) for n in numbers]
        (tmp_path / file.format(split)).write_text("\n".join(rows))
    assert counts(read(tmp_path)) == each_pet(train=3, val=1, test=2)
    shutil.copy(tmp_path / file.format("train"), tmp_path / file.format("test2"))
    listing = read(tmp_path)
    assert counts(listing) == {"cat": 6, "dog": 6}
    assert file.format("test2") in said(listing)


def test_the_layout_of_cub_keeps_its_split(tmp_path):
    files = list(enumerate(sorted(pets(tmp_path, "images").rglob("*.png")), 1))
    (tmp_path / "parts").mkdir()
    for name, rows in {
        "images.txt": [f"{n} {path.parent.name}/{path.name}" for n, path in files],
        "train_test_split.txt": [f"{n} {int(path.stem != '0')}" for n, path in files],
        "image_class_labels.txt": [f"{n} {1 + (n > 3)}" for n, _ in files],
        "parts/parts.txt": ["1 tail"],
    }.items():
        (tmp_path / name).write_text("\n".join(rows))
    assert counts(read(tmp_path)) == each_pet(train=2, test=1)
    assert "train_test_split.txt" in said(read(tmp_path / "images"))


@pytest.mark.parametrize(
    "endings",
    [
        [f"_jpg.rf.{digit * 32}" for digit in "abc"],
        ["", "_aug_1", "_flipped"],
        ["", " - Copy", " copy 2"],
        ["", "-edited", "-bearbeitet(1)"],
    ],
)
def test_copies_that_name_one_original_share_a_group(tmp_path, endings):
    draw(tmp_path, *(f"{p}/{n}{end}.png" for p in PETS for n in range(5) for end in endings))
    listing = read(tmp_path)
    groups = {(e.label, e.id[4], e.group) for e, _ in listing.items}
    assert len(groups) == len({group for *_, group in groups}) == len(listing.copies) == 10


def test_copies_across_given_splits_are_reported_and_not_refused(tmp_path):
    pets(pets(tmp_path, "train", 6), "test", start=6)
    twins = [f"{split}/cat/x_jpg.rf.{split[1] * 32}.png" for split in ("test", "train")]
    found = inspect_source(draw(tmp_path, *twins))
    assert (found.problems, found.near_duplicates) == ([], [twins])
    assert "span the source's splits" in found.notes[-1]


def test_links_that_loop_or_lead_up_add_nothing(tmp_path):
    root = pets(tmp_path / "pets", "")
    (root / "loop.csv").symlink_to("loop.csv")
    (root / "self").symlink_to(".")
    (root / "cat" / "up").symlink_to("..")
    assert counts(read(root)) == THREE_EACH


def test_inspect_and_init_say_how_they_read_and_init_keeps_the_flags(cli, tmp_path):
    root = draw(tmp_path / "pets", *(f"{pet}.{n}.png" for pet in PETS for n in range(3)))
    assert cli("init", tmp_path / "study", "--data", root).returncode == 2
    assert not (tmp_path / "study").exists()
    line = json.loads(cli("inspect", root, "--labels", "names", "--json").stdout)["reading"]
    assert "file names" in line
    assert line in cli("inspect", root, "--labels", "names").stdout
    assert line in cli("init", tmp_path / "study", "--data", root, "--labels", "names").stderr
    assert YAML().load(tmp_path / "study/params.yaml")["datasets"]["pets"]["labels"] == "names"
    assert "ROLE=NAME" in cli("inspect", root, "--column", "dx").stderr


def test_the_keys_of_an_archive_are_part_of_its_fingerprint(layout, tmp_path):
    archive = shutil.make_archive(tmp_path / "pets", "zip", pets(tmp_path / "pets", ""))
    keys = [{}, {"labels": "names"}, {"columns": {"label": "a"}}, {"columns": {"label": "b"}}]
    configs = [DatasetConfig(path=archive, **each) for each in keys]
    assert len({describe_dataset("p", c, layout).fingerprint for c in configs}) == 4
