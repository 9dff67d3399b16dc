"""A whole search, from ``params.yaml`` and a budget to its finalists."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, suggest
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.shape import InputShape
from featherbench.core.study import Variant
from featherbench.data.resolution import loses_pixels
from featherbench.models.checkpoints import FEWEST_CLASSES
from featherbench.runs.search import Search, Tally, Tried
from featherbench.search.budget import Budget
from featherbench.search.downloads import Downloads
from featherbench.search.planner import finalists_of
from featherbench.search.space import SearchEntry, architecture_in, matches, read_space
from featherbench.search.state import Clock, open_state
from featherbench.search.targets import (
    read_targets,
    target_files,
    timed_there,
    write_candidates_kit,
)
from featherbench.search.timing import Timer
from featherbench.search.trials import Sample
from featherbench.training.stage import import_loop

if TYPE_CHECKING:
    from featherbench.search.scheduler import Scheduler


# Below this share of its limits by estimate, the cheapest candidate leaves no doubt.
_PLAINLY_WITHIN = 0.25
_CHEAPEST = 4
_QUICK_TO_EXPORT = 15e6


@dataclass(frozen=True)
class Shortlist:
    """``entries`` have the sizes that could fit. ``reasons`` are for those with no such size."""

    entries: list[SearchEntry]
    ruled_out: list[tuple[SearchEntry, InputShape]]
    reasons: dict[str, str]

    @property
    def pairs(self) -> list[tuple[SearchEntry, InputShape]]:
        return [(entry, shape) for entry in self.entries for shape in entry.shapes]

    @property
    def count(self) -> int:
        return len(self.pairs) + len(self.ruled_out)


def rule_out(field: list[SearchEntry], budget: Budget) -> Shortlist:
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


def check_something_fits(field: list[SearchEntry], timer: Timer) -> None:
    """Time the cheapest few, so that a hopeless budget is refused before any photo is read."""
    budget = timer.budget

    def load(entry: SearchEntry) -> float:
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


def histogram(pairs: list[tuple[SearchEntry, InputShape]], budget: Budget) -> dict[float, int]:
    """How many pairs have each estimate of the budget's ``axis``, to two digits."""
    costs = (
        min(budget.estimates(entry.counts, shape, r).get(budget.axis, 0) for r in budget.runtimes)
        if budget.limits
        else entry.counts.gmacs_at(shape.height * shape.width)
        for entry, shape in pairs
    )
    return dict(sorted(Counter(float(f"{cost:.2g}") for cost in costs if cost).items()))


class Unbuilt(Record):
    """Each model's reason, for when ``search.json`` lacks it. They are too many to keep in git."""

    REMEDY: ClassVar[str] = "Run `featherbench search` again."

    reasons: dict[str, str]

    @staticmethod
    def file(layout: Layout) -> Path:
        return layout.scratch / "search" / "unbuilt.json"


def fate_of(pattern: str, layout: Layout) -> dict[str, list[str]]:
    """Lines about each model that matches. Those that got furthest come first."""
    if not layout.search.exists():
        raise FeatherbenchError("No search has ended here. Run `featherbench search` first.")
    search, file = Search.load(layout.search), Unbuilt.file(layout)
    built, unbuilt = search.finalists + search.others, {}
    if file.exists():
        unbuilt = Unbuilt.load(file).reasons
    found: dict[str, list[str]] = {}
    for each in built:
        if matches(pattern, each.listed_as) or matches(pattern, each.name):
            pixels = InputShape.of(each.image_size).pixels
            outcome = each.out or f"It is a finalist, as {each.name}."
            found.setdefault(each.listed_as, []).append(f"{pixels} px: {outcome}")
    for name, reason in unbuilt.items():
        if matches(pattern, name):
            found.setdefault(name, [reason])
    if not found:
        hint = suggest(pattern, map(architecture_in, [*(e.listed_as for e in built), *unbuilt]))
        verb = "knew" if file.exists() else "built"
        raise FeatherbenchError(f'The last search {verb} no model "{pattern}".{hint}')
    return found


def with_outcomes(
    tried: list[Tried], finalists: list[Tried], budget: Budget, epochs: int
) -> list[Tried]:
    """All but the finalists, each with the reason, and those that got furthest first."""
    leader = max(finalists[0].scores, default=None)

    def reason(each: Tried) -> str:
        if budget.is_tight(each) and not budget.is_tight(finalists[0]):
            return budget.too_near(each)
        if each.scores and leader is not None:
            level = any(max(kept.scores, default=0) <= max(each.scores) for kept in finalists)
            return (
                f"It reached {max(each.scores):.1f} on validation in {len(each.scores)} of "
                f"{epochs} epochs, and the leader {leader:.1f}."
            ) + level * " Places go first to a safe model and to one size of each checkpoint."
        if each.probe is None:
            return "The race ended before its turn."
        ahead = sum((other.probe or 0) > each.probe for other in tried)
        return f"Its probe scored {each.probe:.1f}, behind {ahead} others, and it did not train."

    others = (each for each in tried if each not in finalists)
    told = (each.model_copy(update={"out": each.out or reason(each)}) for each in others)
    return sorted(told, key=lambda each: (-max(each.scores, default=-1), -(each.probe or -1)))


def tallies(
    listed: int, shortlisted: int, finalists: list[Tried], others: list[Tried]
) -> list[Tally]:
    """A step that had nothing to do is left out."""
    tried = finalists + others
    timed = [each for each in tried if each.fits is not None]
    probed = [each for each in tried if each.probe is not None or each.step == "probe"]
    raced = [each for each in tried if each.step == "race"]
    steps = [
        Tally(step="catalogue", tried=listed, kept=shortlisted),
        Tally(step="timing", tried=len(timed), kept=sum(bool(each.fits) for each in timed)),
        Tally(step="probe", tried=len(probed), kept=sum(e in raced + finalists for e in probed)),
        Tally(step="race", tried=len(raced), kept=sum(each in raced for each in finalists)),
    ]
    return [step for step in steps if step.tried]


_CLOSING_SECONDS = 3
_NOT_REACHED = (
    "It was not tried: others promised more in the time, or by estimate it is over a limit or too "
    "slow to train. Name it in search.models, or give more --time."
)


@dataclass(frozen=True)
class SearchRequest:
    """``started`` is when the time began, on ``time.monotonic``.

    For a caller that must train the finalists in time too, ``afford`` takes the seconds of each
    one's full run, best first, and says how many to keep.
    """

    dataset: str
    limits: Mapping[str, float]
    seconds: float
    started: float
    longest_run_seconds: float = math.inf
    afford: Callable[[list[float]], int] = len


@dataclass(frozen=True)
class SearchResult:
    """The ``search`` with its finalists' ``variants``, or else a ``kit`` to time on a device."""

    unavailable: dict[str, str]
    targets: dict[str, str]
    search: Search | None = None
    variants: dict[str, Variant] = field(default_factory=dict)
    kit: Path | None = None


def run_search(
    layout: Layout, params: Config, order: SearchRequest, prepare: Callable[[], None]
) -> SearchResult:
    """``prepare`` brings the dataset and its split up to date."""
    clock, config = Clock(order.started + order.seconds - _CLOSING_SECONDS), params.search
    budget = Budget.of(order.limits, list(params.runtimes))
    listed, left_out = read_space(params, layout)
    shortlist = rule_out(listed, budget)
    downloads = Downloads(layout, config.download_mib)
    possible = f"{len(shortlist.pairs):,} of {shortlist.count:,} pairs of model and size"
    clock.say(f"At this machine's speed, {possible} could fit.")

    def unavailable() -> dict[str, str]:
        return {e.name: why for e in shortlist.entries if (why := downloads.obstacle(e))}

    if not (obtainable := [entry for entry in listed if not downloads.obstacle(entry)]):
        raise _no_weights(listed, downloads)
    if missing := unavailable():
        name, why = next(iter(missing.items()))
        share = f"{len(missing):,} of their {len(shortlist.entries):,} checkpoints"
        clock.say(f"{share} cannot be had, such as {name}. {why}")
    import_loop()
    here = replace(budget, limits={name: budget.limits[name] for name in budget.local})
    if here.limits:
        check_something_fits(obtainable, Timer(layout, here, FEWEST_CLASSES))
    entries, targets = shortlist.entries, target_files(params, budget)
    on_targets = read_targets(layout, params, budget)
    if targets and not (entries := timed_there(entries, on_targets, budget)):
        kit = write_candidates_kit(layout, params, budget, shortlist.entries, downloads, clock)
        return SearchResult(unavailable(), targets, kit=kit)

    from featherbench.search.scheduler import Scheduler

    prepare()
    sample = Sample.draw(layout, order.dataset, config.train_images)
    _check_sizes(entries, params, sample, layout)
    task = [dict(order.limits), sample.sha256, on_targets]
    ledger, file = open_state(layout, params, listed, task)
    downloads.used_mib = ledger.downloaded_mib
    if ledger.result and ledger.finished_for >= order.seconds:
        clock.say("This search has finished already. A longer --time takes it further.")
    else:
        clock = Clock(min(clock.deadline, time.monotonic() + order.seconds - ledger.seconds))
        timer = Timer(layout, budget, len(sample.store.info.classes), on_targets)
        # The peak rate is measured anew each time, and may now rule out one that was timed.
        begun = {each.listed_as for each in ledger.tried} - {entry.name for entry in entries}
        entries = entries + [entry for entry in listed if entry.name in begun]
        funnel = Scheduler(
            layout, params, order.dataset, sample, entries, timer, downloads, clock, ledger, file
        )
        ledger.result, ledger.finished_for = _conclude(funnel, order, shortlist), order.seconds
        funnel.save()

    untried = dict.fromkeys((entry.name for entry in shortlist.entries), _NOT_REACHED)
    unbuilt = Unbuilt(reasons=untried | unavailable() | shortlist.reasons | left_out)
    unbuilt.save(Unbuilt.file(layout))
    by_name = {entry.name: entry for entry in listed}
    variants = {
        each.name: by_name[each.listed_as].variant_at(InputShape.of(each.image_size))
        for each in ledger.result.finalists
    }
    return SearchResult(unavailable(), targets, ledger.result, variants)


def _conclude(funnel: "Scheduler", order: SearchRequest, shortlist: Shortlist) -> Search:
    ledger, params, budget = funnel.ledger, funnel.params, funnel.budget
    epochs = getattr(params.schedules, params.search.schedule).epochs
    if ledger.tried:
        funnel.clock.say(f"Going on from {len(ledger.tried)} candidate(s).")
    funnel.screen(order.longest_run_seconds)
    if ledger.contenders:
        funnel.race()
    funnel.save()
    if not (ranked := finalists_of(ledger.contenders, budget, epochs)[: params.search.finalists]):
        raise _no_finalist(funnel)
    slowest = max(each.epoch_seconds or 0 for each in ranked) or math.inf
    runs = [(each.epoch_seconds or slowest) * epochs / funnel.sample.share for each in ranked]
    finalists, names = ranked[: order.afford(runs)], {each.name for each in ledger.tried}
    others, pairs = with_outcomes(ledger.tried, finalists, budget, epochs), shortlist.pairs
    return Search(
        dataset=order.dataset,
        schedule=params.search.schedule,
        score=params.score,
        epochs=epochs,
        limits=dict(order.limits),
        seconds=round(ledger.seconds, 1),
        downloaded_mib=round(ledger.downloaded_mib, 1),
        steps=tallies(shortlist.count, len(pairs), finalists, others),
        finalists=finalists,
        others=others,
        axis=budget.axis,
        ruled_out=histogram(shortlist.ruled_out, budget),
        untried=histogram([(e, s) for e, s in pairs if e.name_at(s) not in names], budget),
    )


def _check_sizes(
    entries: list[SearchEntry], params: Config, sample: Sample, layout: Layout
) -> None:
    stored, source = params.shape, sample.store.info.source
    shapes = {shape for entry in entries for shape in entry.shapes}
    path = params.dataset(source.name).path
    larger = sorted(
        shape.pixels for shape in shapes if not stored.covers(shape.height, shape.width)
    )
    if (
        larger
        and (not path or layout.has_source(path))
        and loses_pixels(layout, source, path, stored)
    ):
        raise FeatherbenchError(
            f"params.yaml: search has the size {larger[0]}, and {source.name} is stored at "
            f"{stored.pixels} px. Set image_size to the largest size that you want."
        )


def _no_weights(entries: list[SearchEntry], downloads: Downloads) -> FeatherbenchError:
    first = next(entry for entry in entries if downloads.obstacle(entry))
    return FeatherbenchError(
        f"No candidate's checkpoint can be had. {first.name}: {downloads.obstacle(first)} Mend "
        "that, list a model with a weights file in search.candidates, or set search.schedule to "
        "scratch in params.yaml."
    )


def _no_finalist(funnel: "Scheduler") -> FeatherbenchError:
    if funnel.ledger.contenders or funnel.clock.left <= 0:
        return FeatherbenchError(
            "The time ran out before any candidate had a score. Give a longer --time: the work so "
            "far is kept."
        )
    funnel.file.unlink()  # The next try times them again, perhaps on a quieter machine.
    if funnel.ledger.tried:
        return nothing_fits(funnel.ledger.tried, funnel.budget)
    if any(map(funnel.downloads.obstacle, funnel.entries)):
        return _no_weights(funnel.entries, funnel.downloads)
    return FeatherbenchError(f"Nothing that can be trained in this time fits {funnel.budget.text}.")
