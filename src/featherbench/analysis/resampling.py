"""Scores and costs as they might have come out with other examples, seeds and timing rounds."""

import zlib
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from featherbench.analysis.answers import DECIMALS, Answers
from featherbench.analysis.results import Cost, Point
from featherbench.core.study import Score
from featherbench.runs.scores import Indices

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 4_000_000

Floats = NDArray[np.floating]


def resample_scores(answers: Mapping[Point, Answers], score: Score) -> dict[Point, Floats]:
    """``RESAMPLES`` scores for each point.

    All points meet the same draw of examples, in whole groups. Each model draws its own seeds,
    and keeps that draw in every runtime.
    """
    units = next(iter(answers.values())).split.units
    count, rng = int(units.max()) + 1, _generator("examples")
    step = max(1, _WEIGHTS_AT_ONCE // len(units))
    parts: dict[Point, list[Floats]] = {point: [] for point in answers}
    for start in range(0, RESAMPLES, step):
        draws = rng.integers(count, size=(min(step, RESAMPLES - start), count))
        copies = np.column_stack([np.bincount(d, minlength=count)[units] for d in draws])
        weights = copies.astype(np.float32)
        for point, own in answers.items():
            parts[point].append(weighted_scores(own, weights, score))
    resampled = {}
    for point, chunks in parts.items():
        by_seed = np.hstack(chunks)
        seeds = _generator(point.model).integers(len(by_seed), size=by_seed.shape)
        resampled[point] = np.take_along_axis(by_seed, seeds, 0).mean(axis=0).round(DECIMALS)
    return resampled


def weighted_scores(answers: Answers, weights: Floats, score: Score) -> Floats:
    """Scores ``[seeds, draws]``, when ``weights[examples, draws]`` counts each example's copies."""
    if score == "top1":
        hits = answers.correct.astype(weights.dtype) @ weights
        return 100 * hits.astype(float) / weights.sum(axis=0)

    def count(classes: Indices, counted: NDArray[np.bool_]) -> Floats:
        rows = np.flatnonzero(counted)
        shape = (len(answers.split.classes), len(classes))
        member = csr_array((np.ones(len(rows), weights.dtype), (classes[rows], rows)), shape)
        return (member @ weights).astype(float)

    labels, everyone = answers.split.labels, np.ones(len(weights), dtype=bool)
    actual, scores = count(labels, everyone), []
    for predicted, right in zip(answers.predicted, answers.correct, strict=True):
        whole = (actual + count(predicted, everyone)) / 2 if score == "macro_f1" else actual
        by_class = count(labels, right) / np.where(whole > 0, whole, 1)
        scores.append(100 * by_class.sum(axis=0) / (whole > 0).sum(axis=0))
    return np.stack(scores)


def resample_cost(cost: Cost) -> Floats:
    """``RESAMPLES`` values. Rounds are interleaved, so all models meet the same draw of them."""
    value = np.nan if cost.value is None else cost.value
    if len(cost.rounds) < 2 or not any(cost.rounds):
        return np.full(RESAMPLES, value)
    rounds = np.array(cost.rounds)
    rng = _generator(f"{cost.resource} {cost.runtime}")
    drawn = rounds[rng.integers(len(rounds), size=(RESAMPLES, len(rounds)))]
    # The value is the median of all passes, which the median of the rounds only comes near.
    return value + (np.median(drawn, axis=1) - np.median(rounds))


def _generator(name: str) -> np.random.Generator:
    """Seeded by name, so that adding a model changes no other model's draws."""
    return np.random.default_rng(zlib.crc32(name.encode()))
