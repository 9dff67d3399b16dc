"""The multinomial bootstrap against plain resampling of examples, with 50,000 replicates."""

import statistics
import timeit
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from featherbench import compare
from featherbench.stats.paired import REPLICATES

SPEEDUP_TARGET = 50
TIMING_NOISE = 1.10  # two timings of the same work differ by up to this much
ROUNDS = 41


def models(examples: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Two models of about 80% accuracy that disagree on a tenth of the examples."""
    rng = np.random.default_rng(examples)
    a = rng.random(examples) < 0.8
    return a, a ^ (rng.random(examples) < 0.1)


def plain_interval(a: NDArray[np.bool_], b: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Resample the examples, vectorised in batches that stay in the cache."""
    rng, differences, batch = np.random.default_rng(0), a.astype(np.int8) - b, 10
    sums = [
        differences[rng.integers(len(a), size=(batch, len(a)))].sum(axis=1)
        for _ in range(REPLICATES // batch)
    ]
    return 100 * np.quantile(np.concatenate(sums), [0.025, 0.975]) / len(a)


def median_seconds(*calls: Callable[[], object]) -> list[float]:
    """Interleaved, so that drift in the machine's speed hits every call alike."""
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(ROUNDS)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def main() -> None:
    small, large = models(10_000), models(100_000)
    start = timeit.default_timer()
    low, high = plain_interval(*small)
    plain_s = timeit.default_timer() - start
    # With one replicate, all that is left is checking and counting the examples.
    small_s, small_counting_s, large_s, large_counting_s = median_seconds(
        lambda: compare(*small),
        lambda: compare(*small, replicates=1),
        lambda: compare(*large),
        lambda: compare(*large, replicates=1),
    )
    ours = compare(*small)
    print(f"plain, 10,000 examples: {plain_s:.2f} s, interval {low:.2f} to {high:.2f}")
    print(
        f"ours, 10,000 examples: {1000 * small_s:.1f} ms, "
        f"interval {ours.ci_low:.2f} to {ours.ci_high:.2f}"
    )
    print(
        f"ours, 100,000 examples: {1000 * large_s:.1f} ms, "
        f"of which counting {1000 * large_counting_s:.1f} ms"
    )
    speedup = plain_s / small_s
    growth = (large_s - large_counting_s) / (small_s - small_counting_s)
    checks = {
        f"{speedup:.0f}x faster than plain (target: {SPEEDUP_TARGET}x)": speedup >= SPEEDUP_TARGET,
        f"{growth:.2f}x the time at 100,000 examples, apart from counting "
        f"(target: no slower, within {TIMING_NOISE - 1:.0%} timing noise)": growth <= TIMING_NOISE,
    }
    for line, met in checks.items():
        print(f"{line}: {'met' if met else 'NOT MET'}")
    raise SystemExit(not all(checks.values()))


if __name__ == "__main__":
    main()
