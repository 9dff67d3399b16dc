"""A linear probe: logistic regression on frozen features.

It sets a fine-tuned network's new head, scores a search's candidates, and is the teacher's head.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

Floats = NDArray[np.floating]
Indices = NDArray[np.integer]

# The inverse strength of the penalty, as scikit-learn's C, for centred features of mean length 1.
USUAL_C = 5.0
_TRIED_C = (1, 3, 10, 30, 100, 1000)
_MOST_FOR_TUNING = 4000
_MOST_ITERATIONS = 200
_FOLDS = 5
_PROBED_IMAGES, _PROBED_OF_A_CLASS = 512, 10


@dataclass(frozen=True)
class Examples:
    """The features and labels that a linear probe is fitted to.

    ``labels`` are below ``classes``. Images of one unit may be alike, so they share a fold.
    """

    features: Floats
    labels: Indices
    classes: int
    units: Indices
    weights: Floats

    @classmethod
    def of(
        cls,
        features: Floats,
        labels: Indices,
        classes: int,
        groups: Sequence[str] | None = None,
        weights: Floats | None = None,
    ) -> Self:
        """Build the examples, with a unit for each group."""
        units = units_of(groups or [""] * len(labels))
        weights = np.ones(len(labels)) if weights is None else weights
        return cls(features, labels, classes, units, weights)

    def __getitem__(self, rows: Indices) -> "Examples":
        labels, units, weights = self.labels[rows], self.units[rows], self.weights[rows]
        return Examples(self.features[rows], labels, self.classes, units, weights)


@dataclass(frozen=True)
class LinearProbe:
    weight: Floats
    bias: Floats

    @classmethod
    def fit(
        cls, examples: Examples, c: float = USUAL_C, smoothing: float = 0, with_bias: bool = True
    ) -> Self:
        """Minimize the weighted cross-entropy with label ``smoothing``, plus an L2 penalty."""
        features, classes = np.asarray(examples.features, np.float32), examples.classes
        count, width = features.shape
        centre = features.mean(0) if with_bias else np.zeros(width, np.float32)
        # One scale for all, since a scale for each would magnify features that are nearly dead. The
        # floor keeps the rounding noise of features that hardly vary from being magnified too.
        least = 1e-3 * np.linalg.norm(features, axis=1).mean() + 1e-6
        scale = max(np.sqrt(np.square(features - centre).sum(1).mean()), least)
        ones = np.full((count, 1), with_bias, np.float32)
        inputs = np.hstack([(features - centre) / scale, ones], dtype=np.float32)
        targets = np.full((count, classes), smoothing / classes)
        targets[np.arange(count), examples.labels] += 1 - smoothing
        shares = examples.weights[:, None] / examples.weights.sum()
        penalty = np.append(np.full(width, 1 / (c * count)), 0)

        def objective(flat: Floats) -> tuple[float, Floats]:
            weight = flat.reshape(classes, -1)
            logs = log_softmax((inputs @ weight.T.astype(np.float32)).astype(float), axis=1)
            errors = (shares * (np.exp(logs) - targets)).astype(np.float32)
            loss = (penalty * weight**2).sum() / 2 - (shares * targets * logs).sum()
            return loss, (errors.T @ inputs + penalty * weight).ravel()

        start, options = np.zeros(classes * (width + 1)), {"maxiter": _MOST_ITERATIONS}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
        weight, bias = np.split(found.reshape(classes, -1).astype(np.float32), [width], axis=1)
        return cls(weight / scale, bias[:, 0] - weight @ centre / scale)

    def logits(self, features: Floats) -> Floats:
        return features @ self.weight.T + self.bias


def probe_sample(
    labels: Indices, seed: int, size: int = _PROBED_IMAGES
) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Draw positions from the classes in turn, and say how many examples each stands for."""
    order = np.random.default_rng(seed).permutation(len(labels))
    counts, turn = np.bincount(labels), np.empty(len(labels), int)
    for label, count in enumerate(counts):
        turn[labels[order] == label] = np.arange(count)
    size = max(size, _PROBED_OF_A_CLASS * len(counts))
    drawn = np.sort(order[np.argsort(turn, kind="stable")[:size]])
    own = labels[drawn]
    return drawn, (counts[own] / np.bincount(own)[own]).astype(np.float32)


def units_of(groups: Sequence[str]) -> Indices:
    """Number the groups. An image with no group is a unit of its own."""
    first: dict[str, int] = {}
    return np.array([first.setdefault(name, at) if name else at for at, name in enumerate(groups)])


def folds_of(units: Indices) -> Indices:
    """Deal the units out to folds. If there is only one, its images are dealt out."""
    numbers = np.unique(units, return_inverse=True)[1] if np.ptp(units) else np.arange(len(units))
    return np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % _FOLDS


def out_of_fold(examples: Examples, c: float = USUAL_C, smoothing: float = 0) -> Floats:
    """Return each image's logits from a probe that saw neither it nor its unit.

    A class that such a probe had no image of gets minus infinity.
    """
    from sklearn.model_selection import GroupKFold

    count = len(examples.labels)
    units = examples.units if np.ptp(examples.units) else np.arange(count)
    folds = GroupKFold(min(_FOLDS, len(np.unique(units))), shuffle=True, random_state=0)
    logits = np.empty((count, examples.classes))
    for others, own in folds.split(units, groups=units):
        found = LinearProbe.fit(examples[others], c, smoothing).logits(examples.features[own])
        seen = np.bincount(examples.labels[others], minlength=examples.classes) > 0
        logits[own] = np.where(seen, found, -np.inf)
    return logits


def bias_shifts(logits: Floats, labels: Indices) -> Floats:
    """Return what to add to each class's logit, given ``out_of_fold`` logits.

    A probe knows a rare class's few images by heart, so new ones score far lower than they do. Each
    class's border with the largest moves to where it is as many deviations from either.
    """
    largest, shifts = np.bincount(labels).argmax(), np.zeros(logits.shape[1])
    known = np.isfinite(logits).all(axis=1)
    for label in np.setdiff1d(labels[known], largest):
        own, common = (
            logits[rows, label] - logits[rows, largest]
            for rows in (known & (labels == label), known & (labels == largest))
        )
        if len(common) > 1 and common.std():
            share = common.std() / (common.std() + max(own.std(), common.std()))
            shifts[label] = -common.mean() - share * (own.mean() - common.mean())
    return shifts


def tuned_c(examples: Examples) -> float:
    """Choose C by cross-validated log loss, for a probe whose probabilities matter."""
    drawn = np.random.default_rng(0).permutation(len(examples.labels))[:_MOST_FOR_TUNING]
    sample = examples[np.sort(drawn)]

    def loss(c: float) -> float:
        chances = softmax(out_of_fold(sample, c), axis=1)[np.arange(len(drawn)), sample.labels]
        return -float(np.log(chances + 1e-6).mean())

    return min(_TRIED_C, key=loss)
