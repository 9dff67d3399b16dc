import csv
import html
import io
import re

import pytest
from markdown_it import MarkdownIt

from featherbench.tables.write import csv_text, latex_text, markdown_text


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_csv_keeps_a_formula_as_text(name):
    header, row = csv.reader(io.StringIO(csv_text([name], [[name]])))
    assert header == row == ["'" + name]


def test_csv_leaves_numbers_and_plain_text_alone():
    text = csv_text("abcde", [[-0.49, "-1e-05", 'a,"b"', None, float("nan")]])
    assert text == 'a,b,c,d,e\n-0.49,-1e-05,"a,""b""",not measured,not measured\n'


@pytest.mark.parametrize(
    "name", ["a|b", "<b>x</b>", "*x*", "_x_", "a__b__c", "[x](y)", "`x`", "a\\|b", "&amp;", "~~x~~"]
)
def test_markdown_renders_a_name_as_it_was_written(name):
    page = MarkdownIt("js-default", {"html": True}).render(markdown_text("ab", [[name, 1]]))
    cells = re.findall(r"<td[^>]*>([^<]*)</td>", page)
    assert list(map(html.unescape, cells)) == [name, "1"]


def test_latex_keeps_commands_as_text():
    lines = latex_text(["model", "top-1 (%)"], [["[a]_&\n\\input{x}", "7.5 ± 1"]]).splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[2] == r"model & top-1 (\%) \\"
    assert lines[4] == r"{[}a{]}\_\& \textbackslash{}input\{x\} & 7.5 $\pm$ 1 \\"
