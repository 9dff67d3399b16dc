"""Active learning: which photos are worth labelling, by the teacher's features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.special import softmax

from featherbench.labelling.album import Album
from featherbench.models.linear_probe import (
    Examples,
    Floats,
    Indices,
    LinearProbe,
    probe_sample,
    tuned_c,
)

# Tuning the probe for each sheet would take seconds, and chooses no better.
_C, _MOST_FITTED = 30, 1500
_DIMENSIONS, _FOR_DIRECTIONS = 64, 1000
_EXPLORED = 0.1
_MOST_CANDIDATES, _DOUBTFUL = 1500, 3
_GROUP_SIZE = 3
_NEIGHBOURS, _NEIGHBOURS_SAY = 10, 0.4


@dataclass(frozen=True)
class Learner:
    """The teacher's probe on an album's photos, fitted to ``labels`` at the positions ``known``."""

    album: Album
    classes: list[str]
    known: Indices
    labels: Indices
    probe: LinearProbe

    @classmethod
    def fit(cls, album: Album, labels: Mapping[str, str], tuned: bool = False) -> Self | None:
        """Fit a probe to the labels of the photos that are read, if they have two classes."""
        paths = sorted(path for path in labels if path in album.position)
        classes = sorted({labels[path] for path in paths})
        if len(classes) < 2:
            return None
        number = {name: at for at, name in enumerate(classes)}
        known = np.array([album.position[path] for path in paths])
        numbers = np.array([number[labels[path]] for path in paths])
        drawn, weights = probe_sample(numbers, 0, len(paths) if tuned else _MOST_FITTED)
        features = album.features[known[drawn]]
        examples = Examples.of(features, numbers[drawn], len(classes), weights=weights)
        return cls(
            album,
            classes,
            known,
            numbers,
            LinearProbe.fit(examples, tuned_c(examples) if tuned else _C),
        )

    @cached_property
    def chances(self) -> Floats:
        """Each photo's probability of each class."""
        return np.asarray(softmax(self.probe.logits(self.album.features), axis=1))

    @cached_property
    def answers(self) -> list[str]:
        return [self.classes[number] for number in self.chances.argmax(axis=1)]


class Sampler:
    """A chooser of photos from an album. Nearness is measured in its main directions."""

    def __init__(self, album: Album) -> None:
        self.album = album
        sample = album.features[album.shuffled()[:_FOR_DIRECTIONS]]
        centre = sample.mean(0)
        away = sample - centre
        directions = np.linalg.eigh(away.T @ away)[1][:, -_DIMENSIONS:]
        points = album.features @ directions - centre @ directions
        self.points = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)

    def choose(
        self,
        count: int,
        free: Indices,
        taken: Indices,
        doubt: Floats | None = None,
        rare: Sequence[int] = (),
    ) -> list[int]:
        """Choose among ``free`` the photos that best stand for those unlike any ``taken``.

        With ``doubt``, most come from the doubtful ones. ``rare`` has examples of classes to seek.
        """
        free = self.album.shuffled(free)
        units, chosen = self.album.units, list[int]()
        for example in rare[: (count + 3) // 4]:
            if len(others := free[~np.isin(units[free], units[[example, *chosen]])]):
                chosen.append(int(others[(self.points[others] @ self.points[example]).argmax()]))
        # A probe may be quite sure of photos that fit no class, so some are chosen without it.
        typical = count if doubt is None else len(chosen) + int(_EXPLORED * count)
        while len(chosen) < count and len(free := free[~np.isin(free, chosen)]):
            if doubt is None or len(chosen) < typical:
                wanted, among = typical - len(chosen), free[:_MOST_CANDIDATES]
                weights: Floats = np.ones(len(among))
            else:
                wanted = count - len(chosen)
                most = min(max(_DOUBTFUL * wanted, len(free) // 10), _MOST_CANDIDATES)
                among = free[np.argsort(-doubt[free], kind="stable")[:most]]
                weights = doubt[among]
            wanted = min(wanted, _MOST_CANDIDATES // _DOUBTFUL)
            chosen += self._covering(wanted, among, weights, np.array([*taken, *chosen], np.intp))
        return chosen

    def _covering(self, count: int, among: Indices, weights: Floats, known: Indices) -> list[int]:
        """Greedily add the photo that brings the most weight nearer to a known one."""
        kernel = self._kernel(among, among)
        covered = self._kernel(among, known).max(axis=1, initial=0)
        chosen: list[int] = []
        for _ in range(min(count, len(among))):
            gains = np.maximum(kernel - covered, 0) @ weights.astype(np.float32)
            gains[chosen] = -1
            chosen.append(best := int(gains.argmax()))
            covered = np.maximum(covered, kernel[best])
        return [int(among[at]) for at in chosen]

    def _kernel(self, ours: Indices, theirs: Indices) -> Floats:
        kernel = np.exp(2 * (self.points[ours] @ self.points[theirs].T - 1))
        kernel[self.album.units[ours, None] == self.album.units[theirs]] = 1
        return np.asarray(kernel)

    def with_neighbours(self, photos: list[int], learner: Learner) -> Floats:
        """Blend each photo's chances with those of the nearest others, labelled or not."""
        chances = learner.chances.copy()
        chances[learner.known] = np.eye(len(learner.classes))[learner.labels]
        nearness = self.points[photos] @ self.points.T
        nearness[np.arange(len(photos)), photos] = -np.inf
        nearest = np.argsort(-nearness, axis=1)[:, :_NEIGHBOURS]
        weights = softmax(_NEIGHBOURS * np.take_along_axis(nearness, nearest, 1), axis=1)
        theirs = np.einsum("pn,pnc->pc", weights, chances[nearest])
        return np.asarray(chances[photos] + _NEIGHBOURS_SAY * theirs)

    def groups(self, photos: list[int]) -> list[list[int]]:
        """Gather like photos, with the largest group first."""
        if len(photos) < 2:
            return [photos]
        tree = linkage(self.points[photos], "ward")
        numbers = fcluster(tree, max(2, len(photos) // _GROUP_SIZE), "maxclust")
        found = (np.array(photos)[numbers == number].tolist() for number in np.unique(numbers))
        return sorted(found, key=len, reverse=True)

    def strange(self, photos: list[int], known: Indices) -> list[bool]:
        """Mark the photos that are further from any ``known`` one than those usually are."""
        if len(known) < 2:
            return [False] * len(photos)
        some = known[:: len(known) // 200 + 1]
        usual = np.partition(self.points[some] @ self.points[known].T, -2, axis=1)[:, -2]
        nearest = (self.points[photos] @ self.points[known].T).max(axis=1)
        return list((nearest < np.percentile(usual, 5)).tolist())
