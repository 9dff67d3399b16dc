"""Step 1: what the catalogue's counts rule out, and whether anything at all can fit."""

from collections import Counter
from dataclasses import dataclass, replace

from featherbench.core.errors import FeatherbenchError
from featherbench.core.shape import InputShape
from featherbench.runs.search import Tried
from featherbench.search.budget import Budget
from featherbench.search.field import Entry
from featherbench.search.timing import Timer

# Below this share of its limits by estimate, the cheapest candidate leaves no doubt.
_PLAINLY_WITHIN = 0.25
_CHEAPEST = 4
_QUICK_TO_EXPORT = 15e6


@dataclass(frozen=True)
class Shortlist:
    """``entries`` have the sizes that could fit. ``reasons`` are for those with no such size."""

    entries: list[Entry]
    ruled_out: list[tuple[Entry, InputShape]]
    reasons: dict[str, str]

    @property
    def pairs(self) -> list[tuple[Entry, InputShape]]:
        return [(entry, shape) for entry in self.entries for shape in entry.shapes]

    @property
    def count(self) -> int:
        return len(self.pairs) + len(self.ruled_out)


def rule_out(field: list[Entry], budget: Budget) -> Shortlist:
    found = Shortlist([], [], {})
    for entry in field:
        obstacles = {shape: budget.obstacle(entry.counts, shape) for shape in entry.shapes}
        found.ruled_out.extend((entry, shape) for shape, why in obstacles.items() if why)
        if shapes := [shape for shape, why in obstacles.items() if not why]:
            found.entries.append(replace(entry, shapes=shapes))
        else:
            smallest = entry.shapes[0]
            found.reasons[entry.name] = f"Even at {smallest.pixels} px, {obstacles[smallest]}"
    return found


def check_something_fits(field: list[Entry], timer: Timer) -> None:
    """Time the cheapest few, so that a hopeless budget is refused before any photo is read."""
    budget = timer.budget

    def load(entry: Entry) -> float:
        guesses = (budget.estimates(entry.counts, entry.shapes[0], r) for r in budget.runtimes)
        return min(map(budget.load, guesses))

    cheapest = sorted({entry.architecture: entry for entry in field}.values(), key=load)
    if load(cheapest[0]) < _PLAINLY_WITHIN:
        return
    misses: list[Tried] = []
    for entry in cheapest[:_CHEAPEST]:
        shape = entry.shapes[0]
        if entry.counts.params > _QUICK_TO_EXPORT and (why := budget.obstacle(entry.counts, shape)):
            if misses:
                break
            raise _nearest_miss(entry.blank(shape).model_copy(update={"out": why}), budget)
        misses.append(timer.judge(entry, shape, in_full=True))
        if not misses[-1].out:
            return
    if any(each.timings for each in misses):
        raise nothing_fits(misses, budget)


def nothing_fits(misses: list[Tried], budget: Budget) -> FeatherbenchError:
    nearest = min(misses, key=lambda each: (not each.timings, budget.load(each.costs)))
    if budget.load(nearest.costs) <= 1:
        return FeatherbenchError(f"Every candidate failed. {nearest.name}: {nearest.out}")
    return _nearest_miss(nearest, budget)


def _nearest_miss(nearest: Tried, budget: Budget) -> FeatherbenchError:
    where = f"{nearest.listed_as} at {InputShape.of(nearest.image_size).pixels} px"
    return FeatherbenchError(
        f"Nothing fits {budget.text}. The nearest miss is {where}: {nearest.out} Raise the limit, "
        "or widen the field if you can: search.models, candidates and sizes in params.yaml."
    )


def histogram(pairs: list[tuple[Entry, InputShape]], budget: Budget) -> dict[float, int]:
    """How many pairs have each estimate of the budget's ``axis``, to two digits."""
    costs = (
        min(budget.estimates(entry.counts, shape, r).get(budget.axis, 0) for r in budget.runtimes)
        if budget.limits
        else entry.counts.gmacs_at(shape.height * shape.width)
        for entry, shape in pairs
    )
    return dict(sorted(Counter(float(f"{cost:.2g}") for cost in costs if cost).items()))
