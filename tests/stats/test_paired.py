import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar

from benchmarks.interval_coverage import TRUE_GAP, Setting, grouped, winner_rate
from featherbench import FeatherbenchError, compare
from featherbench.analysis.candidates import SeedPredictions, Split
from featherbench.analysis.comparisons import difference
from featherbench.stats.variance import t_interval


def runs(*accuracies, examples=400, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random((len(accuracies), examples)) < np.array(accuracies)[:, None]


def from_counts(only_a, only_b, both):
    counts = [only_a, only_b, both]
    return np.repeat([True, False, True], counts), np.repeat([False, True, True], counts)


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_p_is_the_exact_mcnemar_test_of_statsmodels(only_a, only_b):
    result = compare(*from_counts(only_a, only_b, 5), replicates=1)
    assert (result.only_a, result.only_b) == (only_a, only_b)
    assert result.p == pytest.approx(mcnemar([[5, only_a], [only_b, 0]], exact=True).pvalue)


def test_interval_matches_plain_resampling():
    a, b = runs(0.8, 0.75, examples=1000)
    plain = stats.bootstrap([100.0 * a - 100.0 * b], np.mean, method="percentile", random_state=0)
    result = compare(a, b)
    assert result.diff == pytest.approx(100 * (a.mean() - b.mean()))
    assert (result.ci_low, result.ci_high) == pytest.approx(plain.confidence_interval, abs=0.15)


@pytest.mark.parametrize("accuracies", [(0.8,), (0.7, 0.8, 0.9), (1, 1)])
def test_identical_models_do_not_differ(accuracies):
    result = compare(runs(*accuracies), runs(*accuracies))
    assert (result.diff, result.p) == (0, 1)
    assert result.ci_low == -result.ci_high


@pytest.mark.parametrize("seeds", [1, 3])
def test_swapping_the_models_mirrors_the_result(seeds):
    a, b = runs(*[0.8] * seeds), runs(0.7, seed=1)
    ab, ba = compare(a, b), compare(b, a)
    assert (ab.diff, ab.ci_low, ab.ci_high, ab.p) == (-ba.diff, -ba.ci_high, -ba.ci_low, ba.p)


def test_one_seed_gives_the_same_result_in_every_form():
    a, b = runs(0.8, 0.7)
    expected = compare(a, b)
    assert "training noise is not covered" in expected.notes[0]
    assert compare(a[None], b[None]) == expected
    assert compare(a.astype(np.uint8), b.astype(float).tolist()) == expected
    assert compare(pd.Series(a, dtype="boolean"), pd.Series(b, dtype=object)) == expected
    assert compare(a[::-1], b[::-1]) == expected
    for no_groups in (np.arange(400), [""] * 400, [None] * 400, np.full(400, np.nan)):
        assert compare(a, b, groups=no_groups) == expected


@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [((0.7, 0.8, 0.9), (0.7, 0.75)), ((0.8,) * 5, (0.8,) * 2), ((0.75, 0.8), (0.8,))],
)
def test_seeds_follow_the_analysis_of_variance(of_a, of_b):
    a, b = runs(*of_a).astype(float), runs(*of_b, seed=1).astype(float)
    n = a.shape[1]
    variance = stats.sem(a.mean(axis=0) - b.mean(axis=0)) ** 2
    denominator = variance**2 / (n - 1)
    for x in (a, b):
        if (seeds := len(x)) > 1:
            interaction = x - x.mean(axis=0) - x.mean(axis=1, keepdims=True) + x.mean()
            mean_square = (interaction**2).sum() / (seeds - 1) / (n - 1)
            between = stats.sem(x.mean(axis=1)) ** 2
            variance += max(0, between - mean_square / (seeds * n))
            denominator += between**2 / (seeds - 1)
    t = stats.t(variance**2 / denominator, scale=100 * variance**0.5)
    diff = 100 * (a.mean() - b.mean())

    result = compare(a, b)
    assert (result.method, result.only_a) == ("seeds", None)
    assert (result.ci_low, result.ci_high) == pytest.approx(diff + np.array(t.interval(0.95)))
    assert result.p == pytest.approx(2 * t.sf(abs(diff)))


def test_the_model_with_a_single_seed_is_named():
    several, one = runs(0.8, 0.8), runs(0.8, seed=1)
    assert compare(several, one).notes == (
        "B has a single seed, so its training noise is not covered.",
    )
    assert compare(one, several).notes[0].startswith("A has a single seed")
    assert compare(several, several).notes == ()


def test_equal_groups_match_cluster_robust_regression():
    a, b = runs(0.8, 0.7)
    groups = np.arange(400) % 20
    fit = sm.OLS(100.0 * a - 100.0 * b, np.ones(400)).fit(
        cov_type="cluster", cov_kwds={"groups": groups}, use_t=True
    )
    result = compare(a, b, groups=[f"patient {group}" for group in groups])
    assert result.method == "groups"
    assert (result.ci_low, result.ci_high) == pytest.approx(fit.conf_int()[0])
    assert result.p == pytest.approx(fit.pvalues[0])


def test_copies_of_an_example_in_its_group_add_no_evidence():
    a, b = runs(0.8, 0.9, 0.7), runs(0.7, 0.75, seed=1)
    once = compare(a, b)
    copied = compare(np.tile(a, 5), np.tile(b, 5), groups=np.tile(np.arange(400), 5))
    assert copied.method == "seeds_and_groups"
    assert (copied.ci_low, copied.p) == pytest.approx((once.ci_low, once.p))


@pytest.mark.parametrize("seeds", [1, 3])
def test_one_small_group_changes_neither_the_method_nor_much_else(seeds):
    a, b = runs(*[0.8] * seeds), runs(*[0.75] * seeds, seed=1)
    alone, paired = compare(a, b), compare(a, b, groups=["twins"] * 2 + [""] * 398)
    assert paired.method == alone.method
    assert (paired.ci_low, paired.ci_high) == pytest.approx((alone.ci_low, alone.ci_high), abs=0.3)


@pytest.mark.parametrize("seed", range(8))
def test_small_groups_turn_as_a_whole_in_the_exact_test(seed):
    a, b = runs(0.9, 0.4, examples=16, seed=seed)
    groups = np.array([0, 0, 0, 1, 1, *range(2, 13)])
    gaps = np.bincount(groups, 1.0 * a - b)
    totals = np.array(list(product((-1, 1), repeat=13))) @ gaps
    result = compare(a, b, groups=groups)
    assert result.method == "bootstrap"
    assert result.p == pytest.approx(np.mean(abs(totals) >= abs(gaps.sum())))


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize("groups", [None, np.arange(60) // 3])
def test_agreeing_on_sixty_examples_does_not_show_models_to_be_equal(seeds, groups):
    same = np.tile(runs(0.8, examples=60), (seeds, 1))
    result = compare(same, same, groups=groups)
    # A model that is worse on 4.9% of all examples still agrees on these 60 one time in twenty.
    assert result.ci_high == -result.ci_low >= 100 * (1 - 0.05 ** (1 / 60))


@given(st.integers(0, 30), st.integers(0, 30), st.integers(2, 200))
def test_an_interval_holds_zero_unless_p_shows_a_difference(only_a, only_b, both):
    result = compare(*from_counts(only_a, only_b, both), replicates=2000)
    assert result.ci_low < result.ci_high
    assert result.p < 0.05 or result.ci_low <= 0 <= result.ci_high


def test_the_command_gives_the_interval_of_a_study(cli, tmp_path):
    a, b = from_counts(4, 0, 56)
    for name, right in (("a", a), ("b", b)):
        table = {"id": range(60), "label": "x", "prediction": np.where(right, "x", "y")}
        pd.DataFrame(table).to_csv(tmp_path / name, index=False)
    found = json.loads(cli("compare", tmp_path / "a", tmp_path / "b", "--json").stdout)
    split = Split("test", ["x", "y"], list(map(str, range(60))), np.zeros(60, int), np.arange(60))
    sides = (SeedPredictions(split, 1 - own[None], own[None], 2 - own[None]) for own in (a, b))
    study = difference(*sides, "top1", 50_000)
    assert (found["ci_low"], found["ci_high"], found["p"]) == (study.ci_low, study.ci_high, 0.125)
    assert found["ci_low"] < 0


def test_a_single_group_has_no_interval():
    result = compare(*runs(0.9, 0.5), groups=["one video"] * 400)
    assert (result.ci_low, result.ci_high, result.p) == (-100, 100, 1)
    assert "no interval" in result.notes[-1]


@pytest.mark.parametrize("examples", [3, 5, 6, 50])
def test_a_constant_difference_gets_the_sign_test(examples):
    result = compare(np.ones((2, examples)), np.zeros((2, examples)))
    assert result.p == pytest.approx(stats.binomtest(0, examples).pvalue)
    assert (result.ci_low > 0) == (result.p < 0.05)


@given(st.integers(0, 10_000), st.integers(2, 3), st.integers(1, 3), st.integers(3, 8))
def test_tiny_samples_give_an_interval_that_agrees_with_p(seed, seeds_a, seeds_b, examples):
    a = runs(*[0.8] * seeds_a, examples=examples, seed=seed)
    result = compare(a, runs(*[0.3] * seeds_b, examples=examples, seed=seed + 1))
    assert -100 <= result.ci_low <= result.diff <= result.ci_high <= 100
    assert 0 < result.p <= 1
    assert (result.p < 0.05) == (result.ci_low > 0 or result.ci_high < 0)


@pytest.mark.parametrize(
    "setting",
    [
        Setting((2, 2), 2, 1000),
        Setting((3, 3), 2, 1000),
        Setting((5, 5), 0, 1000),
        Setting((2, 5), 0.5, 1000),
        grouped(1, 0, [20] * 50),
        grouped(1, 0, [300, 100] + [10] * 40),
    ],
    ids=str,
)
def test_equal_models_rarely_have_a_winner(setting):
    assert winner_rate(setting, trials=1000) <= 0.065


def test_a_true_gap_is_found():
    assert winner_rate(TRUE_GAP, trials=200) >= 0.9


@pytest.mark.parametrize(
    ("a", "options", "cause"),
    [
        ([1, 0], {}, "2 examples and b has 3"),
        ([], {}, "shape"),
        (True, {}, "shape"),
        ([[[1, 0, 1]]], {}, "shape"),
        ([[1], [0], [1]], {}, "Transpose"),
        (np.ones((100, 3)), {}, "Transpose"),
        ([[1, 0, 1], [1]], {}, "cannot be read as an array"),
        ([0, 1, 2], {}, '"2"'),
        ([0.9, 0.2, 1], {}, '"0.2"'),
        ([1, 0, np.nan], {}, '"nan"'),
        ([True, None, False], {}, "missing"),
        (["True", "False", "True"], {}, "text"),
        (np.ma.array([1, 0, 1], mask=[0, 1, 0]), {}, "masked"),
        (pd.Series([True, False, True], index=[2, 1, 0]), {}, "pandas indexes"),
        ([1, 0, 1], {"groups": ["x"]}, "one group for each of 3"),
        ([1, 0, 1], {"replicates": 0}, "replicates"),
        ([1, 0, 1], {"replicates": 10**12}, "replicates"),
        ([1, 0, 1], {"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_refused_with_its_cause(a, options, cause):
    with pytest.raises(FeatherbenchError, match=cause):
        compare(a, pd.Series([True, True, False]), **options)


def test_two_seeds_never_give_less_than_one_degree_of_freedom():
    # The seeds' differences cancel on most examples, so the residual exceeds the examples' term.
    first = np.repeat([1.0, -1.0, 0.0], [15, 10, 975])
    a = np.stack([first, -first])
    a[0, -5:] = 1
    between = a.mean(axis=1).var(ddof=1) / 2
    low, high, _ = t_interval(a, np.zeros((1, 1000)), a.mean(), np.arange(1000))
    assert 0 < (high - low) / 2 <= stats.t.ppf(0.975, 1) * between**0.5
