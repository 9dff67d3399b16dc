"""The paired comparison of two models' accuracy, by the method that is valid for the data."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_ndtr, ndtri

from featherbench.core.errors import FeatherbenchError, some
from featherbench.stats.variance import (
    UNSEEN,
    Counts,
    bootstrap_interval,
    effective_units,
    mcnemar_p,
    t_interval,
    widened,
)

_SHAPES = "Pass booleans, True for a right answer, as [examples] or [seeds, examples]."
_MOST_PLAUSIBLE_SEEDS = 20


def paired_runs(a: ArrayLike, b: ArrayLike) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return both models' correctness as ``[seeds, examples]``, over equally many examples."""
    runs_a, runs_b = _runs("a", a), _runs("b", b)
    if runs_a.shape[1] != runs_b.shape[1]:
        raise FeatherbenchError(
            f"a has {runs_a.shape[1]} examples and b has {runs_b.shape[1]}. A paired comparison "
            "needs the same examples in the same order, along the last axis."
        )
    index_a, index_b = _example_index(a), _example_index(b)
    if index_a is not None and index_b is not None and not index_a.equals(index_b):
        raise FeatherbenchError(
            "a and b have different pandas indexes, and examples are paired by position. "
            "Align them first, or pass .to_numpy() if their order is already the same."
        )
    return runs_a, runs_b


def unit_numbers(groups: ArrayLike | None, examples: int) -> NDArray[np.intp]:
    """Number the independent units from 0. An example with "", None or NaN is one of its own."""
    if groups is None:
        return np.arange(examples)
    names = np.asarray(groups, dtype=object)
    if names.shape != (examples,):
        raise FeatherbenchError(
            f"groups has the shape {names.shape}. Give one group for each of {examples} examples."
        )
    numbers: dict[object, int] = {}
    try:
        keys = [object() if name in (None, "") or name != name else name for name in names]
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    except (TypeError, ValueError):
        raise FeatherbenchError(
            'groups must hold names or numbers, with "" for an example that is in no group.'
        ) from None


def check_whole(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int | np.integer) or not least <= int(value) <= most:
        raise FeatherbenchError(
            f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}."
        )


def _example_index(values: Any) -> Any:
    """Return the labels along the last axis of a pandas object, without importing pandas."""
    return values.axes[-1] if hasattr(values, "iloc") else None


def _runs(name: str, values: ArrayLike) -> NDArray[np.bool_]:
    if np.ma.is_masked(values):
        raise FeatherbenchError(f"{name} has masked values. Leave those examples out of a and b.")
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = np.array(array.tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        raise FeatherbenchError(f"{name} cannot be read as an array ({error}). {_SHAPES}") from None
    if array.ndim not in (1, 2) or array.size == 0:
        raise FeatherbenchError(f"{name} has the shape {array.shape}. {_SHAPES}")
    if array.dtype.kind not in "biuf":
        raise FeatherbenchError(f"{name} holds text or missing values. {_SHAPES}")
    if array.dtype != bool and len(others := array[(array != 0) & (array != 1)]):
        raise FeatherbenchError(
            f"{name} holds {some(np.unique(others), 3)}, where only 0 and 1 can be. {_SHAPES} "
            "From classes, that is `predictions == labels`."
        )
    runs = np.atleast_2d(array).astype(bool, copy=False)
    seeds, examples = runs.shape
    if seeds > examples and (examples == 1 or seeds > _MOST_PLAUSIBLE_SEEDS):
        raise FeatherbenchError(
            f"{name} has the shape {runs.shape}, which means more seeds than examples. "
            "Transpose it to [seeds, examples]."
        )
    return runs


_STEP = 0.05
_GRID = np.arange(-30, 9, _STEP)


def holm(p: ArrayLike) -> NDArray[np.float64]:
    """Return Holm-adjusted p-values, in the order given. A NaN stays NaN and counts as no test."""
    raw = np.asarray(p, dtype=np.float64)
    tests = np.count_nonzero(~np.isnan(raw))
    order = np.argsort(raw)[:tests]
    adjusted = np.full_like(raw, np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(raw[order] * np.arange(tests, 0, -1)))
    return adjusted


def against_the_best(p: ArrayLike) -> NDArray[np.float64]:
    """Adjust the two-sided p of the model that scored best against each of the others.

    Any model could have come first, so the widest gap is set against the range of them all. As in
    Holm's method, each model that is shown worse then leaves the field.
    """
    raw = np.asarray(p, dtype=np.float64)
    order = np.argsort(raw)
    steps = [_range_p(raw[index], len(raw) + 1 - rank) for rank, index in enumerate(order)]
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(steps)
    return adjusted


def _range_p(p: float, models: int) -> float:
    """Return the chance that some two of these equal models differ at the p-value ``p``."""
    if models == 2 or not 0 < p < 1:
        return p
    width = -np.sqrt(2) * ndtri(p / 2)
    # The lowest is at x, and not all the others are within the width of it.
    above = log_ndtr(-_GRID)
    beyond = np.minimum(np.exp(log_ndtr(-_GRID - width) - above), 1 - 1e-16)
    density = models * np.exp((models - 1) * above - _GRID**2 / 2) / np.sqrt(2 * np.pi)
    chance = -_STEP * density @ np.expm1((models - 1) * np.log1p(-beyond))
    return float(np.clip(chance, p, 1))


Method = Literal["bootstrap", "seeds", "groups", "seeds_and_groups"]

REPLICATES = 50_000
_MOST_REPLICATES = 10_000_000
_FEW = 10  # groups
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
    several seeds. Either is widened where the models seldom disagree.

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
    else:
        method = "groups" if only_a is not None else "seeds_and_groups" if grouped else "seeds"
        low, high, p = t_interval(runs_a, runs_b, gap / answers, units)
        notes += unit_notes(sizes)
    wide = t_interval(runs_a, runs_b, gap / answers, units, unseen=UNSEEN / len(sizes) ** 2)
    low, high = widened((low, high, p), wide[:2], runs_a, runs_b, units)
    return Comparison(
        n, 100 * gap / answers, 100 * low, 100 * high, p, only_a, only_b, method, tuple(notes)
    )


def kappa(a: NDArray[np.integer], b: NDArray[np.integer]) -> float:
    """Return Cohen's kappa of two models' answers: 1 if all are the same, and 0 by chance."""
    size = max(a.max(), b.max()) + 1
    chance = np.bincount(a, minlength=size) @ np.bincount(b, minlength=size) / len(a) ** 2
    return float((np.mean(a == b) - chance) / (1 - chance)) if chance < 1 else 1.0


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
