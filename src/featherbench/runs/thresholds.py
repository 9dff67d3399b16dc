"""Setting a rule on validation predictions, so that each requirement holds on new images.

Recalls come first, the strictest before the others, and each takes only the images that it needs.
Precisions are then met among the images that are left. Last comes the point of being unsure.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import compress
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq, minimize
from scipy.special import bdtr, betaincinv, gammaln, rel_entr, xlogy

from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.core.requirements import RequireConfig, Requirement
from featherbench.data.split import unit_of_each
from featherbench.data.store import INFO_FILE, DatasetInfo, fold_count, read_examples
from featherbench.runs.predictions import Indices, Predictions
from featherbench.runs.rule import (
    LOWEST_LOGIT,
    DecisionRule,
    Promise,
    Reals,
    Status,
    chosen_and_odds,
    claim_classes,
    judge_odds,
    lead_of,
    logits_of,
)


def worth(units: Indices) -> float:
    """The share of an independent image that each counts as, were a unit's images all alike."""
    sizes = np.unique(units, return_counts=True)[1]
    return float(sizes.sum() / np.square(sizes).sum()) if len(units) else 1.0


def interval(hits: float, count: float) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval, in percent."""
    low = betaincinv(hits, count - hits + 1, 0.025) if hits > 0 else 0
    high = betaincinv(hits + 1, count - hits, 0.975) if hits < count else 1
    return 100 * float(low), 100 * float(high)


def fewest_images(rate: float, risk: float) -> float:
    """How many images show a rate if all of them are right. No number shows a rate of 1."""
    return math.ceil(math.log(risk) / math.log(rate) - 1e-9) if rate < 1 else math.inf


@cache
def misses_allowed(count: int, rate: float, risk: float, counted: bool = False) -> int:
    """How many of a class's images a threshold may leave out. It is -1 if even none is too many.

    The threshold is an order statistic, so the true recall falls short with a chance of at most
    ``risk``, whatever the scores are. With ``counted``, so does the recall that is counted on as
    many new images, which asks more, since that count has noise of its own.
    """
    misses = np.flatnonzero(bdtr(np.arange(count), count, 1 - rate) <= risk * (1 + 1e-9))
    if counted:
        # With old and new images in one order: the chance that just so many old ones lie under
        # the new one whose loss fails the count.
        lost = _too_many(count, rate)
        orders = _log_orders(misses, lost - 1) + _log_orders(count - misses, count - lost)
        misses = misses[np.cumsum(np.exp(orders - _log_orders(count, count))) <= risk]
    return int(misses.max(initial=-1))


def beyond_the_lowest(scores: Reals, count: int, rate: float, risk: float) -> float:
    """How far under the lowest of the sorted scores a threshold must lie to have this risk.

    No image tells, so this takes their lowest quarter to thin out as an exponential tail does.
    """
    lowest = scores[: len(scores) // 4 + 2]
    scale = np.sum(lowest[-1] - lowest) / max(len(lowest) - 1, 1)
    return float(scale) * math.log(max(risk ** (-1 / _too_many(count, rate)) - 1, 1))


def _log_orders(old: Indices | int, new: int) -> Reals:
    return np.asarray(gammaln(old + new + 1) - gammaln(old + 1) - gammaln(new + 1))


def _too_many(count: int, rate: float) -> int:
    return math.floor(count * (1 - rate) + 1e-9) + 1


def passes(
    right: NDArray[np.floating], wrong: NDArray[np.floating], count: float, rate: float, risk: float
) -> NDArray[np.bool_]:
    """Which cuts of a ranking of ``count`` answers show that the answers above have this rate.

    This is Wald's sequential test, run down the ranking. By Ville's inequality the chance that any
    cut passes wrongly is at most ``risk``, so every cut may be tried and the loosest one kept.
    """
    if count + 1e-9 < fewest_images(rate, risk):
        return np.zeros(len(right), dtype=bool)
    bar = -math.log(risk)
    # The test is sharpest against the least rate that all the answers together could show.
    better = 1.0
    if count * divergence(better, rate) > bar:
        better = brentq(lambda other: count * divergence(other, rate) - bar, rate, 1)
    evidence = xlogy(right, better / rate) + xlogy(wrong, (1 - better) / (1 - rate))
    return np.greater_equal(evidence, bar - 1e-9)


def divergence(seen: Reals | float, rate: float) -> Reals:
    """The evidence against ``rate`` that each image gives, when the rate ``seen`` is counted."""
    return np.asarray(rel_entr(seen, rate) + rel_entr(1 - seen, 1 - rate))


Mask = NDArray[np.bool_]

# A threshold lies this far under the score that set it, so that rounding cannot split a tie.
_SLACK = 1e-4
_ABOVE_ALL = -2.0 * LOWEST_LOGIT
# Beyond a hundred times the images, the model is what needs to change.
_GROWTH = np.geomspace(1, 100, 200)


@dataclass(frozen=True)
class Sampling:
    """How a dataset was split, and how many of the study's models are compared on it.

    ``units`` gives the images of one group, or duplicates, one number.
    """

    folds: int
    units: dict[str, int]
    rivals: int

    @classmethod
    def read(cls, layout: Layout, dataset: str) -> Self:
        examples = read_examples(layout.split(dataset))
        duplicates = DatasetInfo.load(layout.dataset(dataset) / INFO_FILE).copies
        lineup = Config.load(layout.root).study
        rivals = max(1, len({(run.model, run.schedule) for run in lineup.runs}))
        return cls(fold_count(examples), unit_of_each(examples, duplicates), rivals)

    def units_of(self, ids: Sequence[str]) -> Indices:
        return np.array([self.units[name] for name in ids])

    def rule(
        self, val: Mapping[int, Predictions], seed: int, require: RequireConfig
    ) -> DecisionRule:
        """The rule that the run of ``seed`` ships with, given each seed's validation answers.

        With folds, all the seeds set it together. Without, only that seed's answers are read.
        """
        pooled = pool([val[each] for each in sorted(val)] if self.folds else [val[seed]])
        return fit_rule(pooled, require, self.units_of(pooled.ids), self.rivals)


def pool(runs: Sequence[Predictions]) -> Predictions:
    chances = [run.probabilities for run in runs if run.probabilities is not None]
    return Predictions(
        runs[0].classes,
        [name for run in runs for name in run.ids],
        np.concatenate([run.labels for run in runs]),
        np.concatenate([run.predicted for run in runs]),
        np.concatenate([run.confidence for run in runs]),
        np.concatenate([run.label_rank for run in runs]),
        np.concatenate(chances) if len(chances) == len(runs) else None,
    )


def fit_rule(
    val: Predictions, require: RequireConfig, units: Indices | None = None, rivals: int = 1
) -> DecisionRule:
    """``val`` holds answers on images that their model did not train on.

    ``rivals`` counts the models among which this one may be chosen, by those same images.
    """
    require = require.checked(val.classes)
    units = np.arange(len(val.ids)) if units is None else units
    given = val, logits_of(val), units, require, rivals
    fit = _Fit(*given, headroom=True)
    if any(promise.status in ("conflict", "no_probabilities") for promise in fit.promises):
        fit = max(fit, _Fit(*given, headroom=False), key=lambda f: sum(p.shown for p in f.promises))
    chosen, odds = chosen_and_odds(val, fit.claims, fit.floors)
    slope, shift = _calibration(odds, chosen == val.labels, worth(units))
    unsure_below, declined = None, 0.0
    if fit.sure_from is not None:
        curve = {"slope": slope, "shift": shift, "sure_from": None}
        unsure_below = float(judge_odds(np.array([fit.sure_from]), len(val.classes), curve)[0][0])
        declined = 100 * float(np.mean(odds < fit.sure_from))
    return DecisionRule(
        require=require,
        claims=fit.claims,
        floors=fit.floors,
        slope=slope,
        shift=shift,
        sure_from=fit.sure_from,
        unsure_below=unsure_below,
        declined=declined,
        images=len(set(val.ids)),
        promises=fit.promises,
    )


def _calibration(odds: Reals, right: Mask, weight: float) -> tuple[float, float]:
    """Platt's scaling. A prior keeps it near the model's own confidence when images are few."""

    def loss(point: Reals) -> tuple[float, Reals]:
        scaled = np.exp(point[0]) * odds
        fitted = scaled + point[1]
        excess = weight * (np.exp(-np.logaddexp(0, -fitted)) - right)
        value = weight * np.sum(np.logaddexp(0, fitted) - right * fitted) + point @ point / 2
        return value, np.array([excess @ scaled, excess.sum()]) + point

    log_slope, shift = minimize(loss, np.zeros(2), jac=True, bounds=[(-8, 8), (-50, 50)]).x
    return round(math.exp(log_slope), 4), round(float(shift), 4)


@dataclass
class _Fit:
    """Each kind of requirement has a method, which adds to the thresholds that are set so far."""

    val: Predictions
    logits: Reals | None
    units: Indices
    require: RequireConfig
    rivals: int
    headroom: bool
    claims: list[tuple[int, float]] = field(default_factory=list)
    floors: list[tuple[int, float]] = field(default_factory=list)
    sure_from: float | None = None

    def __post_init__(self) -> None:
        self.promises: list[Promise] = [getattr(self, w.kind)(w) for w in self.require.listed]

    @property
    def risk(self) -> float:
        return 1 - self.require.confidence / 100

    def recall(self, wanted: Requirement) -> Promise:
        index, rate = self.val.classes.index(wanted.label), wanted.percent / 100
        own = self.val.labels == index
        weight, needed = worth(self.units[own]), fewest_images(rate, self.risk)
        count = math.floor(weight * own.sum() + 1e-9)
        # The best of several models is likely one whose threshold came out high by luck.
        risk = self.risk / self.rivals if self.headroom else self.risk
        allowed = misses_allowed(count, rate, risk, self.headroom)
        spare = int(max(allowed, 0) / weight + 1e-9)
        status: Status
        if self.logits is None:
            missed = np.count_nonzero(self.val.predicted[own] != index)
            status = "shown" if missed <= spare else "no_probabilities"
        else:
            # Earlier claims were set on other classes' images, so this one stays exact.
            free = claim_classes(self.logits[own], self.claims) < 0
            leads, taken = np.sort(lead_of(self.logits[own], index)[free]), np.sum(~free)
            status = "shown" if taken <= spare else "conflict"
            if len(leads):
                least = leads[min(spare - taken if taken <= spare else spare, len(leads) - 1)]
                if allowed < 0 and count >= needed:
                    least -= beyond_the_lowest(leads, count, rate, risk)
                self.claims.append((index, float(least) - _SLACK))
        if count < needed:
            return self._promise(wanted, "too_few", own, needed / (weight * max(own.sum(), 1)))
        return self._promise(wanted, status, own)

    def precision(self, wanted: Requirement) -> Promise:
        index = self.val.classes.index(wanted.label)
        own, given = self.val.labels == index, self._chosen() == index
        # One class must be left to take the images that the others give up.
        can_withhold = len(self.floors) + 1 < len(self.val.classes)
        leads = np.full(len(own), np.inf)
        if self.logits is not None and can_withhold:
            free = claim_classes(self.logits, self._strict_claims) != index
            leads[free] = lead_of(self.logits, index)[free]
        least, status, growth = self._cut(leads[given], own[given], given, wanted)
        if self.logits is not None and can_withhold:
            self.floors.append((index, 0.0 if least is None else min(max(least, 0), _ABOVE_ALL)))
        if status == "out_of_reach" and self.logits is None:
            status = "no_probabilities"
        elif status == "out_of_reach" and np.isinf(leads[given]).any():
            status = "conflict"
        return self._promise(wanted, status, own, growth)

    def accuracy_when_sure(self, wanted: Requirement) -> Promise:
        chosen, odds = chosen_and_odds(self.val, self._strict_claims, self.floors)
        everyone = np.ones(len(odds), dtype=bool)
        least, status, growth = self._cut(odds, chosen == self.val.labels, everyone, wanted)
        self.sure_from = _ABOVE_ALL if least is None else None if least == -np.inf else least
        return self._promise(wanted, status, everyone, growth)

    @property
    def _strict_claims(self) -> list[tuple[int, float]]:
        """Without the image that set each threshold, whose being found is no evidence."""
        return [(index, least + 2 * _SLACK) for index, least in self.claims]

    def _chosen(self) -> Indices:
        return chosen_and_odds(self.val, self._strict_claims, self.floors)[0]

    def _cut(
        self, scores: Reals, correct: Mask, rows: Mask, wanted: Requirement
    ) -> tuple[float | None, Status, float | None]:
        """The least score to keep, if any reaches the rate, and how many times the images it needs.

        It is the lowest that shows the rate, or failing that the one that comes nearest.
        """
        rate, weight, order = wanted.percent / 100, worth(self.units[rows]), np.argsort(-scores)
        cuts = np.unique(scores) - _SLACK
        kept = np.searchsorted(-scores[order], -cuts, side="right")
        hits = np.cumsum(correct[order])[kept - 1]
        right, wrong, count = weight * hits, weight * (kept - hits), weight * len(scores)
        cuts[:1] = -np.inf
        if (passed := passes(right, wrong, count, rate, self.risk)).any():
            return float(cuts[passed][0]), "shown", None
        if not (reached := hits >= rate * kept - 1e-9).any():
            return None, "out_of_reach", None
        evidence = np.where(reached, kept * divergence(hits / kept, min(rate, 1 - 1e-9)), -1)
        nearest = float(cuts[evidence.argmax()])
        # A few right answers at the very top are no sign that more images would help.
        useful = 4 * kept >= len(scores)
        start = max(1.02, min(fewest_images(rate, self.risk), 1e9) / count)
        for times in (start * _GROWTH).tolist():
            if passes(times * right, times * wrong, times * count, rate, self.risk)[useful].any():
                return nearest, "too_few", times
        return nearest, "out_of_reach", None

    def _promise(
        self, wanted: Requirement, status: Status, rows: Mask, growth: float | None = None
    ) -> Promise:
        images = len(set(compress(self.val.ids, rows)))
        more = None
        if growth is not None and growth < math.inf:
            more = max(1, math.ceil(growth * max(images, 1) - 1e-9) - images)
        return Promise(
            **wanted._asdict(),
            status=status,
            confidence=self.require.confidence,
            images=images,
            more=more,
            grouped=len(np.unique(self.units[rows])) < images,
        )
