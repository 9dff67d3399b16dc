"""The teacher at work on one dataset: a probe for each fold, and the lessons made from it."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featherbench.core.errors import some
from featherbench.core.files import atomic_file, json_sha256
from featherbench.core.layout import Layout
from featherbench.data.copies import find_copies
from featherbench.data.split_file import load_split
from featherbench.data.store import open_store
from featherbench.models.records import Teaching
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import HeldOut
from featherbench.teacher.embedded import Embedded, labelled, unlabelled
from featherbench.teacher.features import Features
from featherbench.teacher.lesson import write_lesson
from featherbench.teacher.probe import Examples, Probe


class Workload(NamedTuple):
    """The seconds are those still to spend on embedding."""

    labelled_seconds: float = 0
    unlabelled: int = 0
    unlabelled_seconds: float = 0

    @property
    def seconds(self) -> float:
        return self.labelled_seconds + self.unlabelled_seconds


class Tutor:
    """Nothing is embedded or fitted until it is asked for, and then it is kept on disk."""

    def __init__(self, layout: Layout, dataset: str, teaching: Teaching, device: str) -> None:
        self.store, self._split = open_store(layout.dataset(dataset)), layout.split(dataset)
        self.features = Features(teaching.teacher, layout, device)
        self.labelled = labelled(self.features, self.store)
        self.unlabelled = unlabelled(self.features, self.store, teaching)

    @cached_property
    def own(self) -> Embedded:
        return self.labelled.open()

    @cached_property
    def further(self) -> Embedded | None:
        return self.unlabelled.open() if self.unlabelled else None

    @cached_property
    def copies(self) -> list[int]:
        """The further photos that copy a labelled one.

        With folds, any labelled image is held out by some run, and a copy of a training image adds
        nothing. So all are left out, whatever the split.
        """
        if not self.further:
            return []
        return sorted({at for at, _ in find_copies(self.further.signatures, self.own.signatures)})

    @property
    def kept(self) -> NDArray[np.intp]:
        return np.delete(np.arange(len(self.further.ids) if self.further else 0), self.copies)

    @property
    def notes(self) -> list[str]:
        if not (further := self.further):
            return []
        left_out = {
            "copy a validation, test or training image": [further.ids[at] for at in self.copies],
            "cannot be read": further.unreadable,
        }
        return [
            f"Unlabelled photos that {why} are left out: {len(names):,}, such as {some(names[:3])}."
            for why, names in left_out.items()
            if names
        ]

    def workload(self) -> Workload:
        _, seconds = self.labelled.estimate()
        return Workload(seconds, *(self.unlabelled.estimate() if self.unlabelled else (0, 0)))

    def probe(self, seed: int) -> Probe:
        """Fitted and tuned on the training images of this seed's runs, and on no others."""
        file = self._place(seed, "probes", ".npz")
        if not file.exists():
            probe = Probe.fit(self._training(seed))
            with atomic_file(file) as partial, partial.open("wb") as opened:
                np.savez(opened, weight=probe.weight, bias=probe.bias)
        with np.load(file) as arrays:
            return Probe(**arrays)

    def predictions(self, seed: int, split: HeldOut) -> Predictions:
        store, rows = self.store, self._rows(seed, split)
        logits = self.probe(seed).logits(self.own.features[rows])
        ids = [store.ids[row] for row in rows]
        return Predictions.from_logits(store.info.classes, ids, store.labels[rows], logits)

    def lesson(self, seed: int) -> Path:
        further = self.further
        file = self._place(seed, "lessons", f"-{further.folder.name if further else ''}.npy")
        if not file.exists():
            rows, training = self._rows(seed, "train"), self._training(seed)
            more = further.features if further else training.features[:0]
            numbers = np.concatenate([rows, self.store.info.count + self.kept])
            write_lesson(file, numbers, self.probe(seed), training, more, self.kept)
        return file

    def _rows(self, seed: int, split: str) -> NDArray[np.int64]:
        return load_split(self._split, self.store, seed)[split]

    def _training(self, seed: int) -> Examples:
        store, rows = self.store, self._rows(seed, "train")
        examples = [store.examples[row] for row in rows]
        return Examples.of(examples, self.own.features[rows], store.info.classes)

    def _place(self, seed: int, kind: str, ending: str) -> Path:
        examples = self.store.examples
        own = [
            (r, examples[r].label, examples[r].group) for r in self._rows(seed, "train").tolist()
        ]
        name = json_sha256(own)[:16]
        return self.own.folder / kind / f"{name}{ending}"
