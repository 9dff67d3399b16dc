"""One point against another in the study's score, and the correction for a family of those."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from featherbench.analysis.answers import DECIMALS, Answers
from featherbench.analysis.results import Difference
from featherbench.core.errors import some
from featherbench.core.study import Score
from featherbench.stats.components import t_interval
from featherbench.stats.jackknife import FEWEST_IN_A_CLASS, pseudo_values
from featherbench.stats.multiple import holm
from featherbench.stats.paired import compare

D = TypeVar("D", bound=Difference)


def difference(
    a: Answers, b: Answers, score: Score, replicates: int, *, same_runs: bool = False
) -> Difference:
    """A minus B on the same split. ``p_holm`` is left for ``adjusted`` to fill.

    ``same_runs`` says that these are the same checkpoints in two runtimes, so seeds pair up too.
    """
    split = a.split
    grouped = split.units.max() + 1 < len(split.units)
    groups = split.units if grouped else None
    paired = compare(a.correct, b.correct, replicates=replicates, groups=groups)
    accuracy = Difference(score="top1", p_holm=None, **vars(paired))
    if score == "top1" and not (same_runs and len(a.predicted) > 1):
        return accuracy

    diff = round(a.scores.of(score).mean - b.scores.of(score).mean, DECIMALS)
    found: dict[str, object] = {
        "score": score,
        "diff": diff,
        "ci_low": None,
        "ci_high": None,
        "p": None,
    }
    if score != "top1" and (small := _small_classes(a)):
        kind = "groups" if grouped else "images"
        why = (
            f"There is no interval for {score}: it needs {FEWEST_IN_A_CLASS} {split.name} {kind} "
            f"in every class, and there are fewer in {some(small, 3)}."
        )
        return accuracy.model_copy(update=found | {"method": "none", "notes": [why]})

    values_a, values_b = (
        np.stack([pseudo_values(split.labels, seed, score) for seed in side.predicted])
        for side in (a, b)
    )
    if same_runs:
        values_a, values_b = values_a - values_b, np.zeros_like(values_b[:1])
    low, high, p = t_interval(values_a, values_b, diff / 100, split.units)
    found |= {"ci_low": 100 * low, "ci_high": 100 * high, "p": p}
    found["method"] = "paired_seeds" if score == "top1" else "jackknife"
    # The note on an exact p is about McNemar's test, which is not the one used here.
    notes = [note for note in paired.notes if "exact" not in note]
    return accuracy.model_copy(update=found | {"notes": notes})


def adjusted(family: Sequence[D], size: int = 0) -> list[D]:
    """Fill in Holm's p. A larger ``size`` counts further tests, as if none of them were passed."""
    raw = [np.nan if row.p is None else row.p for row in family]
    p_holm = holm(raw + [1.0] * (size - len(family)))
    return [
        row.model_copy(update={"p_holm": None if row.p is None else float(p)})
        for row, p in zip(family, p_holm, strict=False)
    ]


def caveats(family: Sequence[Difference]) -> list[str]:
    """The notes that hold for every difference in a family."""
    first = family[0].notes if family else []
    return [note for note in first if all(note in row.notes for row in family)]


def _small_classes(answers: Answers) -> list[str]:
    split, count = answers.split, len(answers.split.classes)
    pairs = np.unique(split.units * count + split.labels)
    units = np.bincount(pairs % count, minlength=count)
    return [split.classes[c] for c in np.flatnonzero((units > 0) & (units < FEWEST_IN_A_CLASS))]
