"""A table whose labelled photos lie among the unlabelled ones."""

import shutil

import numpy as np
import pytest
from PIL import Image

from featherbench.teacher.stage import open_soft_targets, score_teacher
from tests.data.scenes import scenes
from tests.teacher.studies import TAUGHT, furnished
from tests.teacher.test_teaching import again, teacher_of
from tests.tiny import prepared_study

NAMES = [f"{n:04}.png" for n in range(24)]


def label(table, names, start=""):
    rows = (
        f"{start}{name},c{n % 3},{['test', 'val', 'train'][min(n // 3, 2)]}\n"
        for n, name in enumerate(names)
    )
    table.write_text("path,label,split\n" + "".join(rows))


@pytest.mark.parametrize(("table", "start"), [("labels.csv", "more/"), ("more/labels.csv", "")])
def test_a_tables_own_photos_are_never_unlabelled_ones(tmp_path, table, start):
    label(furnished(tmp_path) / table, NAMES[:12], start)
    changes = {"datasets.toy.path": table, "teacher.most_unlabelled": 8}
    study = prepared_study(tmp_path, TAUGHT | changes)
    result, first = score_teacher(study, "toy"), teacher_of(study).unlabelled
    assert (result.unlabelled, result.notes) == (8, [])
    assert set(first.ids) < set(NAMES[12:])

    label(tmp_path / table, NAMES[:18], start)
    again(study)
    teacher = teacher_of(study)
    assert teacher.unlabelled.ids == NAMES[18:]
    assert teacher.features.embedded == len(set(NAMES[18:]) - set(first.ids))
    teacher.unlabelled_cache.drop_others()
    assert (first.folder.exists(), teacher.unlabelled.folder.exists()) == (False, True)

    label(tmp_path / table, NAMES, start)
    (tmp_path / "more/broken.png").write_text("not a picture")
    again(study)
    assert score_teacher(study, "toy").unlabelled == 0
    assert open_soft_targets(teacher_of(study).soft_targets(42))["row"].tolist() == [*range(6, 24)]


def test_exact_copies_are_left_out_under_a_fixed_camera(tmp_path):
    more = furnished(tmp_path, 0) / "more"
    names = [f"{n * 7919 % 1000:03}x.png" for n in range(90)]
    scene, rng = np.asarray(scenes(1, 0)[0]), np.random.default_rng(0)
    for name in names:  # They differ only by the sensor's noise.
        Image.fromarray(rng.normal(scene, 0.7).round().astype(np.uint8)).save(more / name)
    copies = [f"z{letter}.png" for letter in "abcdef"]
    for name, copy in zip(names, copies, strict=False):
        shutil.copy(more / name, more / copy)
    label(tmp_path / "labels.csv", names[:45], "more/")
    teacher = teacher_of(prepared_study(tmp_path, TAUGHT | {"datasets.toy.path": "labels.csv"}))
    kept = {teacher.unlabelled.ids[row] for row in teacher.kept}
    assert kept
    assert kept <= set(names[45:])
