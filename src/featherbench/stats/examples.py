"""One run against another, on examples that are independent or in a few small groups."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, gammaln

ALPHA = 0.05

Counts = NDArray[np.integer]


def mcnemar_p(gaps: Counts) -> float:
    """The exact two-sided McNemar test. A gap is a unit's right answers from A, less those from B.

    Between equal models a gap is as likely to have the other sign, and a group's turns as a whole.
    """
    chances = np.ones(1)  # of each total of the groups' gaps that fall to A
    for gap, count in zip(*np.unique(abs(gaps[abs(gaps) > 1]), return_counts=True), strict=True):
        ways = gammaln(np.arange(count + 1) + 1)
        spaced = np.zeros(gap * count + 1)
        spaced[::gap] = np.exp(ways[-1] - ways - ways[::-1] - count * np.log(2))
        chances = np.convolve(chances, spaced)
    ones = np.count_nonzero(abs(gaps) == 1)
    fewer, more = sorted((gaps[gaps > 0].sum(), -gaps[gaps < 0].sum()))
    if more == fewer or (len(chances) == 1 and more - fewer == 1):
        return 1.0
    left = fewer - np.arange(min(fewer + 1, len(chances)))
    # The lower tail of a fair binomial, without the second that importing scipy.stats takes.
    tails = np.where(left < ones, betainc(np.maximum(ones - left, 1), left + 1, 0.5), 1)
    return min(1.0, 2 * float(chances[: len(left)] @ tails))


def bootstrap_interval(
    gaps: Counts, sizes: Counts, replicates: int, seed: int
) -> tuple[float, float]:
    """The 95% percentile interval of the paired bootstrap for A minus B, as a share.

    Units come in few kinds, and lone examples in three, so a resample is one multinomial draw.
    """
    if gaps.sum() < 0:  # the same draws either way round, so that B minus A is the mirror image
        low, high = bootstrap_interval(-gaps, sizes, replicates, seed)
        return 0.0 - high, 0.0 - low
    lone = gaps[sizes == 1]
    groups, counts = np.unique([gaps[sizes > 1], sizes[sizes > 1]], axis=1, return_counts=True)
    kinds = np.hstack([[[1, -1, 0], [1, 1, 1]], groups])
    shares = np.append([np.count_nonzero(lone == gap) for gap in (1, -1, 0)], counts) / len(gaps)
    drawn = np.random.default_rng(seed).multinomial(len(gaps), shares, size=replicates)
    low, high = np.quantile((drawn @ kinds[0]) / (drawn @ kinds[1]), [ALPHA / 2, 1 - ALPHA / 2])
    return float(low), float(high)
