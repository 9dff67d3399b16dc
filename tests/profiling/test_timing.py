import gc
import statistics

import pytest

from featherbench.core.config import ProfileConfig
from featherbench.profiling import timing
from featherbench.profiling.records import Measurement

ROW = Measurement(model="a", classes=2, machine="m", resource="cpu_1t_ms", value=None)


def test_rounds_are_interleaved_after_an_untimed_warm_up(monkeypatch):
    order, clock_ns = [], [0]
    monkeypatch.setattr(timing, "perf_counter_ns", lambda: clock_ns[0])

    def taking(name, cost_ms):
        def call():
            clock_ns[0] += (cost_ms if name in order else 999) * 10**6
            order.append(name)

        return call

    config = ProfileConfig(warmup=1, rounds=2, passes=3)
    times = timing.time_interleaved({"a": taking("a", 2), "b": taking("b", 5)}, config)
    assert "".join(order) == "ab" + "aaabbb" * 2
    assert times == {"a": [[2.0] * 3] * 2, "b": [[5.0] * 3] * 2}


def test_the_collector_is_off_only_while_timing():
    seen = []
    config = ProfileConfig(warmup=1, rounds=1, passes=1)
    timing.time_interleaved({"a": lambda: seen.append(gc.isenabled())}, config)
    assert [*seen, gc.isenabled()] == [True, False, True]


def test_the_median_and_p95_are_over_all_passes():
    rounds = [[10, 10.1, 10.2], [10.3, 10.4, 12], [10.5, 10.6, 10.7, 10.8]]
    passes = [time for times in rounds for time in times]
    row = timing.with_timing(ROW, rounds)
    assert row.value == pytest.approx(statistics.median(passes))
    assert row.p95 == pytest.approx(statistics.quantiles(passes, n=20, method="inclusive")[-1])
    assert row.rounds == [10.1, 10.4, 10.65]
    assert row.spread == pytest.approx(0.55 / 10.45, abs=1e-4)
    assert not row.noisy


@pytest.mark.parametrize(
    "rounds", [[[10] * 9, [10] * 9, [11.5] * 9], [[10] * 8 + [30] * 2] * 3], ids=["drift", "stalls"]
)
def test_a_noisy_timing_is_flagged(rounds):
    assert timing.with_timing(ROW, rounds).noisy


def test_one_round_has_no_spread():
    assert timing.with_timing(ROW, [[1.0, 1.1]]).spread is None
