import io
import os
import shutil
import tarfile
import zipfile
from types import SimpleNamespace

import pytest

from featherbench import FeatherbenchError
from featherbench.data import archives, label_files
from featherbench.data.checks import find_problems
from featherbench.data.sources import open_source
from tests.images import write_class_folders


def listed(path):
    with open_source(path) as listing:
        return [example for example, _ in listing.items], listing.notes


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"")
    return root


@pytest.mark.parametrize("val", ["val", "Valid", "VALIDATION"])
def test_split_folders_have_any_letter_case(tmp_path, val):
    examples, _ = listed(touch(tmp_path, "Train/a/1.jpg", f"{val}/a/2.jpg", "TEST/a/3.jpg"))
    assert {e.id[-5]: (e.label, e.split) for e in examples} == {
        "1": ("a", "train"),
        "2": ("a", "val"),
        "3": ("a", "test"),
    }


def test_a_class_may_be_called_train(tmp_path):
    examples, _ = listed(touch(tmp_path, "train/1.jpg", "car/2.jpg"))
    assert [(e.label, e.split) for e in examples] == [("car", ""), ("train", "")]


def test_clutter_is_neither_an_image_nor_a_class(tmp_path):
    clutter = ["__MACOSX/a/._1.jpg", ".ipynb_checkpoints/1.jpg", "a/._1.jpg", "a/b.txt", "x.txt"]
    examples, notes = listed(touch(tmp_path, "a/1.jpg", "b/deep/2.jpg", *clutter))
    assert ([e.id for e in examples], notes) == (["a/1.jpg", "b/deep/2.jpg"], [])


def test_images_without_a_class_are_named(tmp_path):
    loose = ["cover.jpg", "test/9.jpg", "predict/8.jpg"]
    examples, (note,) = listed(touch(tmp_path, "train/a/1.jpg", "val/a/2.jpg", *loose))
    assert len(examples) == 2
    assert all(name in note for name in loose)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["notes.txt"], "no images"),
        (["1.jpg", "2.jpg"], "2 images but no class folders"),
        (["train/1.jpg", "test/2.jpg"], "2 images but no class folders"),
        (["train/a/1.jpg", "spare/a/2.jpg"], 'beside "spare"'),
    ],
)
def test_a_folder_of_another_shape_is_explained(tmp_path, names, cause):
    with pytest.raises(FeatherbenchError, match=cause):
        listed(touch(tmp_path, *names))


def test_accents_are_spelled_alike_on_every_system(tmp_path):
    examples, _ = listed(touch(tmp_path, "train/cafe\u0301/1.jpg", "test/caf\xe9/2.jpg"))
    assert {example.label for example in examples} == {"caf\xe9"}


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_gives_the_store_of_its_folder(run_stages, layout, tmp_path, kind):
    photos = write_class_folders(tmp_path / "top" / "photos", per_class=4, splits=True)
    os.link(photos / "train/class_0/000.png", photos / "train/class_0/hard é link.png")
    store, rows = run_stages(photos, name="folder")
    archive = shutil.make_archive(tmp_path / "photos", kind, tmp_path, "top")
    unpacked, unpacked_rows = run_stages(archive, name="archive")
    assert unpacked.examples == store.examples
    assert (unpacked.images == store.images).all()
    assert (unpacked_rows["val"] == rows["val"]).all()


def write_archive(path, *names):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as file:
            for name in names:
                file.writestr(name, b"x" * 600)
    else:
        with tarfile.open(path, "w") as file:
            for name in names:
                info = tarfile.TarInfo(name)
                info.size = 600
                file.addfile(info, io.BytesIO(b"x" * 600))
    return path


@pytest.fixture
def target(tmp_path):
    (tmp_path / "target").mkdir()
    return tmp_path / "target"


@pytest.mark.parametrize("suffix", ["zip", "tar"])
@pytest.mark.parametrize("name", ["../out.jpg", "a/../../out.jpg", "..\\out.jpg", "{}/out.jpg"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, target, suffix, name):
    archive = write_archive(tmp_path / f"a.{suffix}", "a/1.jpg", name.format(tmp_path))
    with pytest.raises(FeatherbenchError, match="outside"):
        archives.unpack(archive, target)
    assert set(tmp_path.rglob("*")) == {archive, target}


def test_a_link_out_of_a_tar_is_refused(tmp_path, target):
    link = tarfile.TarInfo("a/1.jpg")
    link.type, link.linkname = tarfile.SYMTYPE, str(touch(tmp_path, "mine.jpg") / "mine.jpg")
    with tarfile.open(tmp_path / "a.tar", "w") as file:
        file.addfile(link)
    with pytest.raises(FeatherbenchError, match="neither a file nor a link"):
        archives.unpack(tmp_path / "a.tar", target)


@pytest.mark.parametrize("suffix", ["zip", "tar"])
def test_limits_are_checked_before_anything_is_written(tmp_path, target, monkeypatch, suffix):
    archive = write_archive(tmp_path / f"a.{suffix}", "a/1.jpg", "a/2.jpg")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(FeatherbenchError, match="Free some space"):
        archives.unpack(archive, target)
    monkeypatch.setattr(archives, "MAX_UNPACKED_GIB", 1000 / 2**30)
    with pytest.raises(FeatherbenchError, match="more than the limit"):
        archives.unpack(archive, target)
    assert not list(target.iterdir())


@pytest.mark.parametrize("suffix", ["zip", "tar"])
@pytest.mark.parametrize("kept_bytes", [0, 700, 1400])
def test_a_cut_archive_is_refused(tmp_path, suffix, kept_bytes):
    archive = write_archive(tmp_path / f"a.{suffix}", "a/1.jpg", "a/2.jpg", "a/3.jpg")
    archive.write_bytes(archive.read_bytes()[:kept_bytes])
    with pytest.raises(FeatherbenchError, match="Cannot unpack"):
        listed(archive)


def test_a_tar_cut_between_two_files_is_refused(tmp_path):
    archive = write_archive(tmp_path / "a.tar", "a/1.jpg", "a/2.jpg")
    archive.write_bytes(archive.read_bytes()[:1536])
    with pytest.raises(FeatherbenchError, match="cut short"):
        listed(archive)


def test_a_name_that_an_archive_repeats_is_refused(tmp_path):
    with pytest.raises(FeatherbenchError, match=r'"a/1.jpg" twice'):
        listed(write_archive(tmp_path / "a.tar", "a/1.jpg", "a/1.jpg"))


def unmarked_zip(path, name, encoding):
    """A zip whose folder's name is in that encoding, with no flag to say so."""
    raw = name.encode(encoding)
    write_archive(path, "Q" * len(raw) + "/1.jpg", "b/2.jpg")
    path.write_bytes(path.read_bytes().replace(b"Q" * len(raw) + b"/", raw + b"/"))
    return path


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Größe", "cp437"), ("café", "cp850"), ("café", "utf-8"), ("猫", "utf-8")],
)
def test_names_in_a_zip_need_no_mark_of_their_encoding(tmp_path, name, encoding):
    examples, _ = listed(unmarked_zip(tmp_path / "a.zip", name, encoding))
    assert {example.label for example in examples} == {name, "b"}


@pytest.mark.parametrize(("name", "encoding"), [("кошка", "cp866"), ("猫表", "gbk")])
def test_names_in_another_code_page_are_not_garbled(tmp_path, name, encoding):
    with pytest.raises(FeatherbenchError, match="not UTF-8"):
        listed(unmarked_zip(tmp_path / "a.zip", name, encoding))


def test_a_zip_from_windows_may_use_backslashes(tmp_path):
    examples, _ = listed(write_archive(tmp_path / "a.zip", "a\\1.jpg", "b\\2.jpg"))
    assert [example.id for example in examples] == ["a/1.jpg", "b/2.jpg"]


def write_table(folder, text):
    (folder / "labels.csv").write_text(text)
    return folder / "labels.csv"


def test_a_table_keeps_its_groups_together_and_its_labels_as_text(run_stages, tmp_path):
    files = sorted(write_class_folders(tmp_path / "images", classes=2).rglob("*.png"))
    labels = {"class_0": "007", "class_1": "NA"}
    rows = [f"{file},{labels[file.parent.name]},p{int(file.stem) // 2}" for file in files]
    rows[0] = "images\\class_0\\000.png,007,p0"
    store, split = run_stages(write_table(tmp_path, "\n".join(["Path,Label,Group", *rows[::-1]])))
    assert store.info.classes == ["007", "NA"]
    assert store.ids == [file.relative_to(tmp_path).as_posix() for file in files]
    assert [len({store.groups[row] for row in part}) for part in split.values()] == [7, 1, 2]


def test_a_column_that_may_be_meant_as_the_group_is_named(run_stages, tmp_path):
    files = sorted(write_class_folders(tmp_path / "images", classes=2).rglob("*.png"))
    rows = [f"{file},{file.parent.name},p{file.stem}" for file in files]
    store, _ = run_stages(write_table(tmp_path, "\n".join(["path,label,Litter", *rows])))
    assert 'no column "split" or "group", and nothing is read from "Litter"' in store.info.notes[0]


def test_a_missing_file_in_a_table_is_named(run_stages, tmp_path):
    with pytest.raises(FeatherbenchError, match=r"gone\.jpg: there is no such file"):
        run_stages(write_table(tmp_path, "path,label\ngone.jpg,a\n"))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.jpg,,\nb.jpg,x,", "line 2: the label is empty"),
        ("a.jpg,x,tset", 'line 2: no split "tset". Did you mean "test"'),
        ("a.jpg,x,\n./a.jpg,y,", "line 3: .* is already on line 2"),
        ("a.jpg,x,\nb.jpg,x,\nc.jpg,x,", "limit of 2 rows"),
    ],
)
def test_a_bad_row_is_named(tmp_path, monkeypatch, rows, cause):
    monkeypatch.setattr(label_files, "MAX_ROWS", 2)
    with pytest.raises(FeatherbenchError, match=cause):
        listed(write_table(tmp_path, f"path,label,split\n{rows}\n"))


def test_a_group_across_given_splits_is_a_problem(tmp_path):
    text = "path,label,split,group\na.jpg,x,Train,ann\nb.jpg,y,train,bo\nc.jpg,x,TEST,ann\n"
    (problem,) = find_problems(listed(write_table(tmp_path, text))[0], "")
    assert 'puts "ann" in several' in problem
