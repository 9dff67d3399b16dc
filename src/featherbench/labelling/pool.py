"""The photos and their labels at one moment, and what should be labelled next."""

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from featherbench.inference.predict import Label
from featherbench.labelling.album import Album
from featherbench.labelling.sampling import Learner, Sampler
from featherbench.labelling.sides import draw_held_out, sides_of
from featherbench.labelling.table import Rows
from featherbench.models.linear_probe import Indices

# A class with fewer training photos than this is sought out.
_RARE = 3
# With fewer labels than this for each of a bundle's classes, the bundle knows better.
_TO_TEACH = 3
# For a bundle that has no threshold of its own.
_UNSURE_BELOW = 0.6


@dataclass(frozen=True)
class Shipped:
    """A bundle's classes, and its answers so far on the photos with no label."""

    classes: list[str]
    has_threshold: bool
    answers: dict[str, Label]


@dataclass(frozen=True)
class Pool:
    """Only photos that are ``offered`` may be given to the user. Others may still teach."""

    album: Album
    sampler: Sampler
    rows: Rows
    offered: Set[str]
    shipped: Shipped | None

    @cached_property
    def sides(self) -> NDArray[np.str_]:
        return sides_of(self.album, self.rows)

    @cached_property
    def free(self) -> NDArray[np.bool_]:
        return np.array([p in self.offered and p not in self.rows for p in self.album.paths], bool)

    @cached_property
    def training(self) -> dict[str, str]:
        return self.labels_in("train", "")

    def labels_in(self, *splits: str) -> dict[str, str]:
        return {
            path: row.label
            for path, row in self.rows.items()
            if row.label and row.split in splits and path in self.album.position
        }

    def positions(self, paths: Mapping[str, object] | list[str]) -> Indices:
        return np.array([self.album.position[path] for path in paths], np.intp)

    @cached_property
    def learner(self) -> Learner | None:
        """The probe on the training labels, unless a bundle knows the classes better."""
        if self.shipped and len(self.training) < _TO_TEACH * len(self.shipped.classes):
            return None
        return Learner.fit(self.album, self.training)

    def waiting(self, *splits: str) -> list[int]:
        rows, position = self.rows, self.album.position
        paths = (p for p in self.offered & rows.keys() if p in position)
        found = [position[p] for p in paths if rows[p].is_waiting and rows[p].split in splits]
        return sorted(found, key=self.album.order.__getitem__)

    def random(self, count: int) -> list[int]:
        return draw_held_out(self.album, self.sides, self.free, self.rows, count)

    def chosen(self, count: int, among: Indices | None = None) -> list[int]:
        """Choose photos to train on: typical ones at first, and then doubtful and varied ones."""
        free = np.flatnonzero(self.free & (self.sides == "train")) if among is None else among
        listed = [p for p, row in self.rows.items() if row.split not in ("val", "test")]
        taken = self.positions([path for path in listed if path in self.album.position])
        if not self.learner:
            return self.sampler.choose(count, free, taken)
        second, first = np.partition(self.learner.chances, -2, axis=1)[:, -2:].T
        return self.sampler.choose(count, free, taken, 1 - (first - second), self._rare())

    def _rare(self) -> Indices:
        """Return an example of each rare class, the rarest first.

        A held-out photo stands in only for a class that could not be trained at all.
        """
        counts = Counter(self.training.values())
        examples = {label: path for path, label in self.labels_in("test").items()}
        for labels in (self.labels_in("val"), self.training):
            examples |= {label: path for path, label in labels.items()}
        rare = sorted((counts[name], name) for name in examples if counts[name] < _RARE)
        return self.positions([examples[name] for _, name in rare])

    def suggestions(self, at: int) -> list[str]:
        """Return a photo's likeliest classes, of which there are none at the very start."""
        if self.learner:
            return [self.learner.classes[n] for n in np.argsort(-self.learner.chances[at])[:3]]
        answer = self.shipped and self.shipped.answers.get(self.album.paths[at])
        return [answer.prediction] if answer else []

    @cached_property
    def troubles(self) -> dict[int, str]:
        """Say what is wrong with the bundle's answer, for each photo that may be chosen."""
        found: dict[int, str] = {}
        if not (shipped := self.shipped):
            return found
        known = set(self.learner.classes if self.learner else ())
        for at in np.flatnonzero(self.free & (self.sides == "train")).tolist():
            if not (answer := shipped.answers.get(self.album.paths[at])):
                continue
            said = answer.prediction
            doubts = answer.unsure if shipped.has_threshold else answer.confidence < _UNSURE_BELOW
            reasons = ["unfamiliar"] * answer.unfamiliar + ["unsure"] * doubts
            if self.learner and said in known and said != self.learner.answers[at]:
                reasons.append(f"model says {said}")
            if reasons:
                found[at] = ", ".join(reasons)
        return found

    def troubling(self, count: int) -> list[int]:
        return self.chosen(count, np.array(list(self.troubles), np.intp))
