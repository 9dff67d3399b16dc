import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featherbench.search.budget import Budget
from featherbench.search.planner import entering, finalists_of
from featherbench.search.race import TrialCurve, next_curve, standings
from tests.search.records import tried
from tests.tiny import run


def race(curves, seconds, costs=None):
    lanes, order = [TrialCurve(len(curve)) for curve in curves], []
    while (at := next_curve(lanes, seconds)) is not None:
        cost = costs[at] if costs else 1
        lanes[at].scores.append(curves[at][len(lanes[at].scores)])
        lanes[at].seconds.append(cost)
        seconds -= cost
        order.append(at)
    return lanes, order


def rising(top, epochs=10):
    return [top * (1 - 0.5**epoch) for epoch in range(1, epochs + 1)]


def test_the_hopeless_stop_early_and_close_rivals_go_on():
    lanes, _ = race([rising(top) for top in (20, 25, 80, 15, 79, 22, 18, 24)], 40)
    assert standings(lanes)[:2] == [2, 4]
    epochs = [len(lane.scores) for lane in lanes]
    assert min(epochs[2], epochs[4]) > 2 * max(epochs[:2] + epochs[5:])


def test_a_poor_first_epoch_drops_nobody():
    slow_starter = [2, 60, 80, 88, 90, 91, 92, 92, 92, 92]
    lanes, _ = race([*(rising(70 + top) for top in range(6)), slow_starter], 35)
    assert standings(lanes)[0] == 6


def test_of_two_equal_runs_the_cheaper_gets_the_epoch():
    lanes = [TrialCurve(10, [50, 60], [cost, cost]) for cost in (5, 1)]
    assert next_curve(lanes, 100) == 1


def test_a_forecast_never_beats_a_score():
    assert standings(
        [TrialCurve(20, [10, 88], [1, 1]), TrialCurve(20, [90] * 20, [1] * 20), TrialCurve(20)]
    ) == [
        1,
        0,
    ]


@given(st.integers(0, 1000), st.integers(1, 12), st.integers(1, 6), st.integers(2, 40))
def test_a_race_keeps_its_time_and_a_longer_one_begins_with_it(seed, runs, epochs, seconds):
    curves = np.random.default_rng(seed).uniform(0, 100, (runs, epochs)).tolist()
    short, long = (race(curves, limit)[1] for limit in (seconds, 2 * seconds))
    assert 0 < len(short) <= seconds
    assert long[: len(short)] == short


@pytest.mark.slow
def test_the_regret_on_recorded_curves(real_data, pytestconfig):
    table = real_data / "learning_curves.csv"
    done = run(
        pytestconfig.rootpath, sys.executable, "benchmarks/search_replay.py", table, "--json"
    )
    regret = json.loads(done.stdout)["regret"]
    assert all(regret[share] <= most for share, most in {"10": 3, "20": 0.8, "30": 0.3}.items())


def test_finalists_hold_a_safe_one_and_other_checkpoints_before_other_sizes():
    budget = Budget({"cpu_1t_ms": 3}, ["onnx", "onnx_int8"], (1, 1))
    int8 = {"runtime": "onnx_int8", "timings": {"onnx_int8": {"cpu_1t_ms": 1}}}
    runners = [
        tried("leader", scores=[90], **int8),
        tried("smaller", scores=[89], **int8).model_copy(update={"listed_as": "leader"}),
        tried("near_the_limit", 2.6, scores=[88]),
        tried("safe", 2, scores=[70]),
        tried("tight", 2.9, scores=[95]),
    ]
    ranked = [each.name for each in finalists_of(runners, budget, 1, 100)]
    assert ranked == ["leader", "safe", "near_the_limit", "smaller"]


def test_on_few_validation_images_a_probe_outweighs_a_lucky_short_run():
    runners = [tried("lucky", probe=60, scores=[78]), tried("sound", probe=66, scores=[74])]
    budget = Budget({}, ["onnx"], (1, 1))
    assert [finalists_of(runners, budget, 1, n)[0].name for n in (60, 1000)] == ["sound", "lucky"]


def test_a_poor_probe_enters_only_as_the_best_on_imagenet():
    probes = {"a": 90, "b": 89, "c": 88, "d": 87, "e": 86, "f": 70, "famous": 60}
    probed = [
        tried(n, probe=p, imagenet_top1=80 if n == "famous" else 70) for n, p in probes.items()
    ]
    entered = entering(probed, Budget({}, ["onnx"], (1, 1)))
    assert [each.name for each in entered] == ["a", "b", "famous", "c", "d", "e"]
