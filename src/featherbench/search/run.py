"""A whole search, from ``params.yaml`` and a budget to its finalists."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from featherbench.core.code import library_versions
from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import file_sha256
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.core.study import Variant
from featherbench.data.resolution import loses_pixels
from featherbench.models.checkpoints import FEWEST_CLASSES
from featherbench.models.sources import fetch
from featherbench.models.user import module_sha256
from featherbench.profiling.machine import describe_machine
from featherbench.runs.search import Search, Tried
from featherbench.search.account import reasons_for, tallies, with_outcomes
from featherbench.search.budget import Budget
from featherbench.search.clock import Clock
from featherbench.search.config import SearchParams
from featherbench.search.downloads import Downloads, is_offline
from featherbench.search.field import Entry, read_field
from featherbench.search.ledger import Ledger
from featherbench.search.memo import place_of, remembered
from featherbench.search.picks import finalists_of
from featherbench.search.sample import Sample
from featherbench.search.shortlist import check_something_fits, histogram, nothing_fits, rule_out
from featherbench.search.targets import (
    read_targets,
    target_files,
    timed_there,
    write_candidates_kit,
)
from featherbench.search.timing import Timer
from featherbench.training.stage import import_loop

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
    pairs, downloads = shortlist.pairs, Downloads(layout, config.download_mib)
    count = len(pairs) + len(shortlist.ruled_out)
    clock.say(f"{len(pairs):,} of {count:,} pairs of model and size could fit.")

    def unavailable() -> dict[str, str]:
        return {e.name: why for e in shortlist.entries if (why := downloads.obstacle(e))}

    if not (obtainable := [entry for entry in listed if not downloads.obstacle(entry)]):
        raise _no_weights(listed, downloads)
    import_loop()
    here = replace(budget, limits={name: budget.limits[name] for name in budget.local})
    if here.limits:
        check_something_fits(obtainable, Timer(layout, here, FEWEST_CLASSES))
    entries, targets = shortlist.entries, target_files(params, budget)
    on_targets = read_targets(layout, params, budget)
    if targets and not (entries := timed_there(entries, on_targets, budget)):
        wanted = [entry for entry in shortlist.entries if not downloads.obstacle(entry)]
        kit = write_candidates_kit(layout, params, budget, wanted, clock)
        return Outcome(unavailable(), targets, kit=kit)

    prepare()
    sample = Sample.draw(layout, order.dataset, config.train_images)
    _check_sizes(entries, params, sample, layout)
    key = [_settings(params, entries, layout), dict(order.limits), sample.sha256, on_targets]
    file = place_of(layout, "ledgers", key)
    ledger = remembered(Ledger, file, Ledger)
    if not {entry.name for entry in entries if entry.on_disk} <= set(ledger.on_disk):
        ledger = Ledger(tried=ledger.tried)
    ledger.tried = _still_listed(ledger.tried, entries, downloads)
    downloads.used_mib = ledger.downloaded_mib
    epochs = getattr(params.schedules, config.schedule).epochs

    from featherbench.search.funnel import Funnel

    clock = Clock(min(clock.deadline, time.monotonic() + order.seconds - ledger.seconds))
    timer = Timer(layout, budget, len(sample.store.info.classes), on_targets)
    funnel = Funnel(
        layout, params, order.dataset, sample, entries, timer, downloads, clock, ledger, file
    )
    ranked = finalists_of(ledger.contenders, budget, epochs)
    if ranked and ledger.finished_for >= order.seconds:
        clock.say("This search has finished already. A longer --time takes it further.")
    else:
        if ledger.tried:
            clock.say(
                f"Going on from {len(ledger.tried)} candidates, after {ledger.seconds:.0f} s."
            )
        funnel.screen(order.longest_run_seconds)
        if ledger.contenders:
            funnel.race()
        if not (ranked := finalists_of(ledger.contenders, budget, epochs)):
            funnel.save()
            raise _no_finalist(ledger, entries, budget, downloads, clock)
        known = [each.epoch_seconds or math.inf for each in ranked[: config.finalists]]
        ledger.finalists = order.afford([each * epochs / sample.share for each in known])
        ledger.finished_for = order.seconds
        funnel.save()

    finalists, names = ranked[: ledger.finalists], {each.name for each in ledger.tried}
    others = with_outcomes(ledger.tried, finalists, budget, epochs)
    search = Search(
        dataset=order.dataset,
        schedule=config.schedule,
        score=params.score,
        epochs=epochs,
        limits=dict(order.limits),
        seconds=round(ledger.seconds, 1),
        downloaded_mib=round(ledger.downloaded_mib, 1),
        steps=tallies(count, len(pairs), finalists, others),
        finalists=finalists,
        others=others,
        axis=budget.axis,
        ruled_out=histogram(shortlist.ruled_out, budget),
        untried=histogram([(e, s) for e, s in pairs if e.name_at(s) not in names], budget),
    )
    untried = dict.fromkeys((entry.name for entry in shortlist.entries), _NOT_REACHED)
    reasons_for(search, untried | unavailable() | shortlist.reasons | left_out).keep(layout)
    by_name = {entry.name: entry for entry in entries}
    variants = {
        each.name: by_name[each.listed_as].variant_at(InputShape.of(each.image_size))
        for each in finalists
    }
    return Outcome(unavailable(), targets, search, variants)


def _settings(params: SearchParams, entries: list[Entry], layout: Layout) -> object:
    """All that makes this another search, with a time of its own."""
    keys = {"search", "score", "image_size", "image_fit", "recipe", "schedules", "runtimes"}
    own = [
        (
            entry.variant.model_dump(mode="json"),
            module_sha256(entry.variant.model),
            entry.source
            and layout.user_path(entry.source).is_file()
            and file_sha256(fetch(entry.source, layout)),
        )
        for entry in entries
        if entry.name in params.search.candidates
    ]
    context = [params.study.seeds[0], describe_machine().text, library_versions(), is_offline()]
    return [params.model_dump(mode="json", include=keys), own, context]


def _still_listed(tried: list[Tried], entries: list[Entry], downloads: Downloads) -> list[Tried]:
    """Without any whose checkpoint has since been deleted, or that now falls at step 1."""
    by_name = {entry.name: entry for entry in entries}
    return [
        each
        for each in tried
        if (entry := by_name.get(each.listed_as))
        and (each.out or entry.source is None or downloads.has(entry))
    ]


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


def _no_finalist(
    ledger: Ledger, entries: list[Entry], budget: Budget, downloads: Downloads, clock: Clock
) -> FeatherbenchError:
    if ledger.contenders or clock.left <= 0:
        return FeatherbenchError(
            "The time ran out before any candidate had a score. Give a longer --time: the work so "
            "far is kept."
        )
    if ledger.tried:
        return nothing_fits(ledger.tried, budget)
    if any(map(downloads.obstacle, entries)):
        return _no_weights(entries, downloads)
    return FeatherbenchError(f"Nothing that can be trained in this time fits {budget.text}.")
