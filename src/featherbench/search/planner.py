"""Which model and size to time next.

Each timing corrects the estimates, for its own model and for the others. A model is tried at the
largest size that should fit. The best by ImageNet accuracy go first, with a spread of families.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median

from featherbench.core.shape import InputShape
from featherbench.runs.search import Tried
from featherbench.search.budget import HEADROOM, Budget, threads_in
from featherbench.search.field import Entry, architecture_in

_MOST_SIZES = 4
_WORTH_TIMING = 1.3
_USUAL_SIDE = 224
# A probe within so many points of the best earns a place in the race, and a try at a smaller size.
NEAR_THE_BEST = 5
# In points of ImageNet accuracy.
_HALVING_THE_SIDE, _A_RELATIVE_AHEAD, _UNPUBLISHED = 8, 3, 65

# The user's own and what is on disk, with any model that is half done; then new architectures,
# smaller sizes, further checkpoints of an architecture, and last what will probably not fit.
_FIRST, _NEW, _SMALLER, _SIBLING, _DOUBTFUL = range(5)

Ratios = dict[tuple[str, str], float]


@dataclass(frozen=True)
class Planner:
    """``trains_in_time`` tells whether a model is worth starting at a size."""

    budget: Budget
    entries: list[Entry]
    trains_in_time: Callable[[Entry, InputShape], bool]

    def next(
        self, tried: list[Tried], available: Callable[[Entry], bool]
    ) -> tuple[Entry, InputShape] | None:
        by_name = {entry.name: entry for entry in self.entries}
        own: dict[str, list[Tried]] = defaultdict(list)
        for each in tried:
            own[each.listed_as].append(each)
        begun = [by_name[name] for name in own if name in by_name and available(by_name[name])]
        architectures = {architecture_in(entry.name) for entry in begun}
        families = Counter(entry.family for entry in begun)
        usual = self._ratios((entry, each) for entry in begun for each in own[entry.name])
        usual = {key: ratio for key, ratio in usual.items() if threads_in(key[1])}

        good = max((each.probe or 0 for each in tried), default=0) - NEAR_THE_BEST

        options = []
        for entry in filter(available, self.entries):
            done = own.get(entry.name, [])
            ratios = usual | self._ratios((entry, each) for each in done[-1:])
            if not (step := self._step(entry, done, ratios)):
                continue
            tier, shape = step
            if tier == _SMALLER and 0 < (done[-1].probe or 0) < good:
                continue
            if not done and (entry.on_disk or entry.architecture not in architectures):
                tier = _FIRST if entry.on_disk or entry.named else tier
            elif not done:
                tier = max(tier, _SIBLING)
            worth = merit(entry.top1, shape) - _A_RELATIVE_AHEAD * families[entry.family]
            rank = self._load(entry, shape, ratios) if tier == _DOUBTFUL else -worth
            # Everything on disk gets one try before anything gets a second.
            options.append(((tier, bool(done), rank), entry, shape))
        return min(options, key=lambda option: option[0])[1:] if options else None

    def _step(
        self, entry: Entry, done: list[Tried], ratios: Ratios
    ) -> tuple[int, InputShape] | None:
        if len(done) >= _MOST_SIZES:
            return None
        seen = {each.image_size: each for each in done}
        over = [
            at
            for at, shape in enumerate(entry.shapes)
            if shape.size in seen and self.budget.is_tight(seen[shape.size])
        ]
        below = entry.shapes[: min(over, default=None)]
        fits = [shape for shape in below if shape.size in seen and not seen[shape.size].out]
        left = [shape for shape in below if shape.size not in seen]
        wanted = entry.on_disk or entry.named
        quick = [shape for shape in left if self.trains_in_time(entry, shape)]
        left = quick or (left[:1] if wanted and not fits else [])
        likely = [shape for shape in left if self._load(entry, shape, ratios) <= 1]
        if not fits and likely:
            return (_FIRST if done else _NEW), likely[-1]
        if likely:
            larger = entry.shapes.index(likely[-1]) > entry.shapes.index(fits[-1])
            return (_FIRST if larger else _SMALLER), likely[-1]
        if left and not fits:
            near = self._load(entry, left[0], ratios) <= _WORTH_TIMING
            return (_DOUBTFUL, left[0]) if near or (wanted and not done) else None
        return None

    def _load(self, entry: Entry, shape: InputShape, ratios: Ratios) -> float:
        loads = []
        for runtime in self.budget.runtimes:
            guesses = self.budget.estimates(entry.counts, shape, runtime).items()
            costs = {name: cost * ratios.get((runtime, name), 1) for name, cost in guesses}
            loads.append(self.budget.load(costs, HEADROOM))
        return min(loads)

    def _ratios(self, pairs: Iterable[tuple[Entry, Tried]]) -> Ratios:
        """Measured over estimated, for each runtime and resource."""
        found = defaultdict(list)
        for entry, each in pairs:
            for runtime, costs in each.timings.items():
                shape = InputShape.of(each.image_size)
                for name, guess in self.budget.estimates(entry.counts, shape, runtime).items():
                    if guess and name in costs:
                        found[runtime, name].append(costs[name] / guess)
        return {key: median(ratios) for key, ratios in found.items()}


def merit(top1: float | None, shape: InputShape) -> float:
    """A guess at ImageNet accuracy with this input."""
    halvings = max(0, math.log2(_USUAL_SIDE / math.sqrt(shape.height * shape.width)))
    return (top1 or _UNPUBLISHED) - _HALVING_THE_SIDE * halvings
