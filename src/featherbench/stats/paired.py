"""The paired comparison of two models' accuracy, by the method that is valid for the data."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from featherbench.stats.components import effective_units, t_interval
from featherbench.stats.examples import Counts, bootstrap_interval, mcnemar_p
from featherbench.stats.inputs import check_whole, paired_runs, unit_numbers

Method = Literal["bootstrap", "seeds", "groups", "seeds_and_groups"]

REPLICATES = 50_000
_MOST_REPLICATES = 10_000_000
_FEW = 10  # groups, or examples on which two models disagree
# Up to this mean size of an example's group, the methods for lone examples hold for whole groups.
_SLIGHT_GROUPING = 1.5


@dataclass(frozen=True)
class Comparison:
    """A's accuracy minus B's on ``n`` examples, in percentage points, with its 95% interval.

    ``p`` is two-sided, and not adjusted for other comparisons. ``only_a`` and ``only_b`` count
    the examples that just that model gets right; they are ``None`` with several seeds.
    ``notes`` say, in sentences, what the interval does not cover.
    """

    n: int
    diff: float
    ci_low: float
    ci_high: float
    p: float
    only_a: int | None
    only_b: int | None
    method: Method
    notes: tuple[str, ...]


def compare(
    a: ArrayLike,
    b: ArrayLike,
    *,
    replicates: int = REPLICATES,
    seed: int = 0,
    groups: ArrayLike | None = None,
) -> Comparison:
    """Compare two models on the same examples, given in the same order.

    ``a`` and ``b`` are booleans, True for a right answer, as ``[examples]`` or
    ``[seeds, examples]``. Their numbers of seeds may differ. ``groups`` names each example's
    group (a patient, a video) where examples are not independent; "" is no group.

    One seed each and no groups give the paired bootstrap, with ``replicates`` drawn from ``seed``,
    and the exact McNemar test. So do a few small groups, each taken whole. Anything else gives a
    t-interval that covers examples or groups, and the training noise of each model that has
    several seeds.

    Raises ``FeatherbenchError``, a ``ValueError``, for arrays that are not of this form.
    """
    runs_a, runs_b = paired_runs(a, b)
    check_whole("replicates", replicates, 1, _MOST_REPLICATES)
    check_whole("seed", seed, 0, 2**64 - 1)
    (seeds_a, n), seeds_b = runs_a.shape, len(runs_b)
    # Whole numbers until the last step, so that equal accuracies differ by exactly zero.
    gap = int(np.count_nonzero(runs_a)) * seeds_b - int(np.count_nonzero(runs_b)) * seeds_a
    answers = n * seeds_a * seeds_b
    notes = seed_notes(seeds_a, seeds_b)

    only_a = only_b = None
    if seeds_a == seeds_b == 1:
        only_a = int(np.count_nonzero(runs_a & ~runs_b))
        only_b = only_a - gap
    units = unit_numbers(groups, n)
    sizes = np.bincount(units)
    grouped = is_grouped(sizes)

    method: Method
    if only_a is not None and only_b is not None and not grouped:
        method = "bootstrap"
        gaps = np.bincount(units, runs_a[0].astype(int) - runs_b[0]).astype(int)
        low, high = bootstrap_interval(gaps, sizes, replicates, seed)
        p = mcnemar_p(gaps)
        if only_a + only_b < _FEW:
            notes.append(
                f"The models differ on {only_a + only_b} of {n} examples, too few for the "
                "interval to be reliable. The p-value is exact."
            )
    else:
        method = "groups" if only_a is not None else "seeds_and_groups" if grouped else "seeds"
        low, high, p = t_interval(runs_a, runs_b, gap / answers, units)
        notes += unit_notes(sizes)
    return Comparison(
        n, 100 * gap / answers, 100 * low, 100 * high, p, only_a, only_b, method, tuple(notes)
    )


def is_grouped(sizes: Counts) -> bool:
    return bool(sizes @ sizes > _SLIGHT_GROUPING * sizes.sum())


def seed_notes(seeds_a: int, seeds_b: int) -> list[str]:
    if seeds_a == seeds_b == 1:
        return [
            "Each model has one seed, so training noise is not covered. This compares the models "
            "as trained, and not their architectures: another seed could reorder them."
        ]
    return [
        f"{name} has a single seed, so its training noise is not covered."
        for name, seeds in (("A", seeds_a), ("B", seeds_b))
        if seeds == 1
    ]


def unit_notes(sizes: Counts) -> list[str]:
    if len(sizes) == 1:
        return ["All examples are in one group, so there is no interval: any difference could be."]
    if (effective := effective_units(sizes)) < _FEW:
        return [
            f"The examples count as about {effective:.0f} independent ones, "
            "so the interval is rough."
        ]
    return []
