"""Candidates under requirements: the rule that each would ship with, and a steady score to rank by.

A recall's threshold rests on the hardest few images of its class, so the score at that one
threshold is mostly luck. Candidates are ranked by their mean score over a range of thresholds.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featherbench.analysis.candidates import (
    Candidate,
    Leaderboard,
    MeanPredictions,
    SeedPredictions,
    joined,
    on_split,
    read_run,
)
from featherbench.core.requirements import RequireConfig
from featherbench.core.study import Score
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import validated_in
from featherbench.runs.rule import choose_classes, lead_of, logits_of, with_choices
from featherbench.runs.thresholds import Sampling

# The range has this many thresholds, and spans at least this many of the class's images.
_STEPS, _FEWEST_SPANNED = 12, 20


def with_thresholds(
    leaderboard: Leaderboard, require: RequireConfig, sampling: Sampling, score: Score
) -> Leaderboard:
    """Give each point its own thresholds, set on its validation answers in its own runtime."""
    if not require.listed:
        return leaderboard
    ruled = [_ruled(each, require, sampling, score) for each in leaderboard.candidates]
    return replace(leaderboard, candidates=ruled)


def _ruled(
    candidate: Candidate, require: RequireConfig, sampling: Sampling, score: Score
) -> Candidate:
    candidate = replace(candidate, folders=list(map(validated_in, candidate.folders)))
    val, test = (
        [read_run(folder, split, run) for run, folder in enumerate(candidate.folders)]
        for split in (candidate.val.split, candidate.test.split)
    )
    by_seed = {run.seed: own for run, own in zip(candidate.runs, val, strict=True)}
    rules = [sampling.rule(by_seed, seed, require) for seed in by_seed]
    ruled = (rule.apply(own)[0] for rule, own in zip(rules, test, strict=True))
    return replace(
        candidate,
        val=over_thresholds(candidate.val, val, require, score),
        test=joined(ruled, candidate.test.split),
        rule=rules[candidate.shipped(score)],
        raw_val=candidate.val,
    )


def over_thresholds(
    raw: SeedPredictions, by_seed: Sequence[Predictions], require: RequireConfig, score: Score
) -> SeedPredictions:
    """Return the answers at thresholds that miss from half to twice what each recall allows."""
    if not require.recall:
        return raw
    sweeps = [_sweep(own, require, score) for own in by_seed]
    steps = [joined(step, raw.split) for step in zip(*(s.steps for s in sweeps), strict=True)]
    if all(np.array_equal(step.predicted, raw.predicted) for step in steps):
        return raw
    tables = ((own.ids, s.influence[None]) for own, s in zip(by_seed, sweeps, strict=True))
    first = steps[0]
    return MeanPredictions(
        raw.split,
        first.predicted,
        first.confidence,
        first.label_rank,
        steps,
        on_split(tables, raw.split)[0],
    )


class _Sweep(NamedTuple):
    """One run's answers at each step, and each image's part in the score by moving thresholds."""

    steps: list[Predictions]
    influence: NDArray[np.float64]


def _sweep(val: Predictions, require: RequireConfig, score: Score) -> _Sweep:
    logits, thresholds, places = logits_of(val), {}, {}
    for kind, label, percent in require.listed:
        if kind != "recall" or not (own := val.labels == val.classes.index(label)).any():
            continue
        index, count = val.classes.index(label), int(own.sum())
        leads, allowed = lead_of(logits[own], index), count * (1 - percent / 100)
        fewest = int(allowed / 2)
        most = min(max(2 * allowed, fewest + _FEWEST_SPANNED - 1), count - 1)
        misses = np.linspace(fewest, most, _STEPS)
        thresholds[index] = np.sort(leads)[np.rint(misses).astype(int)]
        places[index] = np.argsort(np.argsort(leads)), misses

    steps = []
    for step in range(_STEPS):
        claims = [(index, float(own[step])) for index, own in thresholds.items()]
        steps.append(with_choices(val, choose_classes(logits, claims, [])))
    # One more image at some place in its class moves each threshold under it up by one image.
    scores = [getattr(step.scores, score) / 100 for step in steps]
    influence = np.zeros(len(val.ids))
    for index, (place, misses) in places.items():
        moved = np.interp(place, misses, scores) * len(val.ids) / max(np.ptp(misses), 1)
        influence[val.labels == index] = moved - moved.mean()
    return _Sweep(steps, influence)
