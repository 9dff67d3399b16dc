import numpy as np
import pytest

from featherbench import FeatherbenchError
from featherbench.tables.read import read_table
from tests.workbooks import write_workbook

CLEAN = "model,top_1,size\nnaïve,76.5,1014.45\nb,80,2\n"


@pytest.fixture
def read(tmp_path):
    def read(content, required=("model", "top_1", "size")):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, required)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n,,,\n \n"),
        CLEAN.replace("model,top_1,size", " MODEL,Top 1,Size"),
        CLEAN.replace("1014.45", '"1,014.45" '),
        CLEAN.replace("\nb", "\nmodel,top_1,size\nb"),
        CLEAN + "Total,156.5,1016.45\n",
        "# " + CLEAN,
        '"Results, by model; draft\nmodel,all\n\n' + CLEAN,
        "sep=;\nmodel;top_1;size\nnaïve;76,5;1.014,45\nb;80;2",
        "Größe, 2024;;\nmodel;top_1;size\nnaïve;76,5;1\u202f014,45\nb;80;2",
        'model,top_1,size\nnaïve,"76,5","1014,45"\nb,80,2',
        "|model|top_1|size|\n|---|---:|---|\n| naïve | 76.5 | 1'014.45 |\n| b | 80 | 2 |",
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, text):
    table = read(text)
    assert len(table.header) == 3
    assert table.column("model") == ["naïve", "b"]
    assert table.numbers("top_1").tolist() == [76.5, 80]
    assert table.numbers("size").tolist() == [1014.45, 2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32", "utf-16-le"])
@pytest.mark.parametrize("name", ["crème brûlée", "niño", "blåbær", "Größe", "5 µs ±3 €"])
def test_accents_survive_each_encoding_of_unicode(read, encoding, name):
    assert read(CLEAN.replace("naïve", name).encode(encoding)).column("model") == [name, "b"]


def test_a_code_page_does_not_matter_above_the_header(read):
    assert len(read(("Größe\n" + CLEAN.replace("ï", "i")).encode("cp1252"))) == 2


@pytest.mark.parametrize("name", ["猫 犬", "ρ±×✓ a§§§¶", "\x01\x02é", "coding: cp1252 é"])
def test_valid_utf8_is_never_taken_for_another_encoding(read, name):
    assert read("model,top_1,size\n" + f"{name},1,2\n" * 30).column("model") == [name] * 30


def test_a_workbook_reads_like_its_csv(tmp_path):
    rows = [["Results"], [], ["model", "size"], ['a, "b"', 1.234], ["007", 3]]
    table = read_table(write_workbook(tmp_path / "t.xlsx", rows), ["model", "size"])
    assert (table.rows, table.lines) == ([['a, "b"', "1.234"], ["007", "3"]], [4, 5])
    assert table.numbers("size").tolist() == [1.234, 3]
    (tmp_path / "t.xlsx").write_text(CLEAN)
    with pytest.raises(FeatherbenchError, match="Cannot read"):
        read_table(tmp_path / "t.xlsx", ["model"])


def test_lines_are_those_of_the_file(read):
    table = read('Title\n\nmodel,top_1,size\n"two\nlines",1,2\n\nb,3\n')
    assert table.lines == [4, 7]
    assert table.rows == [["two\nlines", "1", "2"], ["b", "3", ""]]
    assert table.has("SIZE")
    assert not table.has("group")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;y\n1,234;a\n2,5;b", [1.234, 2.5]),
        ("x;y\n1,234;a\n2.5;b", [1234, 2.5]),
        ("x;y\n1.234;a\n1.000.000;b", [1234, 1e6]),
        ("x;y\n1.234;7,5\n20;8", [1234, 20]),
        ("x;y\n1.234;7.5\n20;8", [1.234, 20]),
        ("x;y\n0,125;a\n1,250;b", [0.125, 1.25]),
        ('x,y\n"1,234",7.5\n20,8', [1234, 20]),
        ("x,y\n1.234,a\n20,b", [1.234, 20]),
        ("x;y\n−1,5E+03;a\n12,34,567;b\n.5;c", [-1500, 1234567, 0.5]),
        ("x,y\n,a\nN/A,b\n#DIV/0!,c\nnot measured,d\n1,e", [np.nan] * 4 + [1]),
    ],
)
def test_other_numbers_settle_what_a_mark_means(read, text, expected):
    assert read(text, ["x"]).numbers("x") == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x;y\n5;a\n1,234;b", 'line 3.*"1,234" is ambiguous'),
        ("x;y\n1.234;a", "ambiguous"),
        ("x;y\n1,234;a\n1,5;b\n1.5;c", "ambiguous"),
        ("x,y\n1,a\nfast,b", 'line 3.*"fast" is not a number'),
        ("x,y\ninf,a", "not a number"),
        ("x,y\n1e999,a", "not a number"),
        ("x,y\n1 2,a", "not a number"),
        ("x,y\n10³,a", "not a number"),
        ("x,y\n3 s,a", "unit"),
    ],
)
def test_a_doubtful_number_is_refused(read, text, cause):
    with pytest.raises(FeatherbenchError, match=cause):
        read(text, ["x"]).numbers("x")


def test_a_unit_is_taken_only_where_it_cannot_mislead(read):
    table = read("latency_ms,top1,size\n3 ms,70%,900K\n4,80 %,5M", ["top1"])
    assert table.numbers("latency_ms").tolist() == [3, 4]
    assert table.numbers("top1", any_unit=True).tolist() == [70, 80]
    with pytest.raises(FeatherbenchError, match="same unit"):
        table.numbers("size", any_unit=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("naïve", "кошка собака").encode("cp1251"), "not text in UTF-8"),
        (CLEAN.replace("naïve", "čáp").encode("cp1250"), "line 2.*CSV UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not text"),
        (" \n", "empty"),
        (",,\n", "no column"),
        ("model,top_1,size\n,,\n", "no rows"),
        (CLEAN.replace("size", "sise"), 'no column "size". Did you mean "sise"'),
        ("model,top_1,size,size\na,1,2,3", '2 columns named "size"'),
        (CLEAN.replace("76.5", "76,5"), "line 2.*more cells"),
        ("model,top_1,size,note\na,76.5,1,014.45,\nb,80,2,", "line 2.*more cells"),
        (CLEAN.replace("naïve", '"naïve'), "line 2.*quote"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(read, content, cause):
    with pytest.raises(FeatherbenchError, match=cause):
        read(content)


def test_an_absent_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(FeatherbenchError, match=f"Cannot read .*{path.name}"):
            read_table(path, ["id"])
