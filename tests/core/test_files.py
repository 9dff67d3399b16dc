import pytest

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import atomic_file, atomic_folder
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
