"""Who enters the race, and who leaves it as a finalist.

Each timing corrects the estimates, for its own model and for the others. A model is tried at the
largest size that should fit. The best by their priors go first, with a spread of families.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median

from featherbench.core.resources import INT8, fp32_form
from featherbench.core.shape import InputShape
from featherbench.runs.search import Tried
from featherbench.search.budget import HEADROOM, Budget, threads_in
from featherbench.search.prior import prior_by_name
from featherbench.search.race import TrialCurve, standings
from featherbench.search.space import SearchEntry, architecture_in

_MOST_SIZES = 4
_WORTH_TIMING = 1.3
_USUAL_SIDE = 224
# A probe within so many points of the best earns a place in the race, and a try at a smaller size.
NEAR_THE_BEST = 5
# In points of ImageNet accuracy. Each halving of the side costs more than the last.
_HALVING_THE_SIDE, _HALVING_SQUARED, _A_RELATIVE_AHEAD = 6, 3, 3

# The user's own and what is on disk, with any model that is half done; then new architectures,
# smaller sizes, further checkpoints of an architecture, and last what will probably not fit.
_FIRST, _NEW, _SMALLER, _SIBLING, _DOUBTFUL = range(5)

Ratios = dict[tuple[str, str], float]


@dataclass(frozen=True)
class Planner:
    """The planner that chooses which candidates to try.

    ``trains_in_time`` tells whether a model is worth starting at a size.
    """

    budget: Budget
    entries: list[SearchEntry]
    trains_in_time: Callable[[SearchEntry, InputShape], bool]

    def next(
        self, tried: list[Tried], available: Callable[[SearchEntry], bool]
    ) -> tuple[SearchEntry, InputShape] | None:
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
            if not done and entry.whole and (wholes := own.get(entry.whole.name)):
                # A cut is worth a try if the whole probed well, or had no size that fits.
                is_weak = 0 < max(each.probe or 0 for each in wholes) < good
                tier = max(tier, _SIBLING) if is_weak or tier == _DOUBTFUL else _FIRST
            elif not done and entry.whole and entry.whole.name in by_name:
                tier = max(tier, _SIBLING)
            elif not done and (entry.on_disk or entry.architecture not in architectures):
                tier = _FIRST if entry.on_disk or entry.named else tier
            elif not done:
                tier = max(tier, _SIBLING)
            worth = merit(entry.prior, shape) - _A_RELATIVE_AHEAD * families[entry.family]
            rank = self._load(entry, shape, ratios) if tier == _DOUBTFUL else -worth
            # Only what probed well gets a second size before everything on disk has had one.
            probes = [each.probe for each in done if not each.out]
            waits = bool(probes) and not any(probe and probe >= good for probe in probes)
            options.append(((tier, waits, rank), entry, shape))
        return min(options, key=lambda option: option[0])[1:] if options else None

    def _step(
        self, entry: SearchEntry, done: list[Tried], ratios: Ratios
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
        wanted = (entry.on_disk or entry.named) and not entry.whole
        quick = [shape for shape in left if self.trains_in_time(entry, shape)]
        left = quick or (left[:1] if wanted and not fits else [])
        likely = [shape for shape in left if self._load(entry, shape, ratios) <= 1]
        larger = [s for s in likely if not fits or s in below[below.index(fits[-1]) :]]
        if larger:
            # What int8 gains is known only once it is timed, so sizes that do without it go first.
            plain = [shape for shape in larger if self._load(entry, shape, ratios, False) <= 1]
            return (_FIRST if done else _NEW), (plain or larger)[-1]
        if likely:
            return _SMALLER, likely[-1]
        if left and not fits:
            near = self._load(entry, left[0], ratios) <= _WORTH_TIMING
            return (_DOUBTFUL, left[0]) if near or (wanted and not done) else None
        return None

    def _load(
        self, entry: SearchEntry, shape: InputShape, ratios: Ratios, int8: bool = True
    ) -> float:
        """Estimate the share of the limits that it takes, in the best of the runtimes."""
        loads = []
        for runtime in (each for each in self.budget.runtimes if int8 or not each.endswith(INT8)):
            guesses = self.budget.estimates(entry.counts, shape, runtime).items()
            costs = {name: cost * _ratio(ratios, runtime, name) for name, cost in guesses}
            loads.append(self.budget.load(costs, HEADROOM))
        return min(loads, default=math.inf)

    def _ratios(self, pairs: Iterable[tuple[SearchEntry, Tried]]) -> Ratios:
        """Return the median ratio of measured to estimated cost, by runtime and resource."""
        found = defaultdict(list)
        for entry, each in pairs:
            for runtime, costs in each.timings.items():
                shape = InputShape.of(each.image_size)
                for name, guess in self.budget.estimates(entry.counts, shape, runtime).items():
                    if guess and name in costs:
                        found[runtime, name].append(costs[name] / guess)
        return {key: median(ratios) for key, ratios in found.items()}


def _ratio(ratios: Ratios, runtime: str, name: str) -> float:
    """Correct a form that was not measured as FP32 is corrected, except in int8's own speed."""
    follows_fp32 = not (runtime.endswith(INT8) and threads_in(name))
    usual = ratios.get((fp32_form(runtime), name), 1) if follows_fp32 else 1
    return ratios.get((runtime, name), usual)


def merit(prior: float, shape: InputShape) -> float:
    """Estimate ImageNet accuracy with this input."""
    halvings = max(0, math.log2(_USUAL_SIDE / math.sqrt(shape.height * shape.width)))
    return prior - _HALVING_THE_SIDE * halvings - _HALVING_SQUARED * halvings**2


_FEWEST_ENTRANTS = 4
# The points that a probe loses for each better size of its checkpoint, to keep the race varied.
_A_BETTER_SIZE = 3
_AMPLE_HEADROOM = 0.7
# Earlier features are plainer, so a cut network gains this much more from training than a whole.
_A_CUTS_PROBE = 2
# A probe says as much about a finished run as a short run's score on this many images does.
_IMAGES_OF_A_PROBE = 128


def entering(contenders: list[Tried], budget: Budget) -> list[Tried]:
    """Choose the candidates for trials: the best by their probes, and two that a probe may miss.

    One is the best on ImageNet for its size, which may fine-tune better than it probes (Renggli et
    al., "Which Model to Transfer?"). The other is a safe one.
    """
    pool = [each for each in contenders if not budget.is_tight(each)] or contenders
    probed = sorted((e for e in pool if e.probe is not None), key=_probed, reverse=True)
    sizes: Counter[str] = Counter()
    worth = {}
    for each in probed:
        worth[each.name] = _probed(each) - _A_BETTER_SIZE * sizes[each.listed_as]
        sizes[each.listed_as] += 1
    probed.sort(key=lambda each: -worth[each.name])
    near = sum(value >= max(worth.values()) - NEAR_THE_BEST for value in worth.values())
    best = probed[: max(_FEWEST_ENTRANTS, near)]
    spare = sorted(probed, key=_promise, reverse=True)[:1]
    spare += _safest(probed, budget)
    unprobed_or_begun = [each for each in pool if each.probe is None or each.scores]
    return list({e.name: e for e in [*best[:2], *spare, *best, *unprobed_or_begun]}.values())


def _probed(tried: Tried) -> float:
    return (tried.probe or 0) + _A_CUTS_PROBE * (tried.cut or 0)


def outlook(tried: Tried, val_images: float) -> float:
    """Score a candidate that has raced. On few validation images, its probe counts too."""
    share = 0 if tried.probe is None else _IMAGES_OF_A_PROBE / (_IMAGES_OF_A_PROBE + val_images)
    return (1 - share) * max(tried.scores, default=tried.probe or 0) + share * _probed(tried)


def _promise(tried: Tried) -> float:
    prior = prior_by_name(tried.listed_as, tried.imagenet_top1)
    return merit(prior, InputShape.of(tried.image_size))


def finalists_of(
    contenders: list[Tried], budget: Budget, epochs: int, val_images: float
) -> list[Tried]:
    """Order all candidates that have a score.

    The leader comes first, then a safe one, other checkpoints, and other sizes.
    """
    runners = entering(contenders, budget)
    ranked = [
        runners[at] for at in standings([TrialCurve(epochs, each.scores) for each in runners])
    ]
    if all(each.probe is not None for each in ranked):
        ranked.sort(key=lambda each: -outlook(each, val_images))
    ranked += [each for each in runners if each.probe is not None and not each.scores]
    firsts = {each.listed_as: each for each in reversed(ranked)}
    varied = [each for each in ranked if firsts[each.listed_as] is each]
    safe = _safest(ranked, budget)
    return list({each.name: each for each in [*ranked[:1], *safe, *varied, *ranked]}.values())


def _safest(ranked: list[Tried], budget: Budget) -> list[Tried]:
    """Pick the first candidate that needs no int8 and is well within its latency.

    Failing that, pick the first that needs no int8.

    The race cannot see how much of an int8 model must stay in float, nor how a later timing will
    come out.
    """
    fp32 = [each for each in ranked if not (each.runtime or "").endswith(INT8)]
    return ([each for each in fp32 if budget.load(each.costs, _AMPLE_HEADROOM) <= 1] or fp32)[:1]
