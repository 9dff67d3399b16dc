"""What lies among the classes is none of them, and a class with no images is named."""

import json

import pytest
from PIL import Image
from ruamel.yaml import YAML

from tests.data.reading import PETS, counts, draw, each_pet, offered, pets, read, said, write_files

THREE_EACH = {"cat": 3, "dog": 3}


@pytest.mark.parametrize(
    "name", ["#recycle", "#snapshot", "@Recycle", "$Recycle.Bin", "@__thumb", "lost+found"]
)
def test_what_a_file_server_keeps_is_ignored(tmp_path, name):
    listing = read(draw(pets(tmp_path, ""), f"{name}/9.png", f"cat/{name}/9.png"))
    assert (counts(listing), listing.notes) == (THREE_EACH, [])


@pytest.mark.parametrize("image", ["Trash/cat/9.png", "unlabeled/9.png", "to sort/9.png"])
def test_a_folder_that_is_plainly_no_class_is_left_out_and_named(tmp_path, image):
    name = image.partition("/")[0]
    listing = read(draw(pets(tmp_path, ""), image))
    assert counts(listing) == THREE_EACH
    assert f'"{name}"' in said(listing)
    assert counts(read(tmp_path, labels="verbatim")) == THREE_EACH | {name: 1}


@pytest.mark.parametrize("name", ["trash", "recycle", "thumbs", "bin", "valid", "other"])
def test_a_class_may_be_named_like_clutter(tmp_path, name):
    classes = ("glass", "paper", name)
    draw(tmp_path, *(f"{each}/{n}.png" for each in classes for n in range(3)))
    assert counts(read(tmp_path)) == dict.fromkeys(classes, 3)


@pytest.mark.parametrize(
    "image", ["test/9.png", "Recycle Bin/9.png", "Trash/9.png", "old/dog/9.png"]
)
def test_a_folder_in_doubt_is_asked_about(tmp_path, image):
    name = image.partition("/")[0]
    assert offered(draw(pets(tmp_path, ""), image)) == {
        "tidy": THREE_EACH,
        "verbatim": THREE_EACH | {name: 1},
    }


@pytest.mark.parametrize("folder", ["thumbnails/{}", "{}/Thumbs", "{}/previews"])
def test_thumbnails_are_left_out(tmp_path, folder):
    pets(tmp_path, "")
    for pet in PETS:
        (small := tmp_path / folder.format(pet)).mkdir(parents=True)
        Image.open(tmp_path / pet / "1.png").resize((4, 4)).save(small / "1.jpg")
    listing = read(tmp_path)
    assert (counts(listing), "2 thumbnails" in said(listing)) == (THREE_EACH, True)


@pytest.mark.parametrize(
    ("suffix", "count"), [("MOV", "3 videos"), ("pdf", "3 PDFs"), ("iiq", "3 raw"), ("zip", "")]
)
@pytest.mark.parametrize("split", ["", "train/"])
def test_a_class_with_no_images_is_named_and_what_it_holds_is_counted(
    tmp_path, split, suffix, count
):
    names = [f"{split}{name}.{suffix}" for name in ("fox/1", "fox/day/2", "dog/3")]
    files = dict.fromkeys([*names, f"{split}docs/a.html", f"{split}notes/a.txt"], "x")
    listing = read(write_files(pets(tmp_path, split), files))
    assert counts(listing).total() == 6
    assert [note for note in listing.notes if "class" in note] == [
        f'The class "fox" is left out: it holds only ".{suffix.lower()}" files.'
    ]
    assert count in said(listing)


def test_thumbnails_under_other_names_are_asked_about(tmp_path):
    (pets(tmp_path, "") / "thumbs").mkdir()
    Image.open(tmp_path / "cat/1.png").resize((4, 4)).save(tmp_path / "thumbs/f3a9.jpg")
    assert offered(tmp_path)["tidy"] == THREE_EACH


def test_class_folders_outside_the_splits_are_asked_about(tmp_path):
    pets(pets(pets(tmp_path, "train"), "val"), "extra", 1)
    splits = each_pet(train=3, val=3)
    assert offered(tmp_path) == {"subfolders": splits | {"cat": 1, "dog": 1}, "tidy": splits}


def test_class_folders_beside_a_split_dataset_are_asked_about(tmp_path):
    draw(pets(pets(tmp_path, "pets/train"), "pets/val"), "later/cat/1.png")
    splits = each_pet(train=3, val=3)
    assert offered(tmp_path) == {"subfolders": splits | {"cat": 1}, "tidy": splits}


@pytest.mark.parametrize(
    "name", ["{}.png.supplemental-metadata.json", "{}.png(1).json", "about-{}.json"]
)
def test_sidecars_are_no_tables(tmp_path, name):
    files = {
        f"{pet}/{name.format(n)}": json.dumps({"title": f"{n}.png", "description": ""})
        for pet in PETS
        for n in range(3)
    }
    listing = read(write_files(pets(tmp_path, ""), files))
    assert (counts(listing), listing.notes) == (THREE_EACH, [])


def test_a_study_keeps_the_answer(cli, tmp_path):
    root = draw(pets(tmp_path / "pets", ""), "backup/9.png")
    assert "--labels tidy" in cli("init", tmp_path / "study", "--data", root).stderr
    assert cli("init", tmp_path / "study", "--data", root, "--labels", "tidy").returncode == 0
    assert YAML().load(tmp_path / "study/params.yaml")["datasets"]["pets"]["labels"] == "tidy"


@pytest.mark.parametrize("name", ["Trash", "deleted", "Papierkorb"])
def test_a_bin_inside_a_class_is_left_out_and_named(tmp_path, name):
    listing = read(draw(pets(tmp_path, ""), f"cat/{name}/9.png"))
    assert counts(listing) == THREE_EACH
    assert f"cat/{name}/9.png" in said(listing)
