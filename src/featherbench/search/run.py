"""A whole search, from ``params.yaml`` and a budget to its finalists."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.core.study import Variant
from featherbench.data.resolution import loses_pixels
from featherbench.models.checkpoints import FEWEST_CLASSES
from featherbench.runs.search import Search
from featherbench.search.account import Unbuilt, tallies, with_outcomes
from featherbench.search.budget import Budget
from featherbench.search.clock import Clock
from featherbench.search.config import SearchParams
from featherbench.search.downloads import Downloads
from featherbench.search.field import Entry, read_field
from featherbench.search.ledger import open_ledger
from featherbench.search.picks import finalists_of
from featherbench.search.sample import Sample
from featherbench.search.shortlist import (
    Shortlist,
    check_something_fits,
    histogram,
    nothing_fits,
    rule_out,
)
from featherbench.search.targets import (
    read_targets,
    target_files,
    timed_there,
    write_candidates_kit,
)
from featherbench.search.timing import Timer
from featherbench.training.stage import import_loop

if TYPE_CHECKING:
    from featherbench.search.funnel import Funnel

_CLOSING_SECONDS = 3
_NOT_REACHED = (
    "It was not tried: others promised more in the time, or by estimate it is over a limit or too "
    "slow to train. Name it in search.models, or give more --time."
)


@dataclass(frozen=True)
class Order:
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
class Outcome:
    """The ``search`` with its finalists' ``variants``, or else a ``kit`` to time on a device."""

    unavailable: dict[str, str]
    targets: dict[str, str]
    search: Search | None = None
    variants: dict[str, Variant] = field(default_factory=dict)
    kit: Path | None = None


def run_search(
    layout: Layout, params: SearchParams, order: Order, prepare: Callable[[], None]
) -> Outcome:
    """``prepare`` brings the dataset and its split up to date."""
    clock, config = Clock(order.started + order.seconds - _CLOSING_SECONDS), params.search
    budget = Budget.of(order.limits, list(params.runtimes))
    listed, left_out = read_field(params, layout)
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
        return Outcome(unavailable(), targets, kit=kit)

    from featherbench.search.funnel import Funnel

    prepare()
    sample = Sample.draw(layout, order.dataset, config.train_images)
    _check_sizes(entries, params, sample, layout)
    task = [dict(order.limits), sample.sha256, on_targets]
    ledger, file = open_ledger(layout, params, listed, task)
    downloads.used_mib = ledger.downloaded_mib
    if ledger.result and ledger.finished_for >= order.seconds:
        clock.say("This search has finished already. A longer --time takes it further.")
    else:
        clock = Clock(min(clock.deadline, time.monotonic() + order.seconds - ledger.seconds))
        timer = Timer(layout, budget, len(sample.store.info.classes), on_targets)
        # The peak rate is measured anew each time, and may now rule out one that was timed.
        begun = {each.listed_as for each in ledger.tried} - {entry.name for entry in entries}
        entries = entries + [entry for entry in listed if entry.name in begun]
        funnel = Funnel(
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
    return Outcome(unavailable(), targets, ledger.result, variants)


def _conclude(funnel: "Funnel", order: Order, shortlist: Shortlist) -> Search:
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
    entries: list[Entry], params: SearchParams, sample: Sample, layout: Layout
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


def _no_weights(entries: list[Entry], downloads: Downloads) -> FeatherbenchError:
    first = next(entry for entry in entries if downloads.obstacle(entry))
    return FeatherbenchError(
        f"No candidate's checkpoint can be had. {first.name}: {downloads.obstacle(first)} Mend "
        "that, list a model with a weights file in search.candidates, or set search.schedule to "
        "scratch in params.yaml."
    )


def _no_finalist(funnel: "Funnel") -> FeatherbenchError:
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
