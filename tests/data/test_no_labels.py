"""What is said of photos that have no labels yet."""

import hashlib
import shutil

import pytest

from featherbench.data.inspection import inspect_source
from tests.data.reading import draw, question, write_files

HASHES = [hashlib.sha256(bytes([n])).hexdigest() for n in range(150)]


@pytest.mark.parametrize(
    ("names", "are_classes"),
    [
        ([each[:12] for each in HASHES], False),
        ([f"{each[:8]}-{each[8:12]}" for each in HASHES], False),
        ([f"{start}{n:04}" for start in ("DJI_", "GOPR", "P101") for n in range(3)], False),
        ([f"{start}{n:05}" for start in ("bee", "face") for n in range(3)], True),
    ],
)
def test_names_are_offered_only_where_they_are_classes(tmp_path, names, are_classes):
    folder = draw(tmp_path / "my photos", *(f"{name}.png" for name in names))
    first, _, rest = question(folder).partition("\n")
    assert first.endswith(f"`featherbench label '{folder}' --out labels.csv`.")
    assert ("--labels names" in rest) == are_classes


def test_each_command_leads_with_the_pointer_for_one_folder_of_photos(tmp_path, cli):
    photos, study = draw(tmp_path / "photos", "monday/1.png", "monday/2.png"), tmp_path / "study"
    for done in (
        cli("inspect", photos),
        cli("init", study, "--data", photos),
        cli("auto", photos, "--out", study, "--max", "file_mib=5"),
    ):
        first = (done.stdout + done.stderr).splitlines()[0]
        assert f"`featherbench label {photos} --out labels.csv`" in first
    assert not study.exists()


def test_an_archives_temporary_folder_is_not_offered(tmp_path):
    shutil.make_archive(tmp_path / "all", "zip", draw(tmp_path / "photos", "1.png", "2.png"))
    assert "label PHOTOS --out labels.csv` on the unpacked" in question(tmp_path / "all.zip")


def test_a_table_that_lacks_labels_is_named_with_its_photos_folder(tmp_path):
    draw(tmp_path, *(f"photos/{n}.png" for n in range(3)))
    table = tmp_path / "mine.csv"
    command = f"`featherbench label {tmp_path / 'photos'} --out {table}`"
    write_files(tmp_path, {table.name: "path,label,split\nphotos/0.png,,test\n"})
    assert command in question(table)
    rows = "photos/0.png,cat,train\nphotos/1.png,dog,train\nphotos/2.png,fox,val\n"
    write_files(tmp_path, {table.name: "path,label,split\n" + rows})
    problem = inspect_source(table).problems[0]
    assert '"fox" is found only in the val set' in problem
    assert command in problem
