"""The teacher at work on a dataset: its probe, its soft targets, and the ``teacher`` stage."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from featherbench.core.config import Config
from featherbench.core.errors import note, some
from featherbench.core.files import atomic_file, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.terminal import detail, spending
from featherbench.data.duplicates import identical
from featherbench.data.related import find_related
from featherbench.data.store import Example, load_split, open_store
from featherbench.models.linear_probe import Examples, Floats, Indices, LinearProbe, tuned_c
from featherbench.models.records import Teaching
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import (
    TEACHER_FILE,
    HeldOut,
    TeacherResult,
    predictions_file,
    teacher_run,
)
from featherbench.teacher.embeddings import (
    Embeddings,
    FeatureCache,
    labelled_cache,
    unlabelled_cache,
)
from featherbench.teacher.identity import TeacherInput
from featherbench.teacher.label_issues import find_label_issues

# A labelled image's target is this much its label, and the rest the teacher's view.
_LABELS_SHARE = 0.5
_BLOCK = 1024


@spending("teacher")
def score_teacher(layout: Layout, dataset: str) -> TeacherResult:
    """Run the ``teacher`` stage: save the teacher's predictions, and the labels that it doubts."""
    result = TeacherResult()
    if teaching := TeacherInput.load(layout.teacher_input).teaching:
        config = Config.load(layout.root)
        teacher = ProbedTeacher(layout, dataset, teaching, config.compute.device)
        for seed in config.study.seeds:
            for split in get_args(HeldOut):
                file = predictions_file(teacher_run(layout, dataset, seed), split)
                teacher.predictions(seed, split).save(file)
        result = TeacherResult(
            model=teaching.teacher.model,
            unlabelled=len(teacher.kept),
            suspects=find_label_issues(teacher.store.examples, teacher.labelled.features),
            notes=teacher.notes,
        )
        for text in result.notes:
            note(f"{dataset}: {text}")
        detail(
            f"{dataset}: the teacher is done. Images embedded now, the rest being cached: "
            f"{teacher.features.embedded:,}; further photos labelled: {result.unlabelled:,}; "
            f"labels that it doubts: {len(result.suspects):,}."
        )
    result.save(layout.teacher(dataset) / TEACHER_FILE)
    return result


class ProbedTeacher:
    """A frozen encoder with a linear probe for each fold.

    Nothing is embedded or fitted until it is asked for, and then it is kept on disk. ``check`` is
    called before each batch that is embedded, and may raise to stop that.
    """

    def __init__(
        self,
        layout: Layout,
        dataset: str,
        teaching: Teaching,
        device: str,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.store, self._split = open_store(layout.dataset(dataset)), layout.split(dataset)
        self.features = FeatureCache(teaching.teacher, layout, device, check)
        self.labelled_cache = labelled_cache(self.features, self.store)
        self.unlabelled_cache = unlabelled_cache(self.features, self.store, teaching)

    @cached_property
    def labelled(self) -> Embeddings:
        return self.labelled_cache.open()

    @cached_property
    def unlabelled(self) -> Embeddings | None:
        return self.unlabelled_cache.open() if self.unlabelled_cache else None

    @cached_property
    def copies(self) -> list[int]:
        """The unlabelled photos that are related to a labelled one, as a copy or a frame is.

        With folds, any labelled image is held out by some run, and a copy of a training image adds
        nothing. So all are left out, whatever the split.
        """
        if not (photos := self.unlabelled):
            return []
        store, count = self.store, self.store.info.count
        signatures = np.concatenate([self.labelled.signatures, photos.signatures])
        sets = find_related(
            [*store.examples, *(Example(name, "") for name in photos.ids)],
            signatures,
            [*map(store.info.times.get, store.ids), *photos.times],
            identical(signatures),
        ).sets
        return sorted(
            row - count for rows in sets if rows[0] < count for row in rows if row >= count
        )

    @property
    def kept(self) -> NDArray[np.intp]:
        """The unlabelled photos that a student learns from."""
        count = len(self.unlabelled.ids) if self.unlabelled else 0
        return np.delete(np.arange(count), self.copies)

    @property
    def notes(self) -> list[str]:
        if not (photos := self.unlabelled):
            return []
        left_out = {
            "copy a validation, test or training image": [photos.ids[at] for at in self.copies],
            "cannot be read": photos.unreadable,
        }
        return [
            f"Unlabelled photos that {why} are left out: {len(names):,}, such as {some(names[:3])}."
            for why, names in left_out.items()
            if names
        ]

    @spending("teacher")
    def probe(self, seed: int, with_val: bool = False) -> LinearProbe:
        """Fit and tune a probe on the images that this seed's runs, or their refits, train on."""
        rows = self._training_rows(seed, with_val)
        file = self._place(rows, "probes", ".npz")
        if not file.exists():
            examples = self._examples(rows)
            probe = LinearProbe.fit(examples, tuned_c(examples))
            with atomic_file(file) as partial, partial.open("wb") as opened:
                np.savez(opened, weight=probe.weight, bias=probe.bias)
        with np.load(file) as arrays:
            return LinearProbe(**arrays)

    def predictions(self, seed: int, split: HeldOut) -> Predictions:
        store, rows = self.store, self._rows(seed, split)
        logits = self.probe(seed).logits(self.labelled.features[rows])
        ids = [store.ids[row] for row in rows]
        return Predictions.from_logits(store.info.classes, ids, store.labels[rows], logits)

    @spending("teacher")
    def soft_targets(self, seed: int, with_val: bool = False) -> Path:
        """Return the file that this seed's students, or their refits, learn from."""
        photos, rows = self.unlabelled, self._training_rows(seed, with_val)
        file = self._place(rows, "targets", f"-{photos.folder.name if photos else ''}.npy")
        if not file.exists():
            probe, training = self.probe(seed, with_val), self._examples(rows)
            more = photos.features if photos else training.features[:0]
            numbers = np.concatenate([rows, self.store.info.count + self.kept])
            _write_soft_targets(file, numbers, probe, training, more, self.kept)
        return file

    def _rows(self, seed: int, split: str) -> NDArray[np.int64]:
        return load_split(self._split, self.store, seed)[split]

    def _training_rows(self, seed: int, with_val: bool) -> NDArray[np.int64]:
        rows = self._rows(seed, "train")
        return np.union1d(rows, self._rows(seed, "val")) if with_val else rows

    def _examples(self, rows: NDArray[np.int64]) -> Examples:
        store = self.store
        features, groups = self.labelled.features[rows], [store.groups[row] for row in rows]
        return Examples.of(features, store.labels[rows], len(store.info.classes), groups)

    def _place(self, rows: NDArray[np.int64], kind: str, ending: str) -> Path:
        examples = self.store.examples
        name = json_sha256([(n, examples[n].label, examples[n].group) for n in rows.tolist()])
        return self.labelled.folder / kind / f"{name[:16]}{ending}"


def open_soft_targets(file: Path) -> NDArray[Any]:
    return np.load(file, mmap_mode="r")


def _write_soft_targets(
    file: Path,
    rows: Indices,
    probe: LinearProbe,
    training: Examples,
    unlabelled: Floats,
    kept: Indices,
) -> None:
    """Write a record for each training image, then each ``kept`` row of ``unlabelled``.

    ``row`` numbers the image, with the unlabelled photos following on from the store's. ``target``
    holds the classes' probabilities, and ``features`` the teacher's, centred and of length 1.
    """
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
            opened.write(records(count + start, unlabelled[kept[start : start + _BLOCK]], None))
