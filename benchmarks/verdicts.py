"""How often ``select`` gives a false verdict, on made-up answers put through its own code."""

import argparse
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import get_args

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import ndtri

from featherbench.analysis.candidates import (
    Candidate,
    Leaderboard,
    SeedPredictions,
    Split,
    held_out,
)
from featherbench.analysis.costs import Costs
from featherbench.analysis.ranking import Criteria, choose
from featherbench.analysis.results import Cost, Point, Selection
from featherbench.core.study import Score
from featherbench.data.store import Example, fold_name
from featherbench.runs.predictions import Scores
from featherbench.runs.records import Epoch, Run
from featherbench.stats.paired import REPLICATES

SCORES: tuple[Score, ...] = get_args(Score)
POINTS_PER_DEVIATE = 28  # the slope of accuracy against an answer's latent margin, at 80%


@dataclass(frozen=True)
class Setting:
    """The first model is the dearest, and the true score of the others is ``gap`` points lower.

    It finds ``recall`` percent of each class, but ``last_recall[0]`` of the last one, where the
    others find ``last_recall[1]``. ``deviation`` is between the true accuracies of one model's
    seeds. If ``uneven``, the models' own run from 0 to twice that, and if ``erratic``, the last
    one's is eight times that. ``shared`` is the part of an answer's variance that is the image's.
    """

    score: Score
    models: int = 2
    sizes: tuple[int, ...] = (200, 80, 20)
    seeds: int = 1
    folds: int = 0
    deviation: float = 0
    uneven: bool = False
    erratic: bool = False
    gap: float = 0
    recall: float = 80
    last_recall: tuple[float, float] | None = None
    shared: float = 0.6

    def __str__(self) -> str:
        many = len(self.sizes) > 3
        sizes = f"{len(self.sizes)} x {self.sizes[0]}" if many else ":".join(map(str, self.sizes))
        parts = [f"{self.score}, {self.models} models at {self.recall:g}, images {sizes}"]
        parts += [f"{self.seeds} seeds"] * (self.seeds > 1) + [f"{self.folds} folds"] * (
            self.folds > 0
        )
        parts += [f"deviation {self.deviation:g}" + " uneven" * self.uneven] * (self.deviation > 0)
        parts += ["one model erratic"] * self.erratic
        parts += [f"last class at {self.last_recall}"] * bool(self.last_recall)
        return ", ".join([*parts, f"shared {self.shared:g}"])

    @cached_property
    def split(self) -> Split:
        labels = np.repeat(np.arange(len(self.sizes)), self.sizes)
        examples = [
            Example(str(row), str(label), fold_name(row % self.folds) if self.folds else "val")
            for row, label in enumerate(labels)
        ]
        return held_out(examples, "val", list(map(str, range(len(self.sizes)))), range(self.seeds))

    @cached_property
    def recalls(self) -> NDArray[np.float64]:
        """``[models, classes]``, as shares."""

        def row(recall: float, side: int) -> NDArray[np.float64]:
            last = self.last_recall[side] if self.last_recall else recall
            return np.array([recall] * (len(self.sizes) - 1) + [last]) / 100

        wanted = self.true_score(row(self.recall, 0)) - self.gap
        theirs = brentq(lambda recall: self.true_score(row(recall, 1)) - wanted, 1, 100)
        return np.array([row(self.recall, 0)] + [row(theirs, 1)] * (self.models - 1))

    def true_score(self, recalls: NDArray[np.float64]) -> float:
        """On endless data in these proportions, with wrong answers spread evenly."""
        sizes = np.array(self.sizes)
        hits, missed = sizes * recalls, sizes * (1 - recalls)
        named = hits + (missed.sum() - missed) / (len(sizes) - 1)
        by_class = 2 * hits / (sizes + named) if self.score == "macro_f1" else recalls
        return 100 * np.average(by_class, weights=sizes if self.score == "top1" else None)


def simulate(setting: Setting, rng: np.random.Generator) -> Leaderboard:
    """New images and new runs. A quarter of what is not shared lasts over a model's seeds."""
    split, models, own = setting.split, setting.models, 1 - setting.shared
    labels, classes = split.labels, len(split.classes)
    shape = (models, setting.seeds, len(labels))
    margin = (
        setting.shared**0.5 * rng.standard_normal(len(labels))
        + (own / 4) ** 0.5 * rng.standard_normal((models, 1, len(labels)))
        + (3 * own / 4) ** 0.5 * rng.standard_normal(shape)
    )
    spread = np.linspace(0, 2, models) if setting.uneven else np.ones(models)
    spread[-1] *= 8 if setting.erratic else 1
    spread = spread[:, None, None] * setting.deviation / POINTS_PER_DEVIATE
    margin = (margin + spread * rng.standard_normal((*shape[:2], 1))) / np.sqrt(1 + spread**2)
    right = margin < ndtri(setting.recalls[:, None, labels])
    predicted = np.where(right, labels, (labels + rng.integers(1, classes, shape)) % classes)
    if split.runs is not None:
        predicted = np.take_along_axis(predicted, split.runs[None], axis=1)

    # Which seed would ship has no part in a verdict, and a loss only parts models of equal cost.
    unused = Scores(top1=0, top5=None, macro_f1=0, balanced_accuracy=0)
    epochs = {"best_epoch": 1, "history": [Epoch.model_construct(val_loss=0)]}
    runs = [Run.model_construct(schedule="scratch", seed=0, val=unused, **epochs)]
    answers = (
        SeedPredictions(split, each, np.ones(each.shape), 1 + (each != labels))
        for each in predicted
    )
    candidates = [Candidate(Point(model=f"m{i}"), runs, own, own) for i, own in enumerate(answers)]
    return Leaderboard("made_up", "scratch", candidates, [])


def selections(setting: Setting, trials: int) -> list[Selection]:
    rng = np.random.default_rng(zlib.crc32(str(setting).encode()))
    rows = [Cost(model=f"m{i}", resource="params", value=0.9**i) for i in range(setting.models)]
    # Fewer replicates make a large field quick, and change no p.
    replicates = REPLICATES if setting.models == 2 else 1000
    costs, criteria = Costs(rows), Criteria(setting.score, "val", ["torch"], replicates)
    return [choose(simulate(setting, rng), costs, {}, criteria) for _ in range(trials)]


def any_worse(found: Selection) -> bool:
    return bool(found.beaten)


def interval_names_a_winner(found: Selection) -> bool:
    return found.candidates[1].behind.ci_low > 0


def cheaper_recommended(found: Selection) -> bool:
    """In place of the choice. One that comes first by luck is the choice itself."""
    return found.recommended != found.choice and found.recommended.model != "m0"


def rate(event: Callable[[Selection], bool], setting: Setting, trials: int) -> float:
    return float(np.mean([event(found) for found in selections(setting, trials)]))


DESIGNS = [{}, {"seeds": 3, "deviation": 2}, {"seeds": 5, "folds": 5, "deviation": 2}]
LARGE = (1000, 1000)
EQUAL = [
    *(Setting(s, models, **d) for s, d, models in product(SCORES, DESIGNS, (2, 9, 30))),
    *(
        Setting("top1", models, LARGE, seeds, folds, 2, uneven)
        for (seeds, folds), uneven, models in product([(2, 0), (5, 5)], (False, True), (3, 9, 30))
    ),
    *(Setting("top1", 9, seeds=seeds, folds=5, deviation=2) for seeds in (2, 3, 7, 10)),
    *(Setting("top1", 9, (30, 30), seeds, folds) for seeds, folds in [(1, 0), (3, 0), (5, 5)]),
]
ERRATIC = [Setting("top1", 3, LARGE, seeds, deviation=0.5, erratic=True) for seeds in (2, 3, 5)]
TWO_EQUAL = [
    Setting(score, sizes=sizes, **design, **kind)
    for score, design in product(SCORES, DESIGNS)
    for sizes, kind in [
        ((10, 10), {}),
        ((10,) * 30, {}),
        ((200, 10), {"recall": 95}),
        # Each is better at something, so a small class in which they agree by chance misleads.
        ((200, 10), {"recall": 75, "last_recall": (99, 80)}),
        ((1000, 15), {"recall": 80, "last_recall": (99, 85)}),
        ((1000, 15), {"recall": 80, "last_recall": (99.9, 90)}),
        ((3000, 50), {"recall": 80, "last_recall": (99.9, 91)}),
        ((150, 40, 10), {"recall": 75, "last_recall": (99, 70), "shared": 0.95}),
    ]
]
FIVE_BEHIND = [
    Setting(score, models, sizes, gap=5, recall=95, shared=shared, **design)
    for score, design in product(SCORES, DESIGNS)
    for models, sizes, shared in [(2, (30, 30), 0.98), (2, (150, 150), 0.98), (9, (100, 100), 0.6)]
]
TEN_BEHIND = [
    Setting(s, 9, (100,) * 3, gap=10, recall=90, **d) for s, d in product(SCORES, DESIGNS)
]
AS_GOOD = [Setting("top1", 3, (2500, 2500), recall=90, **d | {"deviation": 0}) for d in DESIGNS]

CHECKS = {
    "equal": ("Equal models, and any is called worse", any_worse, EQUAL, 0.06),
    "intervals": ("The interval names a false winner", interval_names_a_winner, TWO_EQUAL, 0.07),
    "margin": ("5 points behind, and recommended", cheaper_recommended, FIVE_BEHIND, 0.05),
    "erratic": ("Equal models, and any is called worse", any_worse, ERRATIC, None),
    "power": ("10 points behind, and any is called worse", any_worse, TEN_BEHIND, None),
    "savings": (
        "Equal models, and the dearest is not recommended",
        lambda found: found.recommended.model != "m0",
        AS_GOOD,
        None,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2_000)
    parser.add_argument("--only", choices=CHECKS, nargs="+", default=list(CHECKS))
    arguments, missed = parser.parse_args(), False
    for title, event, settings, most in (CHECKS[name] for name in arguments.only):
        print(f"{title}; {arguments.trials:,} trials each")
        rates = []
        for setting in settings:
            rates.append(rate(event, setting, arguments.trials))
            print(f"  {rates[-1]:6.2%}  {setting}", flush=True)
        if most:
            missed |= (over := max(rates) > most)
            print(f"At most {max(rates):.2%} (target: {most:.0%}): {'NOT MET' if over else 'met'}")
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
