"""Variants of one network at one input size."""

from dataclasses import replace

import pytest

from featherbench.analysis.candidates import load_leaderboard
from featherbench.analysis.costs import gather
from featherbench.analysis.select import select
from featherbench.analysis.selection import Rules, choose
from featherbench.analysis.stage import analyze
from featherbench.core.config import Config
from featherbench.models.catalogue import CATALOGUE
from featherbench.profiling.pooling import pooled
from featherbench.profiling.records import Machine, Measurement, Profile
from featherbench.profiling.timing import with_timing
from featherbench.report.results import StudyResults
from tests.synthetic import write_study

TWINS = ["squeezenet", "pupil"]


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    return write_study(
        tmp_path_factory.mktemp("twins"),
        models=TWINS,
        teacher=0.95,
        taught={"pupil": "squeezenet"},
        params={"variants": {"pupil": {"model": "squeezenet"}}},
    )


def timed(model, *rounds, **fields):
    key = {"model": model, "image_size": 32, "classes": 5, "machine": "m", "resource": "cpu_1t_ms"}
    return with_timing(Measurement(**key | fields, value=None), [[ms] for ms in rounds])


def one_network(_):
    return "network"


def test_their_rounds_are_one_measurement_whose_spread_shows_how_far_they_disagree():
    rows = [timed("a", 2.0, 2.0, 2.1), timed("b", 3.0, 3.0, 3.1)]
    assert not any(row.noisy for row in rows)
    for model, row in zip("ab", pooled(rows, one_network), strict=True):
        assert (row.model, row.value, row.spread, row.noisy) == (model, 2.5, 0.44, True)
        assert row.rounds == [2.0, 2.0, 2.1, 3.0, 3.0, 3.1]
        assert row.p95 == pytest.approx(2.59)


@pytest.mark.parametrize(
    "other", [{"image_size": 64}, {"classes": 6}, {"runtime": "onnx"}, {"resource": "cpu_4t_ms"}]
)
def test_other_arithmetic_keeps_its_own_timing(other):
    rows = [timed("a", 2.0), timed("b", 3.0, **other)]
    assert pooled(rows, one_network) == rows


def test_other_networks_exact_sizes_other_tools_and_gaps_stay_as_they_are():
    pair = [timed("a", 2.0), timed("b", 3.0)]
    assert pooled(pair, str) == pair
    for change in ({"resource": "file_mib"}, {"classes": None}):
        rows = [row.model_copy(update=change) for row in pair]
        assert pooled(rows, one_network) == rows
    rows = [pair[0], pair[1].model_copy(update={"value": None})]
    assert pooled(rows, one_network) == rows


@pytest.mark.parametrize("limit", [2, 1.15, 0.5])
@pytest.mark.parametrize("quicker", TWINS)
@pytest.mark.parametrize("surer", TWINS)
def test_timing_noise_never_decides_between_them(layout, limit, quicker, surer):
    params = Config.load(layout.root)
    contest = load_leaderboard(layout, params, "fashion_sample", "scratch", [])

    def level(entrant):
        (run,) = entrant.runs
        loss = {"val_loss": 0.5 if run.model == surer else 0.6}
        history = [epoch.model_copy(update=loss) for epoch in run.history]
        runs = [run.model_copy(update={"history": history})]
        return replace(entrant, runs=runs, val=contest.entrants[0].val)

    rows = [timed(model, 1.0 if model == quicker else 1.2) for model in TWINS]
    profile = Profile(image_size=32, machine=Machine(name="m"), measurements=rows)
    costs = gather(TWINS, params.network_of, profile, [], {})
    tied = replace(contest, entrants=list(map(level, contest.entrants)))
    found = choose(tied, costs, {"cpu_1t_ms": limit}, Rules("top1", "val", ["torch"], 100))
    if limit < 1:
        assert found.nearest[0].model == surer
    else:
        picks = (found.choice, found.cheapest, found.recommended)
        assert ([each.model for each in picks], len(found.ties)) == ([surer] * 3, 1)


def test_the_report_and_a_choice_of_one_alone_give_the_same_latency(layout):
    own = [
        r.value for r in Profile.load(layout.profile()).measurements if r.resource == "cpu_1t_ms"
    ]
    reported = [row.value for row in analyze(layout).costs if row.resource == "cpu_1t_ms"]
    alone = select(layout, {"cpu_1t_ms": 1000}, model="pupil").choice.costs["cpu_1t_ms"]
    assert own[0] != own[1]
    assert [*reported, alone] == pytest.approx([sum(own) / 2] * 3)


def test_a_variant_has_its_networks_year_but_no_part_in_the_trend_over_years(layout):
    results, year = analyze(layout), CATALOGUE["squeezenet"].year
    assert [row.year for row in results.models] == [year, year]
    assert StudyResults(results).years == {"squeezenet": year}
