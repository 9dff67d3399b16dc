"""The teacher at work on a dataset: its probe, its soft targets, and the ``teacher`` stage."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from featherbench.core.config import Config
from featherbench.core.errors import note, some
from featherbench.core.files import atomic_file, json_sha256
from featherbench.core.layout import Layout
from featherbench.data.duplicates import find_copies
from featherbench.data.store import load_split, open_store
from featherbench.models.records import Teaching
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import (
    TEACHER_FILE,
    HeldOut,
    TeacherResult,
    predictions_file,
    teacher_run,
)
from featherbench.teacher.embeddings import Embeddings, FeatureCache, labelled, unlabelled
from featherbench.teacher.identity import TeacherInput
from featherbench.teacher.probe import Examples, Floats, Indices, Probe

# A labelled image's target is this much its label, and the rest the teacher's view.
_LABELS_SHARE = 0.5
_BLOCK = 1024


def write_soft_targets(
    file: Path, rows: Indices, probe: Probe, training: Examples, further: Floats, kept: Indices
) -> None:
    """A record for each training image, and then for each ``kept`` row of ``further``.

    ``row`` numbers the image, with the further photos following on from the store's. ``target``
    holds the classes' probabilities, and ``features`` the teacher's, centred and of length 1.
    """
    from scipy.special import softmax

    count, width = training.features.shape
    fields = [("row", "<i8"), ("target", "<f4", training.classes), ("features", "<f2", width)]
    centre = training.features.mean(0)

    def records(start: int, features: Floats, labels: Indices | None) -> bytes:
        block = np.zeros(len(features), fields)
        block["row"] = rows[start : start + len(block)]
        block["target"] = softmax(probe.logits(features), axis=1)
        if labels is not None:
            block["target"] *= 1 - _LABELS_SHARE
            block["target"][np.arange(len(block)), labels] += _LABELS_SHARE
        away = features - centre
        block["features"] = away / np.maximum(np.linalg.norm(away, axis=1, keepdims=True), 1e-12)
        return block.tobytes()

    header = {"descr": np.dtype(fields).descr, "fortran_order": False, "shape": (len(rows),)}
    with atomic_file(file) as partial, partial.open("wb") as opened:
        np.lib.format.write_array_header_1_0(opened, header)
        opened.write(records(0, training.features, training.labels))
        for start in range(0, len(kept), _BLOCK):
            opened.write(records(count + start, further[kept[start : start + _BLOCK]], None))


def open_soft_targets(file: Path) -> NDArray[Any]:
    return np.load(file, mmap_mode="r")


class Workload(NamedTuple):
    """The seconds are those still to spend on embedding."""

    labelled_seconds: float = 0
    unlabelled: int = 0
    unlabelled_seconds: float = 0

    @property
    def seconds(self) -> float:
        return self.labelled_seconds + self.unlabelled_seconds


class ProbedTeacher:
    """Nothing is embedded or fitted until it is asked for, and then it is kept on disk."""

    def __init__(self, layout: Layout, dataset: str, teaching: Teaching, device: str) -> None:
        self.store, self._split = open_store(layout.dataset(dataset)), layout.split(dataset)
        self.features = FeatureCache(teaching.teacher, layout, device)
        self.labelled = labelled(self.features, self.store)
        self.unlabelled = unlabelled(self.features, self.store, teaching)

    @cached_property
    def own(self) -> Embeddings:
        return self.labelled.open()

    @cached_property
    def further(self) -> Embeddings | None:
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
            write_soft_targets(file, numbers, self.probe(seed), training, more, self.kept)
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


def examine(layout: Layout, dataset: str) -> TeacherResult:
    if not (teaching := TeacherInput.load(layout.teacher_input).teaching):
        return TeacherResult()
    from featherbench.teacher.label_issues import find_label_issues

    params = Config.load(layout.root)
    tutor = ProbedTeacher(layout, dataset, teaching, params.compute.device)
    for seed in params.study.seeds:
        for split in get_args(HeldOut):
            file = predictions_file(teacher_run(layout, dataset, seed), split)
            tutor.predictions(seed, split).save(file)
    result = TeacherResult(
        model=teaching.teacher.model,
        unlabelled=len(tutor.kept),
        suspects=find_label_issues(tutor.store.examples, tutor.own.features),
        notes=tutor.notes,
    )
    for text in result.notes:
        note(f"{dataset}: {text}")
    note(
        f"{dataset}: the teacher is done. Images embedded now, the rest being cached: "
        f"{tutor.features.embedded:,}; further photos labelled: {result.unlabelled:,}; "
        f"labels that it doubts: {len(result.suspects):,}."
    )
    return result


def score_teacher(layout: Layout, dataset: str) -> None:
    examine(layout, dataset).save(layout.teacher(dataset) / TEACHER_FILE)
