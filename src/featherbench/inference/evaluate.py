"""Scoring a bundle on labelled photos. Nothing here imports torch or needs a study."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.core.requirements import RequireConfig
from featherbench.core.terminal import progress
from featherbench.data.images import UnreadableImageError, load_pixels, resize, upright_rgb
from featherbench.data.listing import AS_FOUND, Content, Listing, Reading
from featherbench.data.sources import open_source
from featherbench.data.store import Example
from featherbench.inference.bundle import (
    Bundle,
    load_bundle,
    open_bundle,
)
from featherbench.inference.predict import Answer, Predictor
from featherbench.runs.evaluation import Evaluation, RequirementCheck, Share, outcomes_of
from featherbench.runs.predictions import Indices, Predictions
from featherbench.stats.paired import Comparison, compare, unit_numbers

Names = NDArray[np.object_]


class LabelledAnswer(NamedTuple):
    example: Example
    answer: Answer


@dataclass(frozen=True)
class Against:
    """The other bundle. ``comparison`` is the first bundle's top-1 minus this one's."""

    model: str
    evaluation: Evaluation
    comparison: Comparison


@dataclass(frozen=True)
class PhotoResults:
    """A bundle's results on labelled photos.

    ``evaluation`` is of all the photos, and ``requirements`` of those new to the bundle.

    What an older bundle cannot tell is ``None``. ``unreadable`` maps an id to a reason.
    """

    model: str
    evaluation: Evaluation
    unsure: float | None
    unfamiliar: float | None
    requirements: list[RequirementCheck]
    against: Against | None
    trained_on: list[str] | None
    validated_on: list[str] | None
    unreadable: dict[str, str]
    warnings: list[str]
    rows: list[LabelledAnswer]

    @property
    def met(self) -> bool:
        """A requirement that these photos cannot measure does not count as met."""
        return all(each.met for each in self.requirements)

    @property
    def predictions(self) -> list[dict[str, Any]]:
        """A row for each photo, in the form that ``compare`` reads."""
        grouped = any(example.group for example, _ in self.rows)
        return [
            {"id": example.id, "label": example.label, **answer._asdict()}
            | ({"group": example.group} if grouped else {})
            for example, answer in self.rows
        ]

    def as_json(self) -> dict[str, Any]:
        own, other = self.evaluation, self.against
        return {
            "model": self.model,
            "n": own.accuracy.n,
            "top1": own.accuracy.value,
            "top1_interval": own.accuracy.interval,
            "balanced_accuracy": own.scores.balanced_accuracy,
            "recall": _values(own.recalls),
            "recall_interval": {name: each.interval for name, each in own.recalls.items()},
            "precision": _values(own.precisions),
            "classes": list(own.recalls),
            "confusion": own.confusion.tolist(),
            "unsure": self.unsure,
            "accuracy_when_sure": None if self.unsure is None else own.when_sure.value,
            "unfamiliar": self.unfamiliar,
            "requirements": [each.model_dump() for each in self.requirements],
            "met": self.met,
            "against": other
            and {"model": other.model, "top1": other.evaluation.accuracy.value}
            | {
                "recall": {name: other.evaluation.recalls[name].value for name in own.classes},
                **asdict(other.comparison),
            },
            "trained_on": self.trained_on,
            "validated_on": self.validated_on,
            "unreadable": list(self.unreadable),
            "warnings": self.warnings,
            "predictions": self.predictions,
        }


def _values(shares: dict[str, Share]) -> dict[str, float | None]:
    return {name: share.value for name, share in shares.items()}


@dataclass(frozen=True)
class _Labelled:
    """A bundle's answer on one photo.

    ``seen`` is the split, train or val, in which the bundle's study held a copy of the photo.
    """

    answer: Answer
    seen: str | None
    digest: bytes


@dataclass(frozen=True)
class _Model:
    folder: Path
    bundle: Bundle
    predictor: Predictor

    @classmethod
    def open(cls, folder: Path) -> Self:
        bundle = load_bundle(folder)
        return cls(folder, bundle, Predictor(open_bundle(folder)))

    def label(self, listing: Listing) -> list[_Labelled | str]:
        """Return the answer that ``predict`` gives for each photo, or why it cannot be read."""
        found = []
        with progress("Labelling", len(listing.items)) as advance:
            for result in self.predictor.in_batches(self._batch, [c for _, c in listing.items]):
                found.append(result)
                advance(1)
        return found

    def _batch(self, contents: Sequence[Content]) -> list[_Labelled | str]:
        read = [self._pixels(content) for content in contents]
        pixels = [each for each in read if not isinstance(each, str)]
        known = self.bundle.fingerprints
        seen = known.find(pixels) if known and pixels else None
        labelled = (
            _Labelled(answer, seen[at] if seen else None, hashlib.sha256(image.tobytes()).digest())
            for at, (image, answer) in enumerate(
                zip(pixels, self.predictor.answers(pixels), strict=True)
            )
        )
        return [each if isinstance(each, str) else next(labelled) for each in read]

    def _pixels(self, content: Content) -> NDArray[np.uint8] | str:
        shape = self.predictor.shipped.shape
        if not isinstance(content, Path):
            return resize(upright_rgb(Image.fromarray(content), shape.levels), shape)
        try:
            return load_pixels(content, shape)
        except UnreadableImageError as error:
            return error.reason


@dataclass(frozen=True)
class _Scored:
    """One bundle's answers on the photos that could be read."""

    model: _Model
    labels: Names
    units: Indices
    predicted: Names
    unsure: NDArray[np.bool_]
    seen: Names

    @classmethod
    def of(cls, model: _Model, examples: list[Example], found: list[_Labelled]) -> Self:
        return cls(
            model,
            np.array([example.label for example in examples], dtype=object),
            unit_numbers([example.group for example in examples], len(examples)),
            np.array([each.answer.prediction for each in found], dtype=object),
            np.array([each.answer.unsure for each in found]),
            np.array([each.seen or "" for each in found], dtype=object),
        )

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.labels == self.predicted)

    def evaluation(self, classes: list[str]) -> Evaluation:
        """Score all the photos. ``classes`` gains any further label or answer at its end."""
        classes = [*classes, *sorted({*self.labels, *self.predicted} - set(classes))]
        index = {name: position for position, name in enumerate(classes)}
        labels, predicted = (np.array([index[n] for n in c]) for c in (self.labels, self.predicted))
        # Of the label's rank, a bundle's answer tells only whether it is the first.
        ranks = np.where(self.correct, 1, len(classes))
        answers = Predictions(classes, [], labels, predicted, np.ones(len(labels)), ranks)
        found = Evaluation.of(answers, self.unsure, self.units, RequireConfig())
        return found.model_copy(update={"scores": found.scores.model_copy(update={"top5": None})})

    def outcomes(self, require: RequireConfig) -> list[RequirementCheck]:
        """Check the requirements on the photos that are new to the bundle.

        The others would pass any gate.
        """
        new = self.seen == ""
        columns = self.labels[new], self.predicted[new], self.unsure[new], self.units[new]
        return outcomes_of(require, *columns)


def evaluate(
    folder: Path,
    photos: Path,
    against: Path | None = None,
    flags: RequireConfig | None = None,
    reading: Reading = AS_FOUND,
) -> PhotoResults:
    """Evaluate a bundle on labelled photos.

    ``flags`` adds to the bundle's own requirements. It moves none of the bundle's thresholds.
    """
    models = [_Model.open(each) for each in (folder, against) if each is not None]
    bundle = models[0].bundle
    required = [bundle.rule.require] if bundle.rule else []
    required += [flags.checked(bundle.classes)] if flags else []
    with open_source(photos, reading=reading) as listing:
        names = sorted({example.label for example, _ in listing.items})
        warnings = [*listing.notes, *(w for m in models for w in _class_warnings(m, photos, names))]
        results = [model.label(listing) for model in models]
    examples, found, unreadable = _readable(listing, results, photos)
    ours, *theirs = (_Scored.of(m, examples, own) for m, own in zip(models, found, strict=True))

    evaluation = ours.evaluation(bundle.classes)
    flagged = 100 * float(np.mean([each.answer.unfamiliar for each in found[0]]))
    warnings += _photo_warnings(examples, found[0], bundle.classes)
    outcomes = list(dict.fromkeys(each for own in required for each in ours.outcomes(own)))
    for scored in (ours, *theirs):
        warnings += _seen_warnings(scored, examples, gated=scored is ours and bool(outcomes))
    if lacks := models[0].predictor.shipped.lacks:
        warnings.append(lacks)
    can_flag = bundle.unfamiliar is not None and not bundle.unfamiliar.reason
    return PhotoResults(
        model=bundle.provenance.model,
        evaluation=evaluation,
        unsure=evaluation.declined if bundle.rule else None,
        unfamiliar=flagged if can_flag else None,
        requirements=outcomes,
        against=_against(ours, theirs[0], evaluation.classes) if theirs else None,
        trained_on=_ids(examples, ours.seen == "train") if bundle.fingerprints else None,
        validated_on=_ids(examples, ours.seen == "val") if bundle.fingerprints else None,
        unreadable=unreadable,
        warnings=warnings,
        rows=[
            LabelledAnswer(example, each.answer)
            for example, each in zip(examples, found[0], strict=True)
        ],
    )


def _readable(
    listing: Listing, results: list[list[_Labelled | str]], photos: Path
) -> tuple[list[Example], list[list[_Labelled]], dict[str, str]]:
    """Return the photos that every bundle labelled, the answers, and why the others failed."""
    examples, unreadable = [], {}
    found: list[list[_Labelled]] = [[] for _ in results]
    for (example, _), *own in zip(listing.items, *results, strict=True):
        if reasons := [each for each in own if isinstance(each, str)]:
            unreadable[example.id] = reasons[0]
            continue
        examples.append(example)
        for answers, each in zip(found, own, strict=True):
            answers.append(each)
    if not examples:
        lines = "".join(f"\n  {name}: {why}" for name, why in list(unreadable.items())[:5])
        raise FeatherbenchError(f"No image in {photos} can be read.{lines}")
    return examples, found, unreadable


def _against(ours: _Scored, theirs: _Scored, classes: list[str]) -> Against:
    return Against(
        model=theirs.model.bundle.provenance.model,
        evaluation=theirs.evaluation(classes),
        comparison=compare(ours.correct, theirs.correct, groups=ours.units),
    )


def _ids(examples: list[Example], rows: NDArray[np.bool_]) -> list[str]:
    return [examples[row].id for row in np.flatnonzero(rows)]


def _class_warnings(model: _Model, photos: Path, names: list[str]) -> list[str]:
    known = model.bundle.classes
    if not (unknown := [name for name in names if name not in known]):
        return []
    hint = suggest(unknown[0], known)
    if len(unknown) == len(names):
        raise FeatherbenchError(
            f"{photos} has the classes {some(names)}, and {model.folder} knows none of them.{hint} "
            f"Name the folders or labels as its classes are named: {some(known, 12)}."
        )
    return [f"{model.folder} does not know {some(unknown)}, so those photos count as wrong.{hint}"]


def _photo_warnings(
    examples: list[Example], found: list[_Labelled], classes: list[str]
) -> list[str]:
    warnings, present = [], {example.label for example in examples}
    if absent := [name for name in classes if name not in present]:
        warnings.append(
            f"There are no photos of {some(absent)}, whose recall is not measured. The other "
            "classes' precision may be too high without them."
        )
    copies = Counter(each.digest for each in found)
    if repeats := _ids(examples, np.array([copies[each.digest] > 1 for each in found])):
        warnings.append(
            f"{len(repeats):,} photos have an identical one here, and each is counted, which "
            f"makes the intervals too narrow: {some(repeats, 4)}."
        )
    if len(splits := sorted({example.split for example in examples} - {""})) > 1:
        warnings.append(f"The splits {some(splits)} are scored together. For one, give it alone.")
    return warnings


def _seen_warnings(scored: _Scored, examples: list[Example], gated: bool) -> list[str]:
    folder, new = scored.model.folder, scored.seen == ""
    if scored.model.bundle.fingerprints is None:
        return [
            f"{folder} does not list its training photos, so these could not be checked against "
            "them. Export it again to add the list; that trains nothing."
        ]
    warnings = [
        f"{folder} was {how} on {len(ids):,} of these {len(new):,} photos, or on copies of them, "
        f"which flatters it: {some(ids, 3)}."
        for split, how in (("train", "trained"), ("val", "validated"))
        if (ids := _ids(examples, scored.seen == split))
    ]
    if warnings and new.any():
        top1 = 100 * scored.correct[new].mean()
        warnings[-1] += f" On the other {new.sum():,}, its top-1 is {top1:.1f}%."
    if warnings and gated:
        warnings[-1] += f" Requirements are checked on new photos alone, and {new.sum():,} are new."
    return warnings
