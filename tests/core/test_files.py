import csv
import errno
import io
import os
import subprocess
import sys

import pytest

from featherbench.cli.options import print_table
from featherbench.core.errors import FeatherbenchError, apart_from, exit_on_error, note
from featherbench.core.files import atomic_file, atomic_folder, csv_lines
from featherbench.core.records import Record


class Counted(Record):
    count: int


@pytest.mark.parametrize(("atomic", "inner"), [(atomic_file, ""), (atomic_folder, "file")])
def test_a_failed_write_keeps_the_old_content_and_leaves_nothing_else(tmp_path, atomic, inner):
    def write(text, fail):
        with atomic(tmp_path / "target") as partial:
            (partial / inner).write_text(text)
            if fail:
                raise KeyboardInterrupt

    write("older", fail=False)
    write("old", fail=False)
    with pytest.raises(KeyboardInterrupt):
        write("new", fail=True)
    assert (tmp_path / "target" / inner).read_text() == "old"
    assert [path.name for path in tmp_path.iterdir()] == ["target"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format_version": 2, "count": 1}', "version 2.*Upgrade featherbench"),
        ('{"count": 1}', "no valid format_version"),
        ('{"format_version": 1}', "damaged: count"),
        ('{"format_vers', "damaged"),
    ],
)
def test_a_newer_or_damaged_record_gets_a_clear_error(tmp_path, content, message):
    (tmp_path / "record.json").write_text(content)
    with pytest.raises(FeatherbenchError, match=message):
        Counted.load(tmp_path / "record.json")


def test_users_text_cannot_steer_the_terminal(capsys):
    note("\x1b[31mré\nd")
    assert capsys.readouterr().err == "\\x1b[31mré\nd\n"


def test_a_killed_process_leaves_nothing_for_long_and_a_living_one_is_not_harmed(tmp_path):
    code = (
        "import sys, pathlib; from featherbench.core.files import atomic_folder\n"
        "with atomic_folder(pathlib.Path(sys.argv[1])) as folder:\n"
        "    (folder / 'file').touch(); print(flush=True); input()"
    )
    killed, living = (
        subprocess.Popen([sys.executable, "-c", code, tmp_path / name], stdin=-1, stdout=-1)
        for name in ("killed", "living")
    )
    for process in (killed, living):
        process.stdout.readline()
    killed.kill()
    killed.communicate()
    (tmp_path / ".mine.partial").mkdir()
    with atomic_folder(tmp_path / "next"):
        pass
    living.communicate(b"\n")
    assert (tmp_path / "living/file").exists()
    assert {path.name for path in tmp_path.iterdir()} == {".mine.partial", "living", "next"}


def test_csv_keeps_every_control_character():
    rows = [[f"a{chr(code)}b", f"{chr(code)}"] for code in range(1, 32)]
    text = "".join(csv_lines([["id", "x,y"], *rows]))
    assert text.startswith('id,"x,y"\na')
    assert list(csv.reader(io.StringIO(text, newline="")))[1:] == rows


def test_a_terminal_spells_out_what_it_cannot_print(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "ascii"))
    with exit_on_error():
        print_table(["class"], [["猫"]])
        print("rosé", flush=True)
    assert rb"\u732b" in shown.getvalue()
    assert rb"ros\xe9" in shown.getvalue()


@pytest.mark.parametrize("rows", [1, 2000])
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_reader_that_stops_early_gets_no_error(tmp_path, rows, flags):
    table = tmp_path / "models.csv"
    table.write_text("model,top1,ms\n" + "".join(f"m{n},{n / 20},{n + 1}\n" for n in range(rows)))
    command = ["pareto", table, "--score", "top1", "--cost", "ms", *flags]
    main = "from featherbench.cli.app import main; main()"
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-c", main, *command], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("limit", "value", "text"),
    [(1, 1.23456, "1.235"), (1, 1.00004, "1.00004"), (0.60031, 0.60032, "0.60032"), (2, 2, "2")],
)
def test_a_near_miss_never_prints_as_within_its_limit(limit, value, text):
    assert apart_from(limit, value) == text


def test_a_write_without_room_is_no_traceback_however_it_is_wrapped(capsys):
    error = RuntimeError("the writer failed")
    with pytest.raises(RuntimeError), exit_on_error():
        raise error
    error.__context__ = OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    with pytest.raises(SystemExit), exit_on_error():
        raise error
    assert "ulimit -f" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "calm"),
    [
        (["-m", "featherbench", "stage", "prepare", "photos"], True),
        (["-m", "featherbench"], True),
        (["-c", "import featherbench.data.prepare", "featherbench"], False),
    ],
)
def test_ctrl_c_during_the_imports_is_no_traceback_in_our_own_programs(tmp_path, arguments, calm):
    for name in ("PIL", "typer"):  # The current folder comes first on the path.
        (tmp_path / f"{name}.py").write_text("raise KeyboardInterrupt")
    done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True)
    assert done.returncode != 0
    assert (done.stderr == b"interrupted\n") == calm
