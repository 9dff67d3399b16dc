"""Who enters the race, and who leaves it as a finalist."""

from collections import Counter

from featherbench.core.runtimes import INT8
from featherbench.core.shape import InputShape
from featherbench.runs.search import Tried
from featherbench.search.budget import Budget
from featherbench.search.planner import NEAR_THE_BEST, merit
from featherbench.search.race import Lane, standings

_FEWEST_ENTRANTS = 4
# The points that a probe loses for each better size of its checkpoint, to keep the race varied.
_A_BETTER_SIZE = 3
_AMPLE_HEADROOM = 0.7


def entering(contenders: list[Tried], budget: Budget) -> list[Tried]:
    """The best by their probes, with two that a probe may miss.

    One is the best on ImageNet for its size, which may fine-tune better than it probes (Renggli et
    al., "Which Model to Transfer?"). The other is a safe one.
    """
    pool = [each for each in contenders if not budget.is_tight(each)] or contenders
    probed = sorted((e for e in pool if e.probe is not None), key=lambda e: -(e.probe or 0))
    sizes: Counter[str] = Counter()
    worth = {}
    for each in probed:
        worth[each.name] = (each.probe or 0) - _A_BETTER_SIZE * sizes[each.listed_as]
        sizes[each.listed_as] += 1
    probed.sort(key=lambda each: -worth[each.name])
    near = sum(value >= max(worth.values()) - NEAR_THE_BEST for value in worth.values())
    best = probed[: max(_FEWEST_ENTRANTS, near)]
    spare = sorted(probed, key=lambda e: -merit(e.imagenet_top1, InputShape.of(e.image_size)))[:1]
    spare += _safest(probed, budget)
    unprobed_or_begun = [each for each in pool if each.probe is None or each.scores]
    return list({e.name: e for e in [*best[:2], *spare, *best, *unprobed_or_begun]}.values())


def finalists_of(contenders: list[Tried], budget: Budget, epochs: int) -> list[Tried]:
    """All that have a score: the leader, a safe one, other checkpoints, and then other sizes."""
    runners = entering(contenders, budget)
    ranked = [runners[at] for at in standings([Lane(epochs, each.scores) for each in runners])]
    ranked += [each for each in runners if each.probe is not None and not each.scores]
    firsts = {each.listed_as: each for each in reversed(ranked)}
    varied = [each for each in ranked if firsts[each.listed_as] is each]
    safe = _safest(ranked, budget)
    return list({each.name: each for each in [*ranked[:1], *safe, *varied, *ranked]}.values())


def _safest(ranked: list[Tried], budget: Budget) -> list[Tried]:
    """The first that needs no int8 and is well within its latency, or else that needs no int8.

    The race cannot see what int8 will cost a model, nor how a later timing will come out.
    """
    fp32 = [each for each in ranked if not (each.runtime or "").endswith(INT8)]
    return ([each for each in fp32 if budget.load(each.costs, _AMPLE_HEADROOM) <= 1] or fp32)[:1]
