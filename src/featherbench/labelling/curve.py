"""The learning curve: how the teacher's score grows with its labels, and whether it still does."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from featherbench.labelling.pool import Pool
from featherbench.labelling.sampling import Learner
from featherbench.labelling.table import HELD_OUT, SKIPPED
from featherbench.stats.bounds import interval, worth

_LEAST_VAL, _LEAST_LABELS = 5, 20
_SHARES = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
# Labels have stopped helping when half of them answer otherwise on less than this share of photos.
_SETTLED = 0.02
_TO_JUDGE, _OF_EACH = 60, 5


@dataclass(frozen=True)
class Point:
    labels: int
    score: float
    low: float
    high: float


@dataclass(frozen=True)
class Curve:
    """Top-1 in percent on ``n`` validation photos. The test photos are not looked at."""

    text: str
    points: list[Point] = field(default_factory=list)
    n: int = 0
    stopped: bool = False


def learning_curve(pool: Pool, arrivals: Mapping[str, int]) -> Curve:
    """Score the earliest training labels, and then ever more. The rest are in a random order."""
    val, training = pool.labels_in("val"), pool.training
    if len(val) < _LEAST_VAL or len(training) < _LEAST_LABELS or not pool.learner:
        return Curve("The teacher's score appears once more random photos have labels.")
    shuffled = [pool.album.paths[n] for n in pool.album.shuffled(pool.positions(training))]
    paths = sorted(shuffled, key=lambda path: arrivals.get(path, 0))
    at, points = pool.positions(val), []
    share = worth(pool.album.units[at])
    for count in (round(each * len(paths)) for each in _SHARES):
        if count >= _LEAST_LABELS and (learner := _fitted(pool, paths[:count])):
            hits = sum(
                learner.answers[n] == label for n, label in zip(at, val.values(), strict=True)
            )
            points.append(
                Point(count, 100 * hits / len(at), *interval(share * hits, share * len(at)))
            )
    last = points[-1]
    text = (
        f"With {last.labels:,} training labels, the teacher gets {last.score:.0f}% of {len(at):,} "
        f"validation photos right (95% interval {last.low:.0f} to {last.high:.0f})."
    )
    position = pool.album.position
    skipped = [
        position[p] for p, row in pool.rows.items() if row.split == SKIPPED and p in position
    ]
    if drawn := sum(pool.sides[at] in HELD_OUT for at in skipped):
        text += f" It leaves out photos like the {drawn:,} random ones that you skipped."
    if stopped := _has_settled(pool, shuffled):
        text += (
            " More labels from this folder have stopped helping it: half as many give nearly the "
            "same answers on the photos that are left."
        )
    return Curve(text, points, len(at), stopped)


def _fitted(pool: Pool, paths: list[str]) -> Learner | None:
    if len(paths) == len(pool.training):
        return pool.learner
    return Learner.fit(pool.album, {path: pool.training[path] for path in paths})


def _has_settled(pool: Pool, shuffled: list[str]) -> bool:
    """Judge by the photos with no label, since a few dozen scored ones cannot show a point."""
    left = pool.choosable
    counts = Counter(pool.training.values())
    fewest = min(counts[row.label] for row in pool.rows.values() if row.is_labelled)
    if not pool.album.is_whole or min(len(left), len(shuffled)) < _TO_JUDGE or fewest < _OF_EACH:
        return False
    half, whole = _fitted(pool, shuffled[: len(shuffled) // 2]), pool.learner
    if not (half and whole):
        return False
    return sum(half.answers[at] != whole.answers[at] for at in left) < _SETTLED * len(left)
