import json
import shutil

import pytest

from tests.images import write_class_folders

FLOWERS = {"daisy": 158, "dandelion": 224, "roses": 161, "sunflowers": 175, "tulips": 201}
TWINS = ["roses/15922772266_1167a06620.jpg", "tulips/15922772266_1167a06620.jpg"]


@pytest.fixture
def faulty(tmp_path):
    root = write_class_folders(tmp_path / "photos", classes=2, per_class=6)
    shutil.copy(root / "class_0/000.png", root / "class_0/copy.png")
    (root / "[bold]rare").mkdir()
    shutil.copy(root / "class_1/000.png", root / "[bold]rare/twin.png")
    (root / "class_1/phone.heic").write_bytes(b"ftyp")
    (root / "vacant").mkdir()
    return root


def test_json_reports_every_fault(cli, faulty):
    result = cli("inspect", faulty, "--json")
    found = json.loads(result.stdout)
    assert result.returncode == 0
    assert found["classes"] == {"[bold]rare": 1, "class_0": 7, "class_1": 6}
    assert (found["sizes"], found["imbalance"]) == ({"16x16": 14}, 7)
    assert found["unreadable"] == ["class_1/phone.heic"]
    assert found["conflicts"] == [["[bold]rare/twin.png", "class_1/000.png"]]
    assert found["duplicates"] == [*found["conflicts"], ["class_0/000.png", "class_0/copy.png"]]
    assert '"[bold]rare" is too small' in found["problems"][0]
    assert '"vacant" is empty' in found["notes"][0]


def test_the_text_names_every_fault(cli, faulty):
    text = cli("inspect", faulty).stdout
    for part in ("\n[bold]rare ", "16x16", "phone.heic: it", "copy.png", "vacant", "too small"):
        assert part in text


def test_a_wrong_path_exits_2(cli, faulty):
    for path in (faulty / "gone", faulty / "class_0/000.png", faulty / "vacant"):
        result = cli("inspect", path, "--json")
        assert (result.returncode, result.stdout) == (2, "")
        assert path.name in result.stderr


def test_the_flowers_have_their_known_answers(cli, real_data):
    found = json.loads(cli("inspect", real_data / "flowers.zip", "--json").stdout)
    assert found["classes"] == FLOWERS
    assert found["duplicates"] == found["conflicts"] == [TWINS]
    assert found["unreadable"] == found["problems"] == []
    assert len(found["sizes"]) > 1


def test_the_flower_with_two_labels_is_in_one_split(run_stages, unzipped):
    store, rows = run_stages(unzipped("flowers"))
    assert store.info.duplicates == [TWINS]
    held = [sum(store.ids[row] in TWINS for row in part) for part in rows.values()]
    assert sorted(held) == [0, 0, 2]
