"""The photos and their labels at one moment, and what should be labelled next."""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from featherbench.inference.predict import Label, Shipped
from featherbench.labelling.album import Album
from featherbench.labelling.sampling import Learner, Sampler
from featherbench.labelling.sides import draw_held_out, sides_of
from featherbench.labelling.table import HELD_OUT, Row, Rows
from featherbench.models.linear_probe import Indices

# A class with fewer training photos than this is sought out.
_RARE = 3
# Labels for each class.
_TO_TEACH = 3
# For a bundle that has no threshold of its own.
_WEAK_BELOW = 0.6


@dataclass
class BundleAnswers:
    """A bundle's classes, and its answers so far on the photos that had no label."""

    classes: list[str]
    has_threshold: bool
    answers: dict[str, Label] = field(default_factory=dict)
    is_whole: bool = False

    @classmethod
    def of(cls, model: Shipped) -> Self:
        return cls(model.classes, (model.rule or {}).get("sure_from") is not None)

    def is_outgrown(self, labels: int) -> bool:
        """Say whether so many training labels make the teacher the better one to suggest."""
        return labels >= _TO_TEACH * len(self.classes)

    def doubt(self, answer: Label) -> str:
        if answer.unfamiliar or answer.unsure:
            return "unfamiliar" if answer.unfamiliar else "unsure"
        is_weak = not self.has_threshold and answer.confidence < _WEAK_BELOW
        return f"{answer.confidence:.0%} sure" if is_weak else ""


@dataclass(frozen=True)
class Pool:
    """Only photos that are ``offered`` may be given to the user. Others may still teach."""

    album: Album
    sampler: Sampler
    rows: Rows
    offered: Set[str]
    bundle: BundleAnswers | None

    @cached_property
    def sides(self) -> NDArray[np.str_]:
        return sides_of(self.album, self.rows)

    @cached_property
    def free(self) -> NDArray[np.bool_]:
        return np.array([p in self.offered and p not in self.rows for p in self.album.paths], bool)

    @cached_property
    def choosable(self) -> Indices:
        return np.flatnonzero(self.free & (self.sides == "train"))

    @cached_property
    def training(self) -> dict[str, str]:
        return self.labels_in("train", "")

    @cached_property
    def _labelled(self) -> list[tuple[str, Row]]:
        """Sorted, so that no pick depends on the order in which rows came."""
        position = self.album.position
        return sorted((p, row) for p, row in self.rows.items() if row.label and p in position)

    def labels_in(self, *splits: str) -> dict[str, str]:
        return {path: row.label for path, row in self._labelled if row.split in splits}

    def positions(self, paths: Iterable[str]) -> Indices:
        return np.array([self.album.position[path] for path in paths], np.intp)

    @cached_property
    def learner(self) -> Learner | None:
        """The probe on the training labels, unless a bundle knows the classes better."""
        if self.bundle and not self.bundle.is_outgrown(len(self.training)):
            return None
        return Learner.fit(self.album, self.training)

    def waiting(self, *splits: str) -> list[int]:
        rows, position = self.rows, self.album.position
        paths = (p for p in self.offered & rows.keys() if p in position)
        found = [position[p] for p in paths if rows[p].is_waiting and rows[p].split in splits]
        return list(self.album.shuffled(found).tolist())

    def random(self, count: int) -> list[int]:
        return draw_held_out(self.album, self.sides, self.free, self.rows, count)

    def chosen(self, count: int, among: list[int] | None = None) -> list[int]:
        """Choose photos to train on: typical ones at first, and then doubtful and varied ones."""
        free = self.choosable if among is None else np.array(among, np.intp)
        listed = [p for p, row in self.rows.items() if row.split not in HELD_OUT]
        taken = self.positions([path for path in listed if path in self.album.position])
        if not self.learner:
            return self.sampler.choose(count, free, taken)
        second, first = np.partition(self.learner.chances, -2, axis=1)[:, -2:].T
        return self.sampler.choose(count, free, taken, 1 - (first - second), self._rare())

    def _rare(self) -> list[int]:
        """Return an example of each rare class, the rarest first.

        A held-out photo stands in only for a class that could not be trained at all.
        """
        counts = Counter(self.training.values())
        examples = {label: path for path, label in self.labels_in("test").items()}
        for labels in (self.labels_in("val"), self.training):
            examples |= {label: path for path, label in labels.items()}
        rare = sorted((counts[name], name) for name in examples if counts[name] < _RARE)
        return [self.album.position[examples[name]] for _, name in rare]

    def suggestions(self, photos: list[int]) -> list[list[str]]:
        """Return each photo's likeliest classes, of which there are none at the very start.

        The validation labels help here, since the user has the last word. They choose no photo.
        """
        if self.learner and (
            adviser := Learner.fit(self.album, self.labels_in("train", "", "val"))
        ):
            chances = self.sampler.with_neighbours(photos, adviser)
            return [[adviser.classes[n] for n in np.argsort(-own)[:3]] for own in chances]
        answers = self.bundle.answers if self.bundle else {}
        said = (answers.get(self.album.paths[at]) for at in photos)
        return [[answer.prediction] if answer else [] for answer in said]

    def troubles(self) -> dict[int, str]:
        """Say what is wrong with the bundle's answer, for each photo that may be chosen."""
        found: dict[int, str] = {}
        if not (bundle := self.bundle):
            return found
        for at in self.choosable.tolist():
            if answer := bundle.answers.get(self.album.paths[at]):
                said, teacher = answer.prediction, self.learner
                # A class that has been renamed or merged since is no disagreement.
                differs = teacher and said in teacher.classes and said != teacher.answers[at]
                if reason := bundle.doubt(answer) or ("disputed" if differs else ""):
                    found[at] = reason
        return found
