"""Masks and boxes are never classes."""

import json

import pytest
from PIL import Image

from tests.data.reading import (
    PETS,
    counts,
    draw,
    each_pet,
    offered,
    outline,
    pets,
    question,
    read,
    said,
    write_files,
)

THREE_EACH = {"cat": 3, "dog": 3}
EACH = [(pet, n) for pet in PETS for n in range(3)]


def product(root, masks="ground_truth/{}/{}_mask.png"):
    draw(root, *(f"train/good/{n}.png" for n in range(4)))
    draw(root, *(f"test/{kind}/{n}.png" for kind in ("good", "dent", "hole") for n in range(2)))
    return outline(root, *(masks.format(kind, n) for kind in ("dent", "hole") for n in range(2)))


@pytest.mark.parametrize(
    "masks", ["ground_truth/{}/{}_mask.png", "GT/{}/{}.bmp", "pixel_labels/{}/{}/000.png"]
)
def test_one_product_of_an_anomaly_set_is_pooled_on_request(tmp_path, masks):
    assert offered(product(tmp_path, masks)) == {"pooled": {"good": 6, "dent": 2, "hole": 2}}
    for way in ("folders", "subfolders"):
        assert counts(read(tmp_path, labels=way)).total() == 10


def test_a_whole_anomaly_set_asks_for_products_or_defects(tmp_path):
    for name in ("nut", "pill"):
        product(tmp_path / name)
    assert "8 masks" in question(tmp_path)
    assert offered(tmp_path) == {
        "pooled": {"good": 12, "dent": 4, "hole": 4},
        "folders": {"train/nut": 4, "test/nut": 6, "train/pill": 4, "test/pill": 6},
    }


def test_parts_with_splits_of_their_own_keep_them(tmp_path):
    for part in ("north", "south"):
        pets(pets(tmp_path, f"{part}/train"), f"{part}/test", 1)
    assert offered(tmp_path)["subfolders"] == each_pet(train=6, test=2)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{0}/{1}.jpg", "{0}/{1}.png"),
        ("{0}/{1}.png", "{0}/{1}_lesion.png"),
        ("{0}/{1}.png", "{0}/mask_{1}.png"),
        ("{0}/img_{1}.png", "{0}/label_{1}.png"),
        ("{0}/{1}.jpg", "Masks/{0}{1}.jpg"),
        ("{0}/{1}.jpg", "{0}_masks/{1}.png"),
        ("{0}/rgb/{1}.png", "{0}/silhouettes/{1}.png"),
        ("{0}/{1}_eye.png", "{0}/manual/{1}_expert1.gif"),
        ("{0}/{1}.jpg", "annotations/{0}/{1}_L.png"),
    ],
)
def test_masks_are_known_by_their_pixels(tmp_path, image, mask):
    draw(tmp_path, *(image.format(*each) for each in EACH))
    listing = read(outline(tmp_path, *(mask.format(*each) for each in EACH), quality=95))
    assert {path for _, path in listing.items} == {tmp_path / image.format(*e) for e in EACH}
    assert (counts(listing), "6 masks" in said(listing)) == (THREE_EACH, True)


@pytest.mark.parametrize("other", ["{0}/{1}.jpg", "{0}/{1}_left.png", "{0}/mask_{1}.png"])
def test_photos_that_are_only_named_like_masks_stay(tmp_path, other):
    draw(pets(tmp_path, ""), *(other.format(*each) for each in EACH))
    assert counts(read(tmp_path)) == {"cat": 6, "dog": 6}


def test_a_class_of_flat_namesakes_is_asked_about(tmp_path):
    outline(pets(tmp_path, ""), *(f"shapes/{n}.png" for n in range(3)))
    assert offered(tmp_path) == {"tidy": THREE_EACH, "verbatim": THREE_EACH | {"shapes": 3}}


def test_classes_that_are_all_flat_are_classes(tmp_path):
    outline(tmp_path, *(f"{name}/{n}.png" for name in ("mask", "label", "hat") for n in range(2)))
    assert counts(read(tmp_path)) == {"mask": 2, "label": 2, "hat": 2}


def test_drawings_that_are_taken_for_masks_can_be_had_as_a_class(tmp_path):
    for split in ("train", "test"):
        outline(draw(tmp_path, f"{split}/real/1.png"), f"{split}/drawn/1.png")
    expected = {f"{split}/{name}": 1 for split in ("train", "test") for name in ("real", "drawn")}
    assert offered(tmp_path) == {"verbatim": expected}


def test_a_class_of_blank_frames_is_a_class(tmp_path):
    (pets(tmp_path, "") / "covered").mkdir()
    for n in range(3):
        Image.new("L", (8, 8)).save(tmp_path / f"covered/{n}.png")
    assert counts(read(tmp_path)) == THREE_EACH | {"covered": 3}


def test_masks_of_class_numbers_are_masks(tmp_path):
    draw(tmp_path, *(f"leftImg8bit/{city}/{city}_1_leftImg8bit.png" for city in ("ulm", "jena")))
    for city in ("ulm", "jena"):
        (folder := tmp_path / "gtFine" / city).mkdir(parents=True)
        mask = Image.new("L", (8, 8), 26)
        mask.paste(70, (0, 0, 4, 8))
        mask.save(folder / f"{city}_1_gtFine_labelIds.png")
    assert counts(read(tmp_path, labels="folders")) == {"ulm": 1, "jena": 1}


COCO = json.dumps(
    {"images": [], "annotations": [{"bbox": [1]}], "categories": [{"name": p} for p in PETS]}
)
EDGE_IMPULSE = {"label": {"type": "unlabeled"}, "boundingBoxes": [{"label": "cat"}]}
BOX = "1 0.5 0.5 0.25 0.25\n"


@pytest.mark.parametrize(
    ("images", "masks", "files"),
    [
        (["JPEGImages"], ["SegmentationClass", "SegmentationObject"], {}),
        (["JPEGImages"], [], {"Annotations/0.xml": "<annotation><object/></annotation>"}),
        (["train/images", "valid/images"], [], {"train/labels/0.txt": BOX}),
        (["images/train", "images/val"], [], {"labels/train/0.txt": BOX}),
        (["train/images", "test/images"], ["train/masks", "test/masks"], {}),
        (["Bilder"], ["Masken"], {}),
        (["train", "test"], ["trainannot", "testannot"], {}),
        (["VOC2007/JPEGImages", "VOC2012/JPEGImages"], [], {"VOC2007/a/0.xml": "<annotation/>"}),
        (["train2017", "val2017"], [], {"annotations/instances_train2017.json": COCO}),
        (["train", "valid"], [], {"train/_annotations.coco.json": COCO}),
        (["training/image_2"], [], {"training/label_2/0.txt": "Car 0.00 0 -1.58 587.01 173.33"}),
        ([""], [], {"boxes.csv": "image,xmin,ymin\n0.png,1,2\n1.png,1,2\n2.png,5,6"}),
        (
            [""],
            [],
            {
                "info.labels": json.dumps(
                    {"files": [EDGE_IMPULSE | {"path": f"{n}.png"} for n in range(3)]}
                )
            },
        ),
        ([""], [], {"0.json": '{"shapes": [], "imagePath": "0.png"}'}),
    ],
)
def test_a_detection_or_segmentation_set_is_called_one(tmp_path, images, masks, files):
    draw(tmp_path, *(f"./{folder}/{n}.png" for folder in images for n in range(3)))
    outline(tmp_path, *(f"{folder}/{n}.png" for folder in masks for n in range(3)))
    text = question(write_files(tmp_path, files))
    assert "is a detection or segmentation set" in text
    # Where only pixels speak of masks, the user may know better.
    assert ("--labels" in text) == (masks[:1] in (["Masken"], ["trainannot"]))


def test_the_folders_of_a_detection_set_are_classes_only_if_its_boxes_agree(tmp_path):
    assert counts(read(write_files(pets(tmp_path / "a", ""), {"all.json": COCO}))) == THREE_EACH
    write_files(draw(tmp_path / "b", "gate/0.png", "yard/0.png"), {"all.json": COCO})
    assert offered(tmp_path / "b") == {"folders": {"gate": 1, "yard": 1}}


def test_a_table_of_boxes_with_two_classes_in_one_image_is_called_one(tmp_path):
    table = "filename,class,xmin,ymin\n0.png,cat,1,2\n0.png,dog,3,4\n1.png,dog,5,6"
    write_files(draw(tmp_path, "0.png", "1.png"), {"_annotations.csv": table})
    assert "boxes for a detector" in question(tmp_path)
