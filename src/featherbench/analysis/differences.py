"""One point against another in the study's score, and the correction for a family of those."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from featherbench.analysis.answers import DECIMALS, Answers, Split
from featherbench.analysis.results import Difference
from featherbench.core.study import Score
from featherbench.stats.components import RunNoise, t_interval
from featherbench.stats.examples import ALPHA
from featherbench.stats.jackknife import unseen_variance
from featherbench.stats.multiple import against_the_best, holm
from featherbench.stats.paired import compare, is_grouped, seed_notes, unit_notes

D = TypeVar("D", bound=Difference)

# About ten disagreements give an interval that spans this many units.
_NARROW = 12


def difference(
    a: Answers,
    b: Answers,
    score: Score,
    replicates: int,
    *,
    same_runs: bool = False,
    usual: Sequence[RunNoise] = (),
) -> Difference:
    """A minus B on the same split. ``p_holm`` is left to fill, once the family is known.

    ``same_runs`` says that these are the same checkpoints in two runtimes, so seeds pair up too.
    ``usual`` holds the training noise of each side's field.
    """
    split, seeds, sizes = a.split, len(a.predicted), np.bincount(a.split.units)
    single = seeds == 1 and split.runs is None
    plain = score == "top1" and split.runs is None and (single or not (same_runs or usual))
    found: dict[str, Any] = {"score": score, "p_holm": None, "only_a": None, "only_b": None}
    if plain:
        groups = split.units if sizes.max() > 1 else None
        found |= vars(compare(a.correct, b.correct, replicates=replicates, groups=groups))
    else:
        found |= {
            "n": len(split.ids),
            "diff": round(a.scores.of(score).mean - b.scores.of(score).mean, DECIMALS),
            "method": _method(split, score, same_runs),
            "notes": (seed_notes(1, 1) if single else []) + unit_notes(sizes),
        }
    if single:
        found["only_a"] = int(np.count_nonzero(a.correct & ~b.correct))
        found["only_b"] = int(np.count_nonzero(b.correct & ~a.correct))
    if len(sizes) == 1:
        found.update(ci_low=None, ci_high=None, p=None, method="none")
        return Difference(**found)

    values = a.values(score), b.values(score)
    if same_runs:
        values, usual = (values[0] - values[1], np.zeros_like(values[1][:1])), ()
    identical = same_runs and np.array_equal(a.predicted, b.predicted)
    both = np.vstack([a.predicted, b.predicted])
    unseen = 0 if identical else unseen_variance(split.labels, both, score, split.units)

    def interval(unseen: float) -> dict[str, float]:
        low, high, p = t_interval(
            *values, found["diff"] / 100, split.units, runs=split.runs, usual=usual, unseen=unseen
        )
        return {"ci_low": 100 * low, "ci_high": 100 * high, "p": p}

    if not plain:
        found |= interval(0 if score == "top1" else unseen)
    if score == "top1" and found["ci_high"] - found["ci_low"] < 100 * _NARROW / len(sizes):
        # Few disagreements leave the test of equality valid, but cannot show a gap to be small.
        wide, shown = interval(unseen), np.sign(found["diff"]) * (found["p"] < ALPHA)
        found["ci_low"] = min(found["ci_low"], np.inf if shown > 0 else wide["ci_low"])
        found["ci_high"] = max(found["ci_high"], -np.inf if shown < 0 else wide["ci_high"])
        found["notes"] = [note for note in found["notes"] if "exact" not in note]
    return Difference(**found)


def _method(split: Split, score: Score, same_runs: bool) -> str:
    if split.runs is not None:
        return "folds"
    if score != "top1":
        return "jackknife"
    if same_runs:
        return "paired_seeds"
    return "seeds_and_groups" if is_grouped(np.bincount(split.units)) else "seeds"


def adjusted(family: Sequence[D]) -> list[D]:
    """Fill in Holm's p, for comparisons that were fixed before their results were seen."""
    p_holm = holm([np.nan if row.p is None else row.p for row in family])
    return [
        row.model_copy(update={"p_holm": None if row.p is None else float(p)})
        for row, p in zip(family, p_holm, strict=True)
    ]


def adjusted_for_the_best(
    gaps: Sequence[Difference], best: Answers, others: Sequence[Answers]
) -> list[Difference]:
    """Fill in the p of a best that was picked on these very answers, against each other.

    Points that give the same answers, as a model does in most runtimes, are one chance to win.
    """
    keys = [other.predicted.tobytes() for other in others]
    raw = {key: gap.p for key, gap in zip(keys, gaps, strict=True) if gap.p is not None}
    raw.pop(best.predicted.tobytes(), None)
    p_holm = dict(zip(raw, against_the_best(list(raw.values())).tolist(), strict=True))
    return [
        gap.model_copy(update={"p_holm": None if gap.p is None else max(gap.p, p_holm.get(key, 1))})
        for key, gap in zip(keys, gaps, strict=True)
    ]


def caveats(family: Sequence[Difference]) -> list[str]:
    """The notes that hold for every difference in a family."""
    first = family[0].notes if family else []
    return [note for note in first if all(note in row.notes for row in family)]
