"""Intervals for scores other than accuracy, and the resamples behind frontier support."""

import numpy as np
import pytest
from sklearn import metrics

from featherbench.analysis.candidates import SeedPredictions, Split, joined
from featherbench.analysis.comparisons import adjusted, difference
from featherbench.analysis.frontiers import resample_cost, resample_scores, weighted_scores
from featherbench.analysis.results import Cost, Point
from featherbench.analysis.thresholds import over_thresholds
from featherbench.core.requirements import RequireConfig
from featherbench.runs.predictions import Predictions
from featherbench.stats.variance import pseudo_values

SKLEARN = {
    "top1": metrics.accuracy_score,
    "macro_f1": lambda labels, predicted: metrics.f1_score(labels, predicted, average="macro"),
    "balanced_accuracy": metrics.balanced_accuracy_score,
}
BY_CLASS = ["macro_f1", "balanced_accuracy"]


def answers(labels, predicted, units=None):
    predicted = np.atleast_2d(predicted)
    classes = [f"c{index}" for index in range(max(labels.max(), predicted.max()) + 1)]
    units = np.arange(len(labels)) if units is None else units
    split = Split("test", classes, list(map(str, range(len(labels)))), labels, units)
    return SeedPredictions(split, predicted, np.ones(predicted.shape), 1 + (predicted != labels))


def guess(labels, accuracy, rng, seeds=1):
    count, shape = labels.max() + 1, (seeds, len(labels))
    wrong = (labels + rng.integers(1, count, shape)) % count
    return np.where(rng.random(shape) < accuracy, labels, wrong)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("group", [1, 3])
@pytest.mark.parametrize("score", BY_CLASS)
def test_pseudo_values_match_leaving_each_unit_out(score, group):
    labels, units = np.repeat([0, 1, 2, 3], [20, 8, 4, 1]), np.arange(33) // group
    (predicted,) = guess(labels, 0.6, np.random.default_rng(0))
    without = np.array([SKLEARN[score](labels[units != u], predicted[units != u]) for u in units])
    expected = SKLEARN[score](labels, predicted) + (33 / group - 1) * (without.mean() - without)
    assert pseudo_values(labels, predicted, score, units) == pytest.approx(expected)


@pytest.mark.parametrize("score", BY_CLASS)
def test_a_real_gap_is_found_in_the_chosen_score(score):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [900, 100])
    (careful,), lazy = guess(labels, 0.9, rng), np.zeros_like(labels)
    found = difference(answers(labels, careful), answers(labels, lazy), score, 100)
    expected = 100 * (SKLEARN[score](labels, careful) - SKLEARN[score](labels, lazy))
    assert found.diff == pytest.approx(expected)
    assert 0 < found.ci_low < expected < found.ci_high


@pytest.mark.parametrize("images", [1, 2, 9])
@pytest.mark.parametrize("score", BY_CLASS)
def test_a_tiny_class_in_which_both_agree_still_leaves_doubt(score, images):
    labels = np.repeat([0, 1], [400, images])
    worse = np.where(np.arange(len(labels)) < 4, 1, labels)
    found = difference(answers(labels, labels), answers(labels, worse), score, 100)
    one_more = np.append(worse[:-1], 0)
    one_image = 100 * (SKLEARN[score](labels, worse) - SKLEARN[score](labels, one_more))
    assert found.ci_low < found.diff - one_image < found.diff + one_image < found.ci_high


@pytest.mark.parametrize("seeds", [1, 3])
def test_agreeing_on_a_few_images_does_not_show_that_two_models_are_close(seeds):
    labels = np.arange(60) % 2
    same = answers(labels, [labels] * seeds)
    found = difference(same, same, "top1", 100)
    # A model that is wrong on this share gets all 60 right one time in twenty.
    assert -found.ci_low == found.ci_high > 100 * (1 - 0.05 ** (1 / 60))


@pytest.mark.parametrize("score", SKLEARN)
def test_a_single_group_gets_a_statement_and_no_test(score):
    labels, units = np.arange(100) % 2, np.zeros(100, dtype=int)
    found = difference(
        answers(labels, labels, units), answers(labels, 1 - labels, units), score, 100
    )
    (found,) = adjusted([found])
    assert (found.diff, found.ci_low, found.p, found.p_holm, found.better) == (100, *[None] * 4)
    assert found.verdict == "untested"
    assert "one group" in found.notes[-1]


@pytest.mark.parametrize("score", SKLEARN)
def test_copies_within_a_group_add_no_certainty(score):
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    a, b = guess(labels, 0.8, rng), guess(labels, 0.7, rng)
    copies = np.repeat(np.arange(200), 9)
    plain = answers(labels, a), answers(labels, b)
    copied = [answers(labels[copies], side[:, copies], copies) for side in (a, b)]
    gaps = [difference(*sides, score, 5000) for sides in (plain, copied)]
    assert gaps[1].ci_high == pytest.approx(gaps[0].ci_high, abs=0.6)
    point = Point(model="a")
    spreads = [resample_scores({point: s[0]}, score)[point].std() for s in (plain, copied)]
    assert spreads[1] == pytest.approx(spreads[0], rel=0.1)


@pytest.mark.parametrize("score", SKLEARN)
def test_weighted_scores_equal_scikit_learn_on_the_resampled_rows(score):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [40, 15, 10])
    predicted, counts = guess(labels, 0.7, rng, seeds=2), rng.poisson(1, (65, 3))
    found = weighted_scores(answers(labels, predicted), counts.astype(np.float32), score)
    for seed, draw in np.ndindex(found.shape):
        rows = np.repeat(np.arange(65), counts[:, draw])
        expected = SKLEARN[score](labels[rows], predicted[seed, rows])
        assert found[seed, draw] == pytest.approx(100 * expected)


def test_resamples_are_paired_on_examples_and_cover_seeds():
    labels, order = np.zeros(400, dtype=int), np.arange(400)
    steady = answers(labels, (order >= 320).astype(int))
    unsteady = answers(labels, np.stack([labels, labels + 1]))
    points = [Point(model=name) for name in "abc"]
    found = resample_scores(dict(zip(points, [steady, steady, unsteady], strict=True)), "top1")
    a, b, c = found.values()
    assert (a == b).all()
    assert a.std() == pytest.approx(100 * np.sqrt(0.8 * 0.2 / 400), rel=0.1)
    assert set(c) == {0, 50, 100}


def test_only_timed_costs_vary_and_they_centre_on_the_value():
    timed = Cost(model="a", resource="cpu_1t_ms", value=10.5, rounds=[9, 10, 12])
    assert set(resample_cost(timed)) == {9.5, 10.5, 12.5}
    assert set(resample_cost(Cost(model="a", resource="params", value=7))) == {7}


def test_a_mean_over_thresholds_has_an_interval_that_covers_their_noise():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    ids, classes = list(map(str, range(400))), ["a", "b"]
    split = Split("val", classes, ids, labels, np.arange(400))

    def model():
        logits = np.eye(2)[labels] + 0.7 * rng.normal(size=(400, 2))
        own = Predictions.from_logits(classes, ids, labels, logits)
        require = RequireConfig(recall={"a": 95})
        return over_thresholds(joined([own], split), [own], require, "top1")

    gaps = [difference(model(), model(), "top1", 1) for _ in range(150)]
    spread = np.std([gap.diff for gap in gaps])
    assert np.mean([gap.ci_high - gap.diff for gap in gaps]) == pytest.approx(
        1.96 * spread, rel=0.2
    )
    assert np.mean([gap.p < 0.05 for gap in gaps]) <= 0.08
