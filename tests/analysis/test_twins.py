"""Variants of one network at one input size."""

from dataclasses import replace

import pytest

from featherbench.analysis.candidates import load_leaderboard
from featherbench.analysis.costs import Costs
from featherbench.analysis.ranking import Criteria, choose
from featherbench.analysis.results import Cost
from featherbench.analysis.stage import analyze
from featherbench.core.config import Config
from featherbench.models.catalogue import CATALOGUE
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


@pytest.mark.parametrize("limit", [2, 0.5])
@pytest.mark.parametrize("surer", TWINS)
def test_at_equal_score_and_cost_the_lower_validation_loss_decides(layout, limit, surer):
    params = Config.load(layout.root)
    leaderboard = load_leaderboard(layout, params, "fashion_sample", "scratch", [])

    def level(candidate):
        (run,) = candidate.runs
        loss = {"val_loss": 0.5 if run.model == surer else 0.6}
        history = [epoch.model_copy(update=loss) for epoch in run.history]
        runs = [run.model_copy(update={"history": history})]
        return replace(candidate, runs=runs, val=leaderboard.candidates[0].val)

    costs = Costs([Cost(model=model, resource="cpu_1t_ms", value=1.0) for model in TWINS])
    tied = replace(leaderboard, candidates=list(map(level, leaderboard.candidates)))
    found = choose(tied, costs, {"cpu_1t_ms": limit}, Criteria("top1", "val", ["torch"], 100))
    if limit < 1:
        assert found.nearest[0].model == surer
    else:
        picks = (found.choice, found.cheapest, found.recommended)
        assert ([each.model for each in picks], len(found.ties)) == ([surer] * 3, 1)


def test_a_variant_has_its_networks_year_but_no_part_in_the_trend_over_years(layout):
    results, year = analyze(layout), CATALOGUE["squeezenet"].year
    assert [row.year for row in results.models] == [year, year]
    assert StudyResults(results).years == {"squeezenet": year}
