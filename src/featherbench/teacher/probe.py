"""A logistic regression on the teacher's features, tuned by cross-validation."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from featherbench.data.store import Example
from featherbench.stats.paired import unit_numbers

Floats = NDArray[np.floating]
Indices = NDArray[np.integer]

_FOLDS = 5
# scikit-learn's C, for centred features of mean length 1.
_LOOSENESS = (1, 3, 10, 30, 100, 1000)
_MOST_FOR_TUNING = 4000
_NEVER = -1e4  # The logit of a class that had no image.


@dataclass(frozen=True)
class Examples:
    """``labels`` are below ``classes``. Images of one unit may be alike, so share a fold."""

    features: Floats
    labels: Indices
    units: Indices
    classes: int

    @classmethod
    def of(cls, examples: Sequence[Example], features: Floats, classes: list[str]) -> Self:
        index = {name: position for position, name in enumerate(classes)}
        labels = np.array([index[example.label] for example in examples])
        units = unit_numbers([example.group for example in examples], len(examples))
        return cls(features, labels, units, len(classes))

    def __getitem__(self, rows: Indices) -> "Examples":
        return Examples(self.features[rows], self.labels[rows], self.units[rows], self.classes)


@dataclass(frozen=True)
class Probe:
    weight: Floats
    bias: Floats

    @classmethod
    def fit(cls, examples: Examples, looseness: float | None = None) -> Self:
        """With no ``looseness``, it is tuned on these examples and no others."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        features, seen = np.asarray(examples.features), np.unique(examples.labels)
        weight = np.zeros((examples.classes, features.shape[1]), np.float32)
        bias = np.full(examples.classes, _NEVER, np.float32)
        bias[seen] = 0
        if len(seen) > 1:
            centre = features.mean(0)
            scale = max(np.sqrt(features.var(0).sum()), 1e-12)
            model = LogisticRegression(C=looseness or _tuned(examples), max_iter=200)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit((features - centre) / scale, examples.labels)
            own = seen[-len(model.coef_) :]  # Two classes share one row.
            weight[own] = model.coef_ / scale
            bias[own] = model.intercept_ - weight[own] @ centre
        return cls(weight, bias)

    def logits(self, features: Floats) -> Floats:
        return features @ self.weight.T + self.bias


def out_of_fold(examples: Examples, looseness: float | None = None) -> Floats:
    """Each image's probabilities, from a probe that saw neither it nor its unit."""
    from scipy.special import softmax
    from sklearn.model_selection import GroupKFold

    looseness, count = looseness or _tuned(examples), len(examples.labels)
    units = examples.units if np.ptp(examples.units) else np.arange(count)
    folds = GroupKFold(min(_FOLDS, len(np.unique(units))), shuffle=True, random_state=0)
    logits = np.empty((count, examples.classes))
    for others, own in folds.split(units, groups=units):
        logits[own] = Probe.fit(examples[others], looseness).logits(examples.features[own])
    return softmax(logits, axis=1)


def _tuned(examples: Examples) -> float:
    """By log loss, since a student learns the probabilities and not only the answers."""
    drawn = np.random.default_rng(0).permutation(len(examples.labels))[:_MOST_FOR_TUNING]
    sample = examples[np.sort(drawn)]

    def loss(looseness: float) -> float:
        chances = out_of_fold(sample, looseness)[np.arange(len(drawn)), sample.labels]
        return -float(np.log(chances + 1e-6).mean())

    return min(_LOOSENESS, key=loss)
