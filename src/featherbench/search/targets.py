"""Limits on another machine: a kit of candidates goes there, and a file of timings comes back."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.resources import Limits, cpu_latency, resource
from featherbench.core.shape import InputShape
from featherbench.core.study import Variant
from featherbench.export.destination import check_replaceable
from featherbench.models.inputs import describe_model
from featherbench.profiling.records import costs_in
from featherbench.profiling.targets import load_target
from featherbench.runs.search import Tried
from featherbench.search.budget import Budget, threads_in
from featherbench.search.downloads import Downloads
from featherbench.search.planner import Planner
from featherbench.search.space import SearchEntry
from featherbench.search.state import Clock
from featherbench.search.timing import OnTargets

KIT_FOLDER = "kit"

# A device's speed is not known yet, so the kit holds candidates for each of these cases.
_TIMES_SLOWER = (4, 8, 2, 16, 1, 32, 0.5)
_FOR_EACH_SPEED = 5


def target_files(config: Config, budget: Budget) -> dict[str, str]:
    """Map each target that a limit names to its file. By default that is ``NAME.json``."""
    names = filter(None, (resource(name).target for name in budget.limits))
    return {name: config.targets.get(name, f"{name}.json") for name in names}


def read_targets(
    layout: Layout, config: Config, budget: Budget
) -> dict[str, dict[str, dict[str, float]]]:
    """Read the costs of the candidates that have every figure that the limits ask of targets."""
    found: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for target, file in target_files(config, budget).items():
        if (path := layout.user_path(file)).exists():
            for row in load_target(target, path, config.image_size, {}).measurements:
                for column, cost in costs_in([row]).items():
                    if cost is not None and f"{target}.{column}" in budget.limits:
                        found[row.model, row.runtime][f"{target}.{column}"] = cost
    complete: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for (name, runtime), costs in found.items():
        if runtime in budget.runtimes and len(costs) + len(budget.local) == len(budget.limits):
            complete[name][runtime] = costs
    return dict(complete)


def timed_there(
    entries: list[SearchEntry], on_targets: OnTargets, budget: Budget
) -> list[SearchEntry]:
    """Narrow each entry to the sizes that fit on the targets, and the smallest that did not."""
    found = []
    for entry in entries:
        timed = [shape for shape in entry.shapes if entry.name_at(shape) in on_targets]
        over = [
            s for s in timed if min(map(budget.load, on_targets[entry.name_at(s)].values())) > 1
        ]
        if timed:
            found.append(replace(entry, shapes=[shape for shape in timed if shape not in over[1:]]))
    return found


def write_candidates_kit(
    layout: Layout,
    config: Config,
    budget: Budget,
    entries: list[SearchEntry],
    downloads: Downloads,
    clock: Clock,
) -> Path:
    """Write a kit of candidates, and return its folder.

    The study's own models go in too, since the file that comes back replaces any older one.
    """
    from featherbench.export.kit import write_kit

    variants: dict[str, Variant] = {}
    check_replaceable(layout.root / KIT_FOLDER, "kit")
    for entry, shape in _spread(budget, [e for e in entries if not downloads.obstacle(e)]):
        if variants and clock.left <= 0:
            break
        if downloads.ask(entry):
            continue
        try:
            describe_model(entry.variant.network, shape, layout)
        except FeatherbenchError:
            continue
        variants[entry.name_at(shape)] = entry.variant_at(shape)
    if not variants:
        raise FeatherbenchError(
            "No candidate for a kit can be built and has weights that can be had."
        )
    lineup = config.study.model_copy(
        update={"pretrained": [*variants, *config.study.models], "scratch": [], "scratch_long": []}
    )
    threads = {threads_in(name.rpartition(".")[2]) or 1 for name in budget.limits}
    brief = config.profile.model_copy(
        update={"threads": sorted(threads), "warmup": 5, "passes": 20}
    )
    packed = config.with_variants(variants).model_copy(update={"study": lineup})
    write_kit(layout, layout.root / KIT_FOLDER, packed, brief, lambda: clock.left > 0)
    return layout.root / KIT_FOLDER


def _spread(budget: Budget, entries: list[SearchEntry]) -> list[tuple[SearchEntry, InputShape]]:
    """Interleave the planner's first picks at each speed, so that a short kit has some of each."""
    latencies = [
        limit * n
        for name, limit in budget.limits.items()
        if resource(name).target and (n := threads_in(name.rpartition(".")[2]))
    ]
    lists = []
    for slower in _TIMES_SLOWER:
        limits = {name: budget.limits[name] for name in budget.local}
        here_ms = min(latencies, default=50) / slower
        limits[cpu_latency(1)] = min(here_ms, limits.get(cpu_latency(1), here_ms))
        planner = Planner(replace(budget, limits=Limits(limits)), entries, lambda *_: True)
        picks: list[tuple[SearchEntry, InputShape]] = []
        tried: list[Tried] = []
        wanted = _FOR_EACH_SPEED + sum(entry.on_disk or entry.named for entry in entries)
        while len(picks) < wanted and (pick := planner.next(tried, bool)):
            picks.append(pick)
            tried.append(pick[0].blank(pick[1]))
        lists.append(picks)
    return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*lists)))))
