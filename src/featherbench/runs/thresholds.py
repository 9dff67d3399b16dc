"""Setting a rule on validation predictions, so that each requirement holds on new images.

Recalls come first, the strictest before the others, and each takes only the images that it needs.
Precisions are then met among the images that are left. Last comes the point of being unsure.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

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
from featherbench.stats.bounds import (
    beyond_the_lowest,
    divergence,
    fewest_images,
    misses_allowed,
    passes,
    worth,
)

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
    def read(cls, layout: Layout, dataset: str, config: Config | None = None) -> Self:
        examples = read_examples(layout.split(dataset))
        duplicates = DatasetInfo.load(layout.dataset(dataset) / INFO_FILE).copies
        lineup = (config or Config.load(layout.root)).study
        rivals = max(1, len({(run.model, run.schedule) for run in lineup.runs}))
        return cls(fold_count(examples), unit_of_each(examples, duplicates), rivals)

    def units_of(self, ids: Sequence[str]) -> Indices:
        return np.array([self.units[name] for name in ids])

    def rule(
        self, val: Mapping[int, Predictions], seed: int, require: RequireConfig
    ) -> DecisionRule:
        """Return the rule that the run of ``seed`` ships with, from each seed's validation answers.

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
    """Fit a decision rule to the requirements.

    ``val`` holds answers on images that their model did not train on.

    ``rivals`` counts the models among which this one may be chosen, by those same images.
    """
    require = require.checked(val.classes)
    units = np.arange(len(val.ids)) if units is None else units
    given = val, units, require, rivals
    fit = _Fit(*given, headroom=True)
    if any(promise.status == "conflict" for promise in fit.promises):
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
    """Fit the slope and shift of Platt scaling.

    A prior keeps it near the model's own confidence when images are few.
    """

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
    """A decision rule as it is fitted.

    Each kind of requirement has a method, which adds to the thresholds that are set so far.
    """

    val: Predictions
    units: Indices
    require: RequireConfig
    rivals: int
    headroom: bool
    claims: list[tuple[int, float]] = field(default_factory=list)
    floors: list[tuple[int, float]] = field(default_factory=list)
    sure_from: float | None = None

    def __post_init__(self) -> None:
        self.promises: list[Promise] = [getattr(self, w.kind)(w) for w in self.require.listed]

    @cached_property
    def logits(self) -> Reals:
        return logits_of(self.val)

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
        # Earlier claims were set on other classes' images, so this one stays exact.
        free = claim_classes(self.logits[own], self.claims) < 0
        leads, taken = np.sort(lead_of(self.logits[own], index)[free]), np.sum(~free)
        status: Status = "shown" if taken <= spare else "conflict"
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
        if can_withhold:
            free = claim_classes(self.logits, self._strict_claims) != index
            leads[free] = lead_of(self.logits, index)[free]
        least, status, growth = self._cut(leads[given], own[given], given, wanted)
        if can_withhold:
            self.floors.append((index, 0.0 if least is None else min(max(least, 0), _ABOVE_ALL)))
        if status == "out_of_reach" and np.isinf(leads[given]).any():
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
        """Return the least score to keep, if any reaches the rate.

        It is the lowest that shows the rate, or failing that the one that comes nearest.
        Also return its status, and how many times as many images it needs.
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
