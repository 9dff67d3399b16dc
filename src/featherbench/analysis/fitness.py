"""Whether a model is of any use: against guessing, and class by class."""

from collections.abc import Iterator

import numpy as np

from featherbench.analysis.answers import Answers
from featherbench.analysis.contests import Entrant
from featherbench.analysis.differences import difference
from featherbench.analysis.results import Guessing, WeakClass
from featherbench.core.errors import some
from featherbench.core.study import Score

_MOST_NAMED = 5
_SPLITS = {"val": "validation", "test": "test"}


def guessing(entrant: Entrant, score: Score) -> Guessing:
    """What always answering the largest class scores, and whether the entrant is shown above it."""
    split = entrant.val.split
    largest = int(np.bincount(split.labels).argmax())
    val, test = (_always(largest, own) for own in (entrant.val, entrant.test))
    gap = difference(entrant.val, val, score, replicates=1)  # only its p is read
    return Guessing(
        name=split.classes[largest],
        val=val.scores.of(score).mean,
        test=test.scores.of(score).mean,
        beaten=gap.model_copy(update={"p_holm": gap.p}).better == "a",
    )


def weak_classes(entrant: Entrant) -> list[WeakClass]:
    """The classes of which it misses more than half, on either split. The worst come first."""
    found = []
    for answers in (entrant.val, entrant.test):
        split = answers.split
        images = np.bincount(split.labels)
        hits = np.bincount(split.labels, answers.correct.mean(axis=0))
        found += [
            WeakClass(
                name=split.classes[index],
                split=split.name,
                images=int(images[index]),
                recall=100 * hits[index] / images[index],
            )
            for index in np.flatnonzero(2 * hits < images - 1e-9)
        ]
    return sorted(found, key=lambda weak: weak.recall)


def cautions(label: str, entrant: Entrant, guess: Guessing, score: Score) -> Iterator[str]:
    own = entrant.val.scores.of(score).mean
    if not guess.beaten:
        yield (
            f"{label} {'is not shown to' if own > guess.val else 'does not'} beat guessing the "
            f"largest class: it has validation {score} {own:.2f}, and always answering "
            f'"{guess.name}" has {guess.val:.2f}.'
        ) + f" On {len(entrant.val.split.labels):,} images that could be luck." * (own > guess.val)
    worst: dict[str, WeakClass] = {}
    for weak in weak_classes(entrant):
        worst.setdefault(weak.name, weak)
    if worst:
        named = [
            f'"{weak.name}" (it finds {weak.recall:.0f}% of {weak.images} in the '
            f"{_SPLITS[weak.split]} set)"
            for weak in list(worst.values())[:_MOST_NAMED]
        ]
        more = f" and {len(worst) - len(named)} more classes" * (len(worst) > len(named))
        yield (
            f"{label} misses most of {', '.join(named)}{more}. Add images of such a class, or "
            "require a recall for it."
        )
    split = entrant.val.split
    if absent := [split.classes[c] for c in np.setdiff1d(range(len(split.classes)), split.labels)]:
        yield f"There are no validation images of {some(absent)}, so the choice ignores them."


def _always(answer: int, like: Answers) -> Answers:
    predicted = np.full_like(like.predicted, answer)
    ranks = np.where(predicted == like.split.labels, 1, len(like.split.classes))
    return Answers(like.split, predicted, np.ones(predicted.shape), ranks)
