"""An archive is unpacked once in a process, and nothing is left of it afterwards."""

import shutil
import subprocess
import sys

from featherbench.data import archives
from featherbench.data.sources import open_source, open_unlabelled
from tests.data.reading import pets, read


def packed(tmp_path, count):
    return tmp_path / shutil.make_archive(tmp_path / "pets", "zip", pets(tmp_path / "p", "", count))


def test_an_archive_is_unpacked_again_only_when_it_has_changed(tmp_path, monkeypatch):
    calls, unpack = [], archives.unpack
    monkeypatch.setattr(archives, "unpack", lambda *paths: calls.append(unpack(*paths)))
    archive = packed(tmp_path, 3)
    first = read(archive)
    with open_source(archive, tmp_path / "scratch") as again, open_unlabelled(archive) as photos:
        assert [file for _, file in again.items] == [file for _, file in first.items]
        assert [file.is_file() for _, file in photos] == [True] * 6
    assert len(calls) == 1
    assert len(read(packed(tmp_path, 4)).items) == 8
    assert len(calls) == 2


def test_the_files_go_at_exit_and_those_of_a_killed_process_with_the_next(tmp_path):
    archive, scratch = packed(tmp_path, 3), tmp_path / "scratch"
    script = (
        "import os, sys; from pathlib import Path; from featherbench.data.archives import unpacked;"
        "unpacked(*map(Path, sys.argv[1:]));"
    )
    subprocess.run([sys.executable, "-c", script + "os._exit(0)", archive, scratch], check=True)
    assert len(list(scratch.rglob("*.png"))) == 6
    subprocess.run([sys.executable, "-c", script, archive, scratch], check=True)
    assert not list(scratch.iterdir())
