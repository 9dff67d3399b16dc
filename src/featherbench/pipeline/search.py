"""A search in a study: its data prepared through DVC, and its result written where DVC reads it."""

import shlex
from contextlib import chdir, suppress
from typing import Any

from filelock import FileLock, Timeout
from ruamel.yaml import CommentedMap, CommentedSeq

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.layout import Layout
from featherbench.core.study import SCHEDULES, Variant
from featherbench.pipeline.editing import (
    SUFFIX,
    editing_params,
    one_line,
    remove_item,
    round_trip_yaml,
    section_of,
)
from featherbench.pipeline.project import PRESETS, preset_text
from featherbench.pipeline.stages import prepare_dataset
from featherbench.runs.records import RUN_FILE
from featherbench.runs.search import Search
from featherbench.search.budget import threads_in
from featherbench.search.run import SearchRequest, SearchResult, fate_of, run_search

BUDGET = "search"


def placeholders(layout: Layout, settings: Config) -> list[str]:
    """The models that finalists replace: an earlier search's, and a preset's that never trained."""
    names = []
    with suppress(FeatherbenchError):
        earlier = Search.load(layout.search).finalists
        names += [each.name for each in earlier if each.name not in settings.search.candidates]
        names += [name + SUFFIX for name in names]
    presets = [round_trip_yaml().load(preset_text(name))["study"] for name in PRESETS]
    trained = {run.model for run in settings.study.runs if (layout.run(run) / RUN_FILE).exists()}
    for schedule in SCHEDULES:
        listed = settings.study.models_of(schedule)
        if any(listed == preset[schedule] for preset in presets):
            names += [name for name in listed if name not in trained]
    return [name for name in settings.study.models if name in names]


def write_finalists(
    layout: Layout, search: Search, variants: dict[str, Variant], targets: dict[str, str]
) -> list[str]:
    """Return the models that were taken out of the study."""
    settings = Config.load(layout.root)
    students = [name + SUFFIX for name in variants]
    dropped = [name for name in placeholders(layout, settings) if name not in students]
    with editing_params(layout.root) as params:
        defined = section_of(params, "variants")
        for name, variant in variants.items():
            _define(defined, name, variant, settings)
        for schedule in SCHEDULES:
            own = list(variants) if schedule == search.schedule else []
            _relist(params["study"][schedule], own, dropped)
        dropped = [name for name in dropped if name not in variants]
        # The focus and its reference always train, so they must not stay on a model that left.
        if set(settings.focus_models) & set(dropped):
            _refocus(params, list(variants), search)
        for name in dropped:
            pairs = (each for pair in settings.analysis.pairs for each in (pair.a, pair.b))
            in_use = name in (*pairs, *settings.weights)
            if name in defined and not (in_use or settings.variants[name].recipe):
                del defined[name]
        for name, file in targets.items():
            section_of(params, "targets").setdefault(name, file)
        if search.limits:
            section_of(params, "budgets")[BUDGET] = one_line(search.limits)
        counts = dict.fromkeys(filter(None, map(threads_in, search.limits)))
        if missing := [count for count in counts if count not in settings.profile.threads]:
            section_of(params, "profile")["threads"] = one_line(settings.profile.threads + missing)
    search.save(layout.search)
    return dropped


def _define(defined: CommentedMap, name: str, variant: Variant, settings: Config) -> None:
    """A user's edits to a variant that is this model at this size are kept."""
    if name not in defined:
        defined[name] = one_line(variant.model_dump(mode="json", exclude_defaults=True))
    elif (settings.network_of(name), settings.shape_of(name).size) != (
        variant.model,
        variant.image_size,
    ):
        raise FeatherbenchError(
            f"params.yaml: variants.{name} is not the finalist of that name. Rename it, and run "
            "the search again: its work is kept."
        )


def _relist(listed: CommentedSeq, finalists: list[str], dropped: list[str]) -> None:
    for position, name in enumerate(finalists):
        if name not in listed:
            listed.insert(position, name)
    for name in [name for name in listed if name in dropped and name not in finalists]:
        remove_item(listed, name)
    if not listed:
        listed.fa.set_flow_style()


def _refocus(params: CommentedMap, finalists: list[str], search: Search) -> None:
    reference = params["reference"]
    stays = reference in params["study"][search.schedule] and reference != finalists[0]
    params["schedule"], params["model"] = search.schedule, finalists[0]
    params["reference"] = reference if stays else finalists[:2][-1]


def search_study(layout: Layout, order: SearchRequest) -> dict[str, Any]:
    """Say what was done on standard error, and return what ``search --json`` prints."""
    layout.scratch.mkdir(exist_ok=True)
    try:
        with FileLock(layout.scratch / "search.lock", timeout=0), chdir(layout.root):
            return _search(layout, order)
    except Timeout:
        raise FeatherbenchError("Another search is running in this study. Wait for it.") from None
    except KeyboardInterrupt:
        note("Stopped. The work so far is kept: run the same command to go on.")
        raise


def _search(layout: Layout, order: SearchRequest) -> dict[str, Any]:
    settings = Config.load(layout.root)
    leaving = placeholders(layout, settings)
    staying: dict[str, list[str]] = {
        schedule: [name for name in settings.study.models_of(schedule) if name not in leaving]
        for schedule in SCHEDULES
    }
    params = settings.model_copy(update={"study": settings.study.model_copy(update=staying)})
    outcome = run_search(layout, params, order, lambda: prepare_dataset(layout, order.dataset))
    found = {
        "finalists": [],
        "unavailable": [
            {"model": name, "reason": why} for name, why in outcome.unavailable.items()
        ],
        "kit": outcome.kit and str(outcome.kit),
    }
    if not (search := outcome.search):
        note(_kit_steps(outcome, layout))
        return found

    dropped = write_finalists(layout, search, outcome.variants, outcome.targets)
    for step in search.steps:
        note(step.text)
    if missing := outcome.unavailable:
        note(f"{len(missing):,} checkpoint(s) could not be had: {some(missing, 3)}.")
    for name in dict.fromkeys([*settings.search.candidates, *settings.search.named]):
        with suppress(FeatherbenchError):
            model, (line, *_) = next(iter(fate_of(name, layout).items()))
            if model not in (each.listed_as for each in search.finalists):
                note(f"{name} is out. {line if model == name else f'{model}: {line}'}")
    if dropped:
        note(f"Took {some(dropped, 9)} out of the study in params.yaml.")
    finalists = [each.model_dump(mode="json") | {"costs": each.costs} for each in search.finalists]
    kept = search.model_dump(mode="json", exclude={"axis", "ruled_out", "untried"})
    return found | kept | {"finalists": finalists}


def _kit_steps(outcome: SearchResult, layout: Layout) -> str:
    lines = [f"The limits are on another machine, so the candidates are packed in {outcome.kit}."]
    for target, file in outcome.targets.items():
        lines += [
            f"Copy that folder to {target}. Its README.md says what to install. In it, run:",
            f"  python run.py --time --out ../{shlex.quote(target)}.json",
            f"Copy that file back as {layout.user_path(file)}.",
        ]
    return "\n".join([*lines, "Then run this command again."])
