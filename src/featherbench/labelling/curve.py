"""The learning curve: how the teacher's score grows with its labels, and whether it still does."""

from dataclasses import dataclass, field

from featherbench.labelling.pool import Pool
from featherbench.labelling.sampling import Learner
from featherbench.stats.bounds import interval, worth

_LEAST_VAL, _LEAST_LABELS = 5, 20
_SHARES = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)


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


def learning_curve(pool: Pool) -> Curve:
    val, training = pool.labels_in("val"), pool.training
    if len(val) < _LEAST_VAL or len(training) < _LEAST_LABELS or not pool.learner:
        return Curve("The teacher's score appears once some random photos have labels.")
    at, truth = pool.positions(val), list(val.values())
    paths = sorted(training, key=lambda path: pool.album.order[pool.album.position[path]])
    share, points = worth(pool.album.units[at]), []
    for count in (round(each * len(paths)) for each in _SHARES):
        some = {path: training[path] for path in paths[:count]}
        learner = pool.learner if count == len(paths) else Learner.fit(pool.album, some)
        if learner and count >= _LEAST_LABELS // 2:
            hits = sum(learner.answers[n] == label for n, label in zip(at, truth, strict=True))
            low, high = interval(share * hits, share * len(at))
            points.append(Point(count, 100 * hits / len(at), low, high))
    last = points[-1]
    text = (
        f"With {last.labels:,} training labels, the teacher gets {last.score:.0f}% of {len(at):,} "
        f"validation photos right (95% interval {last.low:.0f} to {last.high:.0f})."
    )
    return Curve(text, points, len(at))
