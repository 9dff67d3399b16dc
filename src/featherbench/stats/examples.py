"""One run against another on independent examples. All of it follows from three counts."""

import numpy as np
from scipy.special import betainc

ALPHA = 0.05


def mcnemar_p(only_a: int, only_b: int) -> float:
    """The exact two-sided McNemar test, from the examples that just one model gets right."""
    fewer, more = sorted((only_a, only_b))
    if more - fewer <= 1:
        return 1.0
    # The lower tail of a fair binomial, without the second that importing scipy.stats takes.
    return 2 * float(betainc(more, fewer + 1, 0.5))


def bootstrap_interval(
    only_a: int, only_b: int, n: int, replicates: int, seed: int
) -> tuple[float, float]:
    """The 95% percentile interval of the paired bootstrap for A minus B, as a share of ``n``.

    An example's difference is 1, -1 or 0, so a resample of the examples is one multinomial draw.
    """
    if only_a < only_b:  # the same draws either way round, so that B minus A is the mirror image
        low, high = bootstrap_interval(only_b, only_a, n, replicates, seed)
        return 0.0 - high, 0.0 - low
    shares = np.array([only_a, only_b, n - only_a - only_b]) / n
    counts = np.random.default_rng(seed).multinomial(n, shares, size=replicates)
    low, high = np.quantile(counts[:, 0] - counts[:, 1], [ALPHA / 2, 1 - ALPHA / 2])
    return float(low / n), float(high / n)
