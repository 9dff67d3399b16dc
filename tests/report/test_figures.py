from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.text import Text

from featherbench.models.catalogue import CATALOGUE
from featherbench.report.figures.choice import choice_charts
from featherbench.report.figures.study import frontier_charts, rank_charts
from featherbench.report.figures.style import RC, model_colours
from featherbench.report.page import case, sections
from featherbench.report.plot_data import Curve, Trace, load_curves
from featherbench.report.results import Group, StudyResults
from tests.report.studies import analysed, decided

LONG = "a_rather_long_name.that_someone_chose_in_2024_for_this_one"
SHAPES = {
    "1 model": {"models": 1},
    "9 models": {"seeds": 2, "gpu": True, "targets": ("pi", "table")},
    "40 models": {"models": 40, "examples": 60, "targets": ("pi",)},
    "long names": {"models": ["resnet18", "squeezenet", LONG], "datasets": [LONG]},
}


@pytest.fixture(autouse=True)
def _style():
    with matplotlib.rc_context(RC):
        yield


def colours(study):
    return model_colours(row.model for row in study.results.models)


def drawn_texts(figure, monkeypatch):
    """Only what is really drawn: an axis also holds labels for ticks outside its limits."""
    drawn = {}

    def record(text, renderer):
        if text.get_visible() and text.get_text():
            drawn[text] = text.get_window_extent(renderer)

    monkeypatch.setattr(Text, "draw", record)
    monkeypatch.setattr(RendererAgg, "draw_path", lambda *_: None)
    FigureCanvasAgg(figure).draw()
    return [(text.get_text(), box) for text, box in drawn.items()]


@pytest.mark.parametrize("shape", SHAPES)
def test_no_text_collides_in_any_figure(shape, tmp_path, monkeypatch):
    layout, study = analysed(tmp_path, **SHAPES[shape])
    curves = load_curves(layout, study.results)
    contents = sections(study, curves, colours(study), published=False)
    charts = [chart for section in contents for chart in section.charts if chart.figure]
    assert len(charts) >= 2
    own = case(study, decided(layout, study)[0], curves, colours(study))
    charts += [own.frontiers[0], *own.learning]
    for chart in charts:
        texts = drawn_texts(chart.figure, monkeypatch)
        clashes = [(a, b) for (a, one), (b, two) in combinations(texts, 2) if one.overlaps(two)]
        assert not clashes, chart.name
        if chart.name.startswith(("frontiers", "rank_shift")):
            assert set(colours(study)) <= {text.split()[0] for text, _ in texts}


def test_a_searchs_models_have_short_names_that_still_differ(tmp_path, monkeypatch):
    expected = {
        "mobilenetv3_large_100_ra_in1k_224px": "mobilenetv3_large_100 224px",
        "mobilenetv4_conv_small_e2400_r224_in1k_cut_by_1_96x128px_taught": (
            "mobilenetv4_conv_small cut 1 96x128px taught"
        ),
        "tv_resnet18_IMAGENET1K_V1_96px": "resnet18 96px",
    }
    whole = ["resnet50_a1_in1k_96px", "resnet50_a2_in1k_96px", "resnet50_slow_96px"]
    _, study = analysed(tmp_path, models=[*expected, *whole])
    rows = [
        row.model_copy(update={"architecture": expected.get(row.model, "resnet50").split()[0]})
        for row in study.results.models
    ]
    study = StudyResults(study.results.model_copy(update={"models": rows}))
    (chart,) = frontier_charts(study, colours(study), across_runtimes=False)
    texts = {text.partition(" [")[0] for text, _ in drawn_texts(chart.figure, monkeypatch)}
    assert texts >= {*expected.values(), *whole}
    assert not texts & expected.keys()


def test_filled_points_are_those_that_nothing_dominates(nine):
    (chart,) = frontier_charts(nine, colours(nine), across_runtimes=False)
    rows = nine.ranked[Group("fashion_sample", "scratch")]
    points = [(nine.cost(row.model, "params").value, row.test.top1.mean) for row in rows]
    expected = {
        (x, y) for x, y in points if not any(u <= x and v >= y for u, v in set(points) - {(x, y)})
    }
    ax = chart.figure.axes[0]
    filled = [line for line in ax.lines if line.get_marker() == "o" and line.get_mfc() != "white"]
    assert ax.get_xlabel().startswith("Parameters")
    assert {tuple(line.get_xydata()[0]) for line in filled} == expected
    assert 1 < len(expected) < 9


def test_the_choice_is_ringed_as_the_highest_point_left_of_the_budget(tmp_path):
    params = {"budgets": {"own": {"fp32_mib": 6}}, "require": {"recall": {"class 1": 70}}}
    layout, study = analysed(tmp_path, params=params, examples=600, classes=3)
    decision, _ = decided(layout, study)
    (chart,) = choice_charts(study, decision, colours(study))
    (ax,) = chart.figure.axes
    assert [line.get_xdata()[0] for line in ax.lines if line.get_linestyle() == "--"] == [6]
    points = [tuple(line.get_xydata()[0]) for line in ax.lines if line.get_marker() == "o"]
    best = max((point for point in points if point[0] <= 6), key=lambda point: point[1])
    assert tuple(ax.collections[0].get_offsets()[0]) == best == points[-1]
    assert any(x > 6 and y > best[1] for x, y in points)


def test_rank_shift_holds_targets_and_runtimes(reported):
    _, study = reported
    places = [place for place in study.results.latency_ranks if place.ranks]
    again = [
        place.model_copy(update={"resource": f"t{at}.latency_ms"})
        for at in range(9)
        for place in places[:2]
    ]
    many = StudyResults(study.results.model_copy(update={"latency_ranks": places + again}))
    charts = rank_charts(many, colours(study))
    columns = [chart.figure.axes[0].get_xticklabels() for chart in charts]
    assert (max(map(len, columns)), sum(map(len, columns))) == (8, len(places) + 18)
    assert [chart.name for chart in charts[:2]] == ["rank_shift", "rank_shift-2"]
    headings = " ".join(" ".join(label.get_text().split()) for each in columns for label in each)
    assert "on pi" in headings
    assert "int8" in headings


def test_a_model_keeps_its_colour_and_a_newcomer_takes_a_spare_one():
    everyone = model_colours(CATALOGUE)
    few = model_colours(["own", "squeezenet", "mobilenetv4"])
    assert len(set(everyone.values())) == 9
    assert few["mobilenetv4"] == everyone["mobilenetv4"]
    assert len(set(few.values())) == 3


def test_the_mean_curve_ends_where_the_first_seed_stopped():
    short = Trace(np.array([1.0, 2.0]), np.array([50.0, 60.0]))
    long = Trace(np.array([3.0, 6.0, 9.0]), np.array([54.0, 60.0, 99.0]))
    curve = Curve("m", Group("d", "scratch"), [short, long])
    assert curve.mean.score.tolist() == [52, 60]
    assert curve.mean.minutes.tolist() == [2, 4]
    assert curve.sd == pytest.approx([8**0.5, 0])
