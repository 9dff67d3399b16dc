"""Scoring a bundle on labelled photos. Nothing here imports torch or needs a study."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.core.requirements import RequireConfig
from featherbench.core.terminal import progress
from featherbench.data.checks import linked_rows
from featherbench.data.columns import UnlabelledError
from featherbench.data.duplicates import describe, distances
from featherbench.data.fingerprints import Print
from featherbench.data.images import UnreadableImageError, load_pixels, resize, upright_rgb
from featherbench.data.listing import AS_FOUND, Content, Listing, Reading
from featherbench.data.related import Times, capture_time, find_related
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
Mask = NDArray[np.bool_]

# Related photos that are as near as this are one photo saved twice.
_REPEAT = 0.05
_COMPARED = 200  # With every earlier frame, a long clip would take too long.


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

    Every score, and ``rows``, is of the photos that neither bundle has seen, each counted once.
    If there are none, ``evaluation`` and ``against`` are ``None``.

    What an older bundle cannot tell is ``None``. ``unreadable`` maps an id to a reason.
    """

    model: str
    evaluation: Evaluation | None
    unsure: float | None
    unfamiliar: float | None
    requirements: list[RequirementCheck]
    against: Against | None
    trained_on: list[str] | None
    validated_on: list[str] | None
    repeats: list[str]
    unreadable: dict[str, str]
    warnings: list[str]
    rows: list[LabelledAnswer]

    @property
    def met(self) -> bool:
        """A requirement that these photos cannot measure does not count as met."""
        return all(each.met for each in self.requirements)

    @property
    def predictions(self) -> list[dict[str, Any]]:
        """A row for each scored photo, in the form that ``compare`` reads."""
        has_groups = any(example.group for example, _ in self.rows)
        return [
            {"id": example.id, "label": example.label, **answer._asdict()}
            | ({"group": example.group} if has_groups else {})
            for example, answer in self.rows
        ]

    def as_json(self) -> dict[str, Any]:
        own, other = self.evaluation, self.against
        recalls = own.recalls if own else {}
        return {
            "model": self.model,
            "n": len(self.rows),
            "top1": own and own.accuracy.value,
            "top1_interval": own and own.accuracy.interval,
            "balanced_accuracy": own and own.scores.balanced_accuracy,
            "recall": _values(recalls),
            "recall_interval": {name: each.interval for name, each in recalls.items()},
            "precision": _values(own.precisions if own else {}),
            "classes": list(recalls),
            "confusion": own.confusion.tolist() if own else [],
            "unsure": self.unsure,
            "accuracy_when_sure": own.when_sure.value if own and self.unsure is not None else None,
            "unfamiliar": self.unfamiliar,
            "requirements": [each.model_dump() for each in self.requirements],
            "met": self.met,
            "against": other
            and {"model": other.model, "top1": other.evaluation.accuracy.value}
            | {
                "recall": {name: other.evaluation.recalls[name].value for name in recalls},
                **asdict(other.comparison),
            },
            "trained_on": self.trained_on,
            "validated_on": self.validated_on,
            "repeats": self.repeats,
            "unreadable": list(self.unreadable),
            "warnings": self.warnings,
            "predictions": self.predictions,
        }


def _values(shares: dict[str, Share]) -> dict[str, float | None]:
    return {name: share.value for name, share in shares.items()}


@dataclass(frozen=True)
class _Labelled:
    answer: Answer
    print: Print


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
        labelled = map(_Labelled, self.predictor.answers(pixels), map(Print.of, pixels))
        return [each if isinstance(each, str) else next(labelled) for each in read]

    def _pixels(self, content: Content) -> NDArray[np.uint8] | str:
        shape = self.predictor.shipped.shape
        if not isinstance(content, Path):
            return resize(upright_rgb(Image.fromarray(content), shape.levels), shape)
        try:
            return load_pixels(content, shape)
        except UnreadableImageError as error:
            return error.reason

    def seen(self, examples: list[Example], found: list[_Labelled], times: Times) -> Names:
        """Name the split, train or val, that held each photo or one related to it, or give ""."""
        seen = np.full(len(examples), "", object)
        if self.bundle.fingerprints:
            known, trained = self.bundle.fingerprints.unpacked()
            units = unit_numbers([example.group for example in examples], len(examples))
            rows = known.find(examples, [each.print for each in found], times, units)
            for split, last in (("val", len(known.codes)), ("train", trained)):
                hits = [row is not None and row < last for row in rows]
                seen[np.isin(units, units[hits])] = split
        return seen


@dataclass(frozen=True)
class _Scored:
    """One bundle's answers on the photos that count."""

    model: _Model
    labels: Names
    units: Indices
    predicted: Names
    unsure: Mask

    @classmethod
    def of(cls, model: _Model, examples: list[Example], found: list[_Labelled]) -> Self:
        return cls(
            model,
            np.array([example.label for example in examples], dtype=object),
            unit_numbers([example.group for example in examples], len(examples)),
            np.array([each.answer.prediction for each in found], dtype=object),
            np.array([each.answer.unsure for each in found], dtype=bool),
        )

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.labels == self.predicted)

    def evaluation(self, classes: list[str]) -> Evaluation:
        """Score the photos. ``classes`` gains any further label or answer at its end."""
        classes = [*classes, *sorted({*self.labels, *self.predicted} - set(classes))]
        index = {name: position for position, name in enumerate(classes)}
        labels, predicted = (np.array([index[n] for n in c]) for c in (self.labels, self.predicted))
        # Of the label's rank, a bundle's answer tells only whether it is the first.
        ranks = np.where(self.correct, 1, len(classes))
        answers = Predictions(classes, [], labels, predicted, np.ones(len(labels)), ranks)
        found = Evaluation.of(answers, self.unsure, self.units, RequireConfig())
        return found.model_copy(update={"scores": found.scores.model_copy(update={"top5": None})})

    def outcomes(self, require: RequireConfig) -> list[RequirementCheck]:
        return outcomes_of(require, self.labels, self.predicted, self.unsure, self.units)


def evaluate(
    folder: Path,
    photos: Path,
    against: Path | None = None,
    flags: RequireConfig | None = None,
    reading: Reading = AS_FOUND,
) -> PhotoResults:
    """Evaluate a bundle on the labelled photos at a path."""
    for each in filter(None, (folder, against)):  # Before an archive is unpacked.
        load_bundle(each)
    try:
        with open_source(photos, reading=reading) as listing:
            return evaluate_listing(folder, listing, against, flags, str(photos))
    except UnlabelledError as error:
        raise FeatherbenchError(
            f"{error}\nFor a fair score, label every photo or a random part. Those that `label` "
            "picks first are the hardest."
        ) from None


def evaluate_listing(
    folder: Path,
    listing: Listing,
    against: Path | None = None,
    flags: RequireConfig | None = None,
    photos: str = "the set",
) -> PhotoResults:
    """Evaluate a bundle on the listed photos that neither it nor ``against`` has seen.

    ``flags`` adds to the bundle's own requirements. It moves none of the bundle's thresholds.
    ``photos`` names the listing in errors.
    """
    models = [_Model.open(each) for each in (folder, against) if each is not None]
    bundle = models[0].bundle
    required = [bundle.rule.require] if bundle.rule else []
    required += [flags.checked(bundle.classes)] if flags else []
    names = sorted({example.label for example, _ in listing.items})
    warnings = [*listing.notes, *(w for m in models for w in _class_warnings(m, photos, names))]
    examples, found, unreadable = _readable(listing, [m.label(listing) for m in models], photos)
    times = [capture_time(content) for e, content in listing.items if e.id not in unreadable]
    # A handful of photos cannot show that they are from a fixed camera, but the bundle can.
    alike = bundle.fingerprints and bundle.fingerprints.unpacked()[0].is_vague
    prints = [each.print for each in found[0]]
    examples, repeated, disputed = _relate(examples, prints, times, 0 if alike else _REPEAT)
    seen = [model.seen(examples, own, times) for model, own in zip(models, found, strict=True)]
    new = np.all([own == "" for own in seen], axis=0)
    counted = np.flatnonzero(new & ~repeated & ~disputed)
    scored = [examples[row] for row in counted]
    ours, *theirs = (
        _Scored.of(model, scored, [own[row] for row in counted])
        for model, own in zip(models, found, strict=True)
    )
    answers = [found[0][row].answer for row in counted]

    evaluation = ours.evaluation(bundle.classes) if scored else None
    for model, own in zip(models, seen, strict=True):
        warnings += _seen_warnings(model, examples, own)
    warnings += _repeat_warnings(_ids(examples, new & repeated), _ids(examples, new & disputed))
    warnings += _photo_warnings(scored, bundle.classes) if scored else []
    if lacks := models[0].predictor.shipped.lacks:
        warnings.append(lacks)
    can_flag = scored and bundle.unfamiliar is not None and not bundle.unfamiliar.reason
    return PhotoResults(
        model=bundle.provenance.model,
        evaluation=evaluation,
        unsure=evaluation.declined if evaluation and bundle.rule else None,
        unfamiliar=100 * float(np.mean([a.unfamiliar for a in answers])) if can_flag else None,
        requirements=list(dict.fromkeys(each for own in required for each in ours.outcomes(own))),
        against=_against(ours, theirs[0], evaluation.classes) if theirs and evaluation else None,
        trained_on=_ids(examples, seen[0] == "train") if bundle.fingerprints else None,
        validated_on=_ids(examples, seen[0] == "val") if bundle.fingerprints else None,
        repeats=_ids(examples, new & (repeated | disputed)),
        unreadable=unreadable,
        warnings=warnings,
        rows=list(map(LabelledAnswer, scored, answers)),
    )


def _relate(
    examples: list[Example], prints: list[Print], times: Times, near: float
) -> tuple[list[Example], Mask, Mask]:
    """Give related photos one group, and mark the repeats and the images that have two labels."""
    signatures, identical = np.stack([each.signature for each in prints]), defaultdict(list)
    for row, each in enumerate(prints):
        identical[each.exact].append(row)
    repeated, disputed = np.zeros((2, len(examples)), bool)
    for rows in identical.values():
        disputed[rows] = len({examples[row].label for row in rows}) > 1
        repeated[rows[1:]] = True
    sets = find_related(examples, signatures, times, identical.values()).sets
    for rows in sets:
        vectors, kept = describe(signatures[rows]), defaultdict[str, list[int]](list)
        for at, row in enumerate(rows):
            earlier = kept[examples[row].label]
            gaps = distances(vectors[[at]], vectors[earlier[-_COMPARED:]])
            repeated[row] |= (gaps < near).any()
            if not repeated[row]:
                earlier.append(at)
    examples = list(examples)
    for rows in linked_rows(examples, [[examples[row].id for row in rows] for rows in sets]):
        own = min(filter(None, (examples[row].group for row in rows)), default=examples[rows[0]].id)
        for row in rows if rows[1:] else ():
            examples[row] = replace(examples[row], group=own)
    return examples, repeated & ~disputed, disputed


def _readable(
    listing: Listing, results: list[list[_Labelled | str]], photos: str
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


def _class_warnings(model: _Model, photos: str, names: list[str]) -> list[str]:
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


def _photo_warnings(examples: list[Example], classes: list[str]) -> list[str]:
    warnings, present = [], {example.label for example in examples}
    if absent := [name for name in classes if name not in present]:
        warnings.append(
            f"There are no new photos of {some(absent)}, whose recall is not measured. The other "
            "classes' precision may be too high without them."
        )
    if len(splits := sorted({example.split for example in examples} - {""})) > 1:
        warnings.append(f"The splits {some(splits)} are scored together. For one, give it alone.")
    return warnings


def _repeat_warnings(repeats: list[str], disputed: list[str]) -> list[str]:
    reasons = {"repeat another one here": repeats, "are here under two labels": disputed}
    return [
        f"Photos that {why} are left out: {len(ids):,}, such as {some(ids[:3])}."
        for why, ids in reasons.items()
        if ids
    ]


def _seen_warnings(model: _Model, examples: list[Example], seen: Names) -> list[str]:
    record, warnings = model.bundle.fingerprints, []
    if not record or (not record.marks and record.unpacked()[0].is_vague):
        what = (
            "cannot tell its training photos apart"
            if record
            else "does not list its training photos"
        )
        warnings.append(
            f"{model.folder} {what}, so these could not be checked against them. Export it again "
            "to mend that, which trains nothing."
        )
    return warnings + [
        f"{model.folder} was {how} on {len(ids):,} of these {len(seen):,} photos, or on their "
        f"copies, clips or groups, so no score counts them: {some(ids, 3)}."
        for split, how in (("train", "trained"), ("val", "validated"))
        if (ids := _ids(examples, seen == split))
    ]
