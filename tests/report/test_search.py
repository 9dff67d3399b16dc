from featherbench.report.figures.choice import search_chart
from featherbench.report.tables.shipped import search_table
from tests.search.records import search_of, tried

OTHERS = [
    tried("raced", 1.0, scores=[50], out="Behind."),
    tried("probed", 0.5, probe=40, out="Behind."),
    tried("slow", 9.0, out="Over."),
]


def test_the_chart_has_every_candidate_at_its_cost_and_the_limit():
    (axes,) = search_chart(search_of(["best"], others=OTHERS)).figure.axes
    marks = [line for line in axes.lines if line.get_marker() in "oD"]
    assert [tuple(line.get_xydata()[0]) for line in marks] == [(2, 80), (1, 50), (0.5, 40)]
    assert len({line.get_markeredgecolor() for line in marks}) == 3
    assert [line.get_xdata()[0] for line in axes.lines if line.get_linestyle() == "--"] == [3]
    assert axes.get_xlim()[1] > 3
    counts = [int(text.get_text().rpartition(" ")[2]) for text in axes.child_axes[0].texts]
    assert sum(counts) == 30


def test_the_table_says_what_became_of_each():
    rows = search_table(search_of(["best"], others=OTHERS)).rows
    assert [row["Outcome"] for row in rows] == ["Finalist, as best.", "Behind.", "Behind.", "Over."]
