"""Setting a rule on validation predictions, so that each requirement holds on new images.

Recalls come first, the strictest before the others, and each takes only the images that it needs.
Precisions are then met among the images that are left. Last comes the point of being unsure.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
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
from featherbench.core.resources import INT8
from featherbench.data.split import unit_of_each
from featherbench.data.store import INFO_FILE, DatasetInfo, fold_count, read_examples
from featherbench.runs.predictions import Indices, Predictions
from featherbench.runs.rule import (
    LOWEST_LOGIT,
    DecisionRule,
    OperatingPoint,
    Promise,
    Reals,
    Status,
    choose_classes,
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
    growth_until,
    interval,
    misses_allowed,
    passes,
    worth,
)

Mask = NDArray[np.bool_]

# A threshold lies this far under the score that set it, so that rounding cannot split a tie.
_SLACK = 1e-4
_ABOVE_ALL = -2.0 * LOWEST_LOGIT
# With fewer images in a fold, the noise of matching two runs' logits outweighs the gain.
_FEWEST_TO_SCALE = 10
# A few right answers at the very top are no sign that more images would help.
_USEFUL_SHARE = 0.25
# A recall that cannot be shown is aimed at with this risk, where one odd image would ruin the rule.
_UNSHOWN_RISK = 0.4
_USUAL_RECALLS = (50, 70, 80, 90, 95, 98, 99)


@dataclass(frozen=True)
class Sampling:
    """How a dataset was split, and how many sets of answers the choice is made among.

    ``units`` gives the images of one group, or duplicates, one number. Each model, schedule and
    int8 file is one of the ``rivals``, and so is each seed unless folds pool them.
    """

    folds: int
    units: dict[str, int]
    rivals: int

    @classmethod
    def read(cls, layout: Layout, dataset: str, config: Config | None = None) -> Self:
        examples = read_examples(layout.split(dataset))
        duplicates = DatasetInfo.load(layout.dataset(dataset) / INFO_FILE).copies
        config, folds = config or Config.load(layout.root), fold_count(examples)
        rivals = {
            (run.model, run.schedule, folds or run.seed, runtime.endswith(INT8) and runtime)
            for run in config.study.runs
            for runtime in config.runtimes_of(run.model)
        }
        return cls(folds, unit_of_each(examples, duplicates), max(1, len(rivals)))

    def units_of(self, ids: Sequence[str]) -> Indices:
        return np.array([self.units[name] for name in ids])

    def answers(
        self, val: Mapping[int, Predictions], seed: int, require: RequireConfig
    ) -> dict[int, Predictions]:
        """Return, by seed, the validation answers that stand for those of the run of ``seed``."""
        if not self.folds:
            return {seed: val[seed]}
        if not require.listed or any(each.probabilities is None for each in val.values()):
            return dict(sorted(val.items()))
        return {
            each: val[each] if each == seed else on_the_scale_of(val[seed], val[each])
            for each in sorted(val)
        }

    def rule(
        self, val: Mapping[int, Predictions], seed: int, require: RequireConfig
    ) -> DecisionRule:
        """Return the rule that the run of ``seed`` ships with, from each seed's validation answers.

        With folds, all the seeds set it together. Without, only that seed's answers are read.
        """
        pooled = pool(list(self.answers(val, seed, require).values()))
        return fit_rule(pooled, require, self.units_of(pooled.ids), self.rivals)


def on_the_scale_of(shipped: Predictions, other: Predictions) -> Predictions:
    """Shift and scale another fold's logits to those of the run that ships.

    Two runs of a model lean to different classes and are unequally bold, so a threshold on the
    logits of one says little of the other's. Both folds are weighed to the same mix of classes.
    """
    size = len(shipped.classes)
    mix = np.minimum(*(np.bincount(each.labels, minlength=size) for each in (shipped, other)))
    if mix.sum() < _FEWEST_TO_SCALE:
        return other

    def standardized(answers: Predictions) -> tuple[Reals, Reals, float]:
        logits = logits_of(answers)
        logits -= logits.mean(axis=1, keepdims=True)
        weights = mix[answers.labels] / np.bincount(answers.labels)[answers.labels]
        centre = np.average(logits, axis=0, weights=weights)
        variance = np.average(np.square(logits - centre).mean(axis=1), weights=weights)
        spread = max(math.sqrt(variance), _SLACK)
        return (logits - centre) / spread, centre, spread

    _, centre, spread = standardized(shipped)
    logits = centre + spread * standardized(other)[0]
    return Predictions.from_logits(other.classes, other.ids, other.labels, logits)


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

    ``rivals`` counts the models among which this one may be chosen, by those same images. The best
    of several is likely one that was lucky on them, so each gets an equal part of the risk.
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

    @property
    def own_risk(self) -> float:
        return self.risk / self.rivals

    def recall(self, wanted: Requirement) -> Promise:
        index = self.val.classes.index(wanted.label)
        own = self.val.labels == index
        least, status, growth = self._claim(index, wanted.percent / 100)
        tradeoff = list(self._tradeoff(index, wanted.percent)) if 0 < own.mean() < 1 else []
        if least is not None:
            self.claims.append((index, least))
        promise = self._promise(wanted, status, own, growth)
        return promise.model_copy(update={"tradeoff": tradeoff})

    def _claim(self, index: int, rate: float) -> tuple[float | None, Status, float | None]:
        """Return the least lead at which to claim a class, and the rest as ``_cut`` does."""
        own = self.val.labels == index
        weight, needed = worth(self.units[own]), fewest_images(rate, self.own_risk)
        count = math.floor(weight * own.sum() + 1e-9)
        if 0 < count < needed and self._hardest_takes_most(index):
            allowed = max(misses_allowed(count, rate, max(self.risk, _UNSHOWN_RISK)), 0)
        else:
            if 0 < count < needed:
                # Aim at the most that can be shown, so that asking for more does not find less.
                rate = self.own_risk ** (1 / count)
            allowed = misses_allowed(count, rate, self.own_risk)
            if self.headroom:
                allowed = min(allowed, misses_allowed(count, rate, self.risk, counted=True))
        spare = int(max(allowed, 0) / weight + 1e-9)
        # Earlier claims were set on other classes' images, so this one stays exact.
        free = claim_classes(self.logits[own], self.claims) < 0
        leads, taken = np.sort(lead_of(self.logits[own], index)[free]), np.sum(~free)
        status: Status = "shown" if taken <= spare else "conflict"
        least = None
        if len(leads):
            least = float(leads[min(spare - taken if taken <= spare else spare, len(leads) - 1)])
            least -= _SLACK
            if allowed < 0 < count:
                least -= beyond_the_lowest(leads, count, rate, self.risk)
        if count < needed:
            return least, "too_few", needed / (weight * max(own.sum(), 1))
        return least, status, None

    def _hardest_takes_most(self, index: int) -> bool:
        """Say whether finding all of a class would take most other images too."""
        own, leads = self.val.labels == index, lead_of(self.logits, index)
        return bool(2 * np.sum(leads[~own] >= leads[own].min()) > np.sum(~own))

    def _tradeoff(self, index: int, percent: float) -> Iterator[OperatingPoint]:
        own = self.val.labels == index
        lower = [each for each in _USUAL_RECALLS if each < percent][-2:]
        higher = [each for each in _USUAL_RECALLS if each > percent][:1]
        for each in (*lower, percent, *higher):
            least, status, _ = self._claim(index, each / 100)
            if least is not None and (status == "shown" or each == percent):
                given = choose_classes(self.logits, [*self.claims, (index, least)], []) == index
                recall, alarms = (100 * float(given[rows].mean()) for rows in (own, ~own))
                yield OperatingPoint(percent=each, recall=recall, false_alarms=alarms)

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
        refuted = self._refutes(leads[given], own[given], given, wanted)
        if can_withhold:
            self.floors.append((index, 0.0 if least is None else min(max(least, 0), _ABOVE_ALL)))
        if status == "out_of_reach" and np.isinf(leads[given]).any():
            status = "conflict"
        return self._promise(wanted, status, own, growth, refuted)

    def accuracy_when_sure(self, wanted: Requirement) -> Promise:
        chosen, odds = chosen_and_odds(self.val, self._strict_claims, self.floors)
        everyone = np.ones(len(odds), dtype=bool)
        given = odds, chosen == self.val.labels, everyone, wanted
        least, status, growth = self._cut(*given)
        self.sure_from = _ABOVE_ALL if least is None else None if least == -np.inf else least
        return self._promise(wanted, status, everyone, growth, self._refutes(*given))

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
        rate, weight, risk = wanted.percent / 100, worth(self.units[rows]), self.own_risk
        cuts, kept, hits = _cuts(scores, correct)
        right, wrong, count = weight * hits, weight * (kept - hits), weight * len(scores)
        cuts[:1] = -np.inf
        if (passed := passes(right, wrong, count, rate, risk)).any():
            return float(cuts[passed][0]), "shown", None
        if not (reached := hits >= rate * kept - 1e-9).any():
            return None, "out_of_reach", None
        evidence = np.where(reached, kept * divergence(hits / kept, min(rate, 1 - 1e-9)), -1)
        nearest = float(cuts[evidence.argmax()])
        useful = kept >= _USEFUL_SHARE * len(scores)
        times = growth_until(
            lambda times: passes(times * right, times * wrong, times * count, rate, risk)[
                useful
            ].any(),
            start=min(fewest_images(rate, risk), 1e9) / count,
        )
        return nearest, "too_few" if times else "out_of_reach", times

    def _refutes(self, scores: Reals, correct: Mask, rows: Mask, wanted: Requirement) -> bool:
        """Say whether the whole interval lies under the rate, at every useful cut."""
        _, kept, hits = _cuts(scores, correct)
        useful, weight = kept >= _USEFUL_SHARE * len(scores), worth(self.units[rows])
        return bool(useful.any()) and all(
            count - right > 1 and interval(weight * right, weight * count)[1] < wanted.percent
            for count, right in zip(kept[useful][::-1], hits[useful][::-1], strict=True)
        )

    def _promise(
        self,
        wanted: Requirement,
        status: Status,
        rows: Mask,
        growth: float | None,
        refuted: bool = False,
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
            refuted=refuted and status != "shown",
        )


def _cuts(scores: Reals, correct: Mask) -> tuple[Reals, Indices, Indices]:
    """Return each way to cut a ranking, loosest first, with the answers kept and those right."""
    order, cuts = np.argsort(-scores), np.unique(scores) - _SLACK
    kept = np.searchsorted(-scores[order], -cuts, side="right")
    return cuts, kept, np.cumsum(correct[order], dtype=np.intp)[kept - 1]
