"""What ``choose`` says of answers whose truth is known. The benchmark has the full grid."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from benchmarks import false_claims, verdicts
from benchmarks.verdicts import Setting, rate, simulate
from featherbench.analysis.candidates import SeedPredictions
from featherbench.analysis.costs import Costs
from featherbench.analysis.findings import guessing, weak_classes
from featherbench.analysis.ranking import Criteria, choose
from featherbench.analysis.results import Cost


def chosen(predicted, sizes, score="top1", margin=2, units=None):
    """Each model is cheaper than the one before it."""
    setting = Setting(score, len(predicted), sizes, seeds=len(np.atleast_2d(predicted[0])))
    leaderboard, candidates = simulate(setting, np.random.default_rng(0)), []
    split = setting.split if units is None else replace(setting.split, units=units)
    for candidate, own in zip(leaderboard.candidates, map(np.atleast_2d, predicted), strict=True):
        answers = SeedPredictions(split, own, np.ones(own.shape), 1 + (own != split.labels))
        candidates.append(replace(candidate, val=answers, test=answers))
    rows = [Cost(model=f"m{i}", resource="params", value=0.5**i) for i in range(len(predicted))]
    criteria = Criteria(score, "val", ["torch"], 2000, margin)
    return choose(replace(leaderboard, candidates=candidates), Costs(rows), {}, criteria)


def wrong_on(rows, size):
    predicted = np.repeat([0, 1], size)
    predicted[rows] = 1 - predicted[rows]
    return predicted


@pytest.mark.parametrize(
    ("event", "setting", "most"),
    [
        (verdicts.any_worse, Setting("top1", 9), 0.06),
        (verdicts.any_worse, Setting("top1", 4, (1000, 1000), 5, 5, deviation=2), 0.06),
        (
            verdicts.interval_names_a_winner,
            Setting("balanced_accuracy", sizes=(1000, 15), last_recall=(99.9, 90)),
            0.07,
        ),
        (
            verdicts.cheaper_recommended,
            Setting("top1", sizes=(30, 30), seeds=3, gap=5, recall=95, shared=0.98),
            0.05,
        ),
    ],
    ids=["nine", "folds", "small class", "margin"],
)
def test_false_verdicts_are_rare(event, setting, most):
    assert rate(event, setting, trials=200) <= most


def test_a_model_far_behind_is_called_worse():
    assert rate(verdicts.any_worse, Setting("top1", 3, (300, 300), gap=10), trials=20) >= 0.9


@pytest.mark.parametrize(
    ("size", "margin", "recommended"),
    [(1000, 2, "m1"), (1000, 0.3, "m0"), (1000, 20, "m2"), (30, 2, "m0")],
)
def test_the_cheapest_that_is_shown_within_the_margin_is_recommended(size, margin, recommended):
    models = [wrong_on([0, 1], size), wrong_on([2, 3, 4], size), wrong_on(slice(size // 5), size)]
    found = chosen(models, (size, size), margin=margin)
    assert (found.choice.model, found.recommended.model) == ("m0", recommended)
    assert f"export {recommended} " in found.recommended_command
    assert "m1" in [tie.model for tie in found.ties]
    assert any("not their architectures" in text for text in found.notes)


def test_a_model_that_could_not_be_tested_is_no_tie_and_is_not_offered():
    models = [wrong_on([0], 50), wrong_on(slice(70), 50)]
    found = chosen(models, (50, 50), margin=100, units=np.zeros(100, dtype=int))
    assert (found.ties, [each.model for each in found.untested]) == ([], ["m1"])
    assert found.cheapest == found.recommended == found.choice


@pytest.mark.parametrize("score", ["macro_f1", "balanced_accuracy"])
def test_a_class_of_five_images_does_not_hide_a_wide_gap(score):
    labels = np.repeat([0, 1, 2], [60, 40, 5])
    poor = np.where(np.arange(105) % 4 == 0, labels, (labels + 1) % 3)
    assert [each.model for each in chosen([labels, poor], (60, 40, 5), score).beaten] == ["m1"]


def test_a_model_that_gives_one_answer_loses_though_it_scores_higher():
    found = chosen([np.zeros(100, dtype=int), np.repeat([0, 1], [85, 15])], (95, 5))
    assert (found.choice.model, found.choice.val.mean) == ("m1", 90)
    assert [(each.val.mean, each.flaw) for each in found.unmet] == [(95, "guessing")]
    assert "m0 is passed over: it is no better than guessing." in found.notes


def test_copies_of_a_model_do_not_dilute_the_evidence_against_it():
    best, other = wrong_on([], 100), wrong_on(slice(7), 100)
    (alone,) = chosen([best, other], (100, 100)).beaten
    copies = chosen([best, other, other, other], (100, 100)).beaten
    assert [each.behind.p_holm for each in copies] == [alone.behind.p_holm] * 3


def test_one_diverged_run_does_not_blur_the_other_models():
    rng = np.random.default_rng(0)

    def model(*errors):
        return np.array([wrong_on(rng.random(2000) < error, 1000) for error in errors])

    field = [model(0.1, 0.1, 0.1), *(model(0.16, 0.16, 0.16) for _ in range(3))]
    found = chosen([*field, model(0.1, 0.1, 0.7)], (1000, 1000))
    assert {each.model for each in found.beaten} == {"m1", "m2", "m3"}


def answers(predicted, sizes):
    split, own = Setting("top1", sizes=sizes).split, np.atleast_2d(predicted)
    return SeedPredictions(split, own, np.ones(own.shape), 1 + (own != split.labels))


@pytest.mark.parametrize("found_rare", [0, 1])
def test_a_useless_model_on_lopsided_data_does_not_beat_guessing(found_rare):
    own = answers(np.repeat([0, 1], [1000 - found_rare, found_rare]), (990, 10))
    guess = guessing(own, own, "top1")
    assert (guess.name, guess.val, guess.beaten) == ("0", 99, False)
    assert [(weak.name, weak.recall) for weak in weak_classes(own)] == [("1", 10 * found_rare)]


@pytest.mark.parametrize("sizes", [(1, 1), (3, 3), (8, 8), (1, 50)])
def test_a_sound_class_is_seldom_said_to_be_mostly_missed(sizes):
    assert false_claims.weak_rate(sizes, trials=300) <= false_claims.MOST_WEAK


def test_a_class_that_is_mostly_missed_is_named_once_its_photos_show_it():
    assert false_claims.weak_rate((30, 30), trials=20, recall=0.2) == 1


def test_a_good_model_beats_guessing_and_has_no_weak_class():
    labels = np.repeat([0, 1, 2], [30, 90, 20])
    own = answers(labels, (30, 90, 20))
    guess = guessing(own, own, "macro_f1")
    expected = 100 * metrics.f1_score(labels, np.ones(140, dtype=int), average="macro")
    assert (guess.val, guess.beaten, weak_classes(own)) == (pytest.approx(expected), True, [])
