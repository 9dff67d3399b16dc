import json
import subprocess
import sys

import pytest

TABLE = """\
model;code;top1;params;ms
[bold]big;007;90,5;1.200,5;9
1.10;8;70;10;5
beaten;9;60;20;6
quick;10;50;30;1
unscored;11;;1;1
"""


@pytest.fixture
def table(tmp_path):
    (tmp_path / "models.csv").write_text(TABLE, encoding="utf-8")
    return tmp_path / "models.csv"


def test_the_timm_frontier_has_34_rows(cli, real_data):
    path = real_data / "timm_imagenet.csv"
    rows = json.loads(
        cli("pareto", path, "--score", "top1", "--cost", "param_count", "--json").stdout
    )
    assert len(rows) == 34
    assert rows[-1]["top1"] == 90.056


def test_rows_come_cheapest_first_with_numbers_as_numbers(cli, table):
    result = cli("pareto", table, "--score", "TOP1", "--cost", "params", "--json")
    assert json.loads(result.stdout) == [
        {"model": "1.10", "code": "8", "top1": 70, "params": 10, "ms": 5},
        {"model": "[bold]big", "code": "007", "top1": 90.5, "params": 1200.5, "ms": 9},
    ]
    assert 'line 6: "unscored" is left out, since it has no "TOP1"' in result.stderr


def test_a_second_cost_gives_the_joint_frontier(cli, table):
    lines = cli("pareto", table, "--score=top1", "--cost=params", "--cost=ms").stdout.splitlines()
    assert [line.split()[0] for line in lines[2:-2]] == ["1.10", "quick", "[bold]big"]
    assert lines[-1] == "On the frontier of higher top1 for lower params and ms: 3 of 4 rows."


def test_columns_of_one_name_all_reach_the_json(cli, table):
    table.write_text("note,note,top1,ms\nx,y,1,2\n")
    result = cli("pareto", table, "--score=top1", "--cost=ms", "--json")
    assert json.loads(result.stdout) == [{"note": "x", "note (2)": "y", "top1": 1, "ms": 2}]


@pytest.mark.parametrize(
    ("cost", "cause"),
    [
        ("param", 'Did you mean "params"'),
        ("Top1", "both the score and a cost"),
        ("model", '"[bold]big" is not a number'),
    ],
)
def test_a_column_that_cannot_be_a_cost_is_refused(cli, table, cost, cause):
    result = cli("pareto", table, "--score", "top1", "--cost", cost)
    assert result.returncode == 2
    assert cause in result.stderr


def test_a_table_with_no_complete_row_is_refused(cli, table):
    table.write_text("model,top1,ms\na,70,not measured\n")
    result = cli("pareto", table, "--score=top1", "--cost=ms")
    assert result.returncode == 2
    assert "No row" in result.stderr


@pytest.mark.parametrize("line", ["--help", "compare t t", "pareto t --score=id --cost=label"])
def test_light_commands_import_no_torch(tmp_path, line):
    (tmp_path / "t").write_text("id,label,prediction\n1,0,0\n")
    command = [sys.executable, "-X", "importtime", "-m", "featherbench", *line.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {row.split("|")[-1].strip().split(".")[0] for row in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "dvc"}
    assert "pandas" not in imported or line.startswith("compare")
