import pytest

from featherbench.report import questions
from featherbench.report.page import conclusions
from featherbench.report.published import published_table
from featherbench.report.tables.costs import budgets_table
from featherbench.report.wording import amount, p_value, percent, share
from tests.report.studies import analysed, changed


def with_pair(study, a, b, **numbers):
    pair = study.results.pairs[0].model_copy(update={"a": a, "b": b, **numbers})
    return changed(study, pairs=[pair])


def test_a_study_of_one_model_answers_no_question(tmp_path):
    _, study = analysed(tmp_path, models=1)
    assert conclusions(study) == []


@pytest.mark.parametrize(
    ("diff", "p_holm", "expected"),
    [
        (2.0, 0.04, "this mobilenetv3_small run is better"),
        (-2.0, 0.04, "this mobilenetv4 run is better"),
        (2.0, 0.06, "no clear difference"),
        (2.0, None, "not tested"),
    ],
)
def test_only_the_adjusted_test_names_a_winner(nine, diff, p_holm, expected):
    numbers = {"diff": diff, "p": 0.001, "p_holm": p_holm}
    study = with_pair(nine, "mobilenetv3_small", "mobilenetv4", **numbers)
    assert questions.mobilenets(study).verdict == [f"Scratch: {expected}."]


def test_only_several_seeds_speak_for_an_architecture(nine):
    study = with_pair(nine, "mobilenetv3_small", "mobilenetv4", diff=2.0, p_holm=0.01)
    seeded = changed(study, seeds=[1, 2, 3])
    assert questions.mobilenets(seeded).verdict == ["Scratch: mobilenetv3_small is better."]
    for answer in conclusions(study):
        about_scores = answer.section != "latency"
        assert about_scores == any(word in answer.verdict[0] for word in ("trained ", " run "))


def test_a_pair_reads_the_same_whichever_way_it_is_listed(nine):
    v3, v4 = "mobilenetv3_small", "mobilenetv4"
    one = questions.mobilenets(with_pair(nine, v3, v4, diff=2.0, ci_low=1.0, ci_high=4.0))
    two = questions.mobilenets(with_pair(nine, v4, v3, diff=-2.0, ci_low=-4.0, ci_high=-1.0))
    assert one == two
    assert "V4 minus V3 is -2.00 points, 95% interval -4.00 to -1.00" in one.details[0]


@pytest.mark.parametrize(
    ("trends", "start"),
    [
        ([(0.9, 0.001)], "Yes"),
        ([(-0.9, 0.001)], "No."),
        ([(0.5, 0.2)], "This study does not show it"),
        ([(0.7, 0.04), (0.7, 0.04)], "This study does not show it"),
        ([(0.9, 0.001), (0.1, 0.8)], "Not consistently"),
    ],
)
def test_the_title_question_follows_the_adjusted_correlations(nine, trends, start):
    row = next(row for row in nine.correlations("year_score") if row.n == 9)
    rows = [row.model_copy(update={"rho": rho, "p": p}) for rho, p in trends]
    assert questions.newer_is_better(changed(nine, correlations=rows)).verdict[0].startswith(start)


@pytest.mark.parametrize(
    ("ties", "words"), [([], "holds up"), (["resnet18"], "No trained model is")]
)
def test_a_lead_is_clear_only_without_ties(nine, ties, words):
    leaders = [row.model_copy(update={"ties": ties}) for row in nine.results.leaders]
    (scratch,) = questions.pretrained_models(changed(nine, leaders=leaders)).verdict
    assert words in scratch


def test_equal_scores_share_the_first_place(nine):
    assert "jointly" not in questions.pretrained_models(nine).verdict[0]
    same = [
        row.model_copy(update={"test": nine.results.scores[0].test}) for row in nine.results.scores
    ]
    answer = questions.pretrained_models(changed(nine, scores=same))
    assert "(jointly)" in answer.verdict[0]
    assert "The first place is shared with" in " ".join(answer.details)


def test_pretraining_is_given_in_points_and_time(nine):
    own = {row.schedule: row for row in nine.results.scores if row.model == "resnet18"}
    gain = own["pretrained"].test.top1.mean - own["scratch"].test.top1.mean
    assert f"{gain:+.2f} points, in 0.67 times" in questions.schedules(nine).verdict[0]


def test_unmeasured_resources_are_named_in_the_answers(nine):
    assert "GPU latency" in questions.efficient_models(nine).details[-1]
    assert "GPU latency: not measured." in questions.predictors(nine).details


def test_a_model_that_cannot_be_exported_is_named(reported):
    answer = questions.runtimes(reported[1])
    assert "mobilenetv4 could not be exported" in answer.verdict[0]
    assert "unsupported operator" in answer.details[-1]


def test_published_figures_stand_beside_ours_or_beside_not_measured(tmp_path):
    study = {"study": {"pretrained": ["efficientnet_b0"]}}
    _, study = analysed(tmp_path, models=["efficientnet_b0"], datasets=["cifar100"], params=study)
    ours = next(row for row in study.results.scores if row.schedule == "pretrained")
    beside = {row["Published"]: row["This study"] for row in published_table(study).rows}
    assert beside["86.13"] == f"{ours.test.top1.mean:.2f}"
    assert beside["97.29"] == f"{ours.test.top5.mean:.2f}"
    assert beside["97.35"] == beside["3.038"] == beside["0.27"] == "not measured"


def test_rounding_never_crosses_a_threshold():
    assert [p_value(p) for p in (0.04996, 0.05, 0.0004, 1)] == [
        "0.049",
        "0.050",
        "< 0.001",
        "1.000",
    ]
    assert [share(s) for s in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]
    assert [percent(p) for p in (0, 0.04, 82.4, 99.97)] == ["0%", "0.04%", "82%", "99.97%"]
    assert [amount(v) for v in (0.00001234, 3.0381, 6584396)] == ["0.0000123", "3.04", "6,584,396"]


def test_each_latency_is_worded_from_its_own_correlation(nine):
    row = nine.correlations("cost_latency")[0]
    rows = [
        row.model_copy(update={"x": "gmacs", "y": y, "rho": rho, "p": p})
        for y, rho, p in [("cpu_1t_ms", 0.95, 0.001), ("gpu_ms", 0.27, 0.5)]
    ]
    assert questions.predictors(changed(nine, correlations=rows)).verdict == [
        "GMACs: well for CPU latency, 1 thread (ρ 0.95); poorly for GPU latency (ρ 0.27).",
        "Over 9 models, 1 of these could be chance (p ≥ 0.05).",
    ]


def test_three_models_show_no_trend_and_no_correlation(tmp_path):
    _, study = analysed(tmp_path, models=["squeezenet", "mobilenetv2", "repvit_m1"])
    assert questions.newer_is_better(study).verdict[0].startswith("This study does not show")
    assert "any of these could be chance" in questions.predictors(study).verdict[-1]


def test_the_budget_table_gives_the_costs_of_the_cheapest_model(tmp_path):
    _, study = analysed(tmp_path, params={"budgets": {"any": {"params": 1e9}}}, examples=30)
    rows = [row for row in budgets_table(study).rows if row["Budget"] == "any"]
    assert any(row["Choice"] != row["Cheapest of these"] for row in rows)
    for row in rows:
        assert (
            row["Its costs"]
            == f"params {amount(study.cost(row['Cheapest of these'], 'params').value, 5)}"
        )
