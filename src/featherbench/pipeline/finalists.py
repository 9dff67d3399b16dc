"""Putting a search's finalists into ``params.yaml``. All else there stays as the user wrote it."""

from contextlib import suppress

from ruamel.yaml import CommentedMap, CommentedSeq

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.study import SCHEDULES, Variant
from featherbench.pipeline.editing import (
    editing_params,
    one_line,
    remove_item,
    round_trip_yaml,
    section_of,
)
from featherbench.pipeline.presets import PRESETS, preset_text
from featherbench.pipeline.settings import Settings
from featherbench.pipeline.teaching import SUFFIX
from featherbench.runs.records import RUN_FILE
from featherbench.runs.search import Search
from featherbench.search.budget import threads_in

BUDGET = "search"


def placeholders(layout: Layout, settings: Settings) -> list[str]:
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
    settings = Settings.load(layout.root)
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


def _define(defined: CommentedMap, name: str, variant: Variant, settings: Settings) -> None:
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
