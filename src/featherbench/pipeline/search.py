"""A search in a study: its data prepared through DVC, and its result written where DVC reads it."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import CommentedMap, CommentedSeq

from featherbench.analysis.stage import SEARCH_BUDGET
from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.files import exclusively
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.resources import EAGER
from featherbench.core.study import SCHEDULES, Variant
from featherbench.core.terminal import detail
from featherbench.pipeline.editing import (
    STUDENT_SUFFIX,
    TIMED_KEYS,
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
from featherbench.search.account import fate_of
from featherbench.search.budget import threads_in
from featherbench.search.run import SearchRequest, SearchResult, run_search


def search_study(layout: Layout, request: SearchRequest) -> dict[str, Any]:
    """Search, say what was done on standard error, and return what ``search --json`` prints."""
    with searching(layout):
        result = find_finalists(layout, request, lambda: prepare_dataset(layout, request.dataset))
        return record_search(layout, result)


@contextmanager
def searching(layout: Layout) -> Iterator[None]:
    """Work in a study's folder, as its only search."""
    if layout.search.exists():
        try:
            Search.load(layout.search)
        except FeatherbenchError:
            raise FeatherbenchError(
                f"A search would overwrite {layout.search}, which is not the record of a search "
                "that can be read here. Move it away, and run this again."
            ) from None
    busy = "Another search is running in this study. Wait for it."
    try:
        with exclusively(layout.scratch / "search.lock", busy), chdir(layout.root):
            yield
    except KeyboardInterrupt:
        note("Stopped. The work so far is kept: run the same command to go on.")
        raise


def find_finalists(
    layout: Layout, request: SearchRequest, prepare: Callable[[], None]
) -> SearchResult:
    """Search as if the models that finalists replace had left the study. Nothing is written."""
    config = Config.load(layout.root)
    leaving, unwanted = placeholders(layout, config), taken_out(layout, config)
    if unwanted:
        note(
            f"What you took out of the study stays out: {some(sorted(unwanted))}. To undo that, "
            "delete .featherbench/search."
        )
    staying: dict[str, list[str]] = {
        schedule: [name for name in config.study.models_of(schedule) if name not in leaving]
        for schedule in SCHEDULES
    }
    config = config.model_copy(update={"study": config.study.model_copy(update=staying)})
    return run_search(layout, config, replace(request, taken_out=unwanted), prepare)


def record_search(layout: Layout, result: SearchResult, is_trained: bool = False) -> dict[str, Any]:
    """Put the finalists into the study, say how the search went, and return its JSON."""
    if not (search := result.search):
        note(_kit_steps(result, layout))
        return search_json(result, None)
    wanted = Config.load(layout.root).search
    dropped = write_finalists(layout, search, result.variants, result.targets, is_trained)
    for step in () if search.earlier_images else search.steps:
        detail(step.text)
    if missing := result.unavailable:
        note(f"{len(missing):,} checkpoint(s) could not be had: {some(missing, 3)}.")
    for name in dict.fromkeys([*wanted.candidates, *wanted.named]):
        with suppress(FeatherbenchError):
            model, (line, *_) = next(iter(fate_of(name, layout).items()))
            if model not in (each.listed_as for each in search.finalists):
                note(f"{name} is out. {line if model == name else f'{model}: {line}'}")
    if dropped:
        detail(f"Took {some(dropped, 9)} out of the study in params.yaml.")
    return search_json(result, search)


def search_json(result: SearchResult, search: Search | None) -> dict[str, Any]:
    found = {
        "finalists": [],
        "unavailable": [{"model": name, "reason": why} for name, why in result.unavailable.items()],
        "kit": result.kit and str(result.kit),
    }
    if not search:
        return found
    finalists = [each.model_dump(mode="json") | {"costs": each.costs} for each in search.finalists]
    kept = search.model_dump(mode="json", exclude={"axis", "ruled_out", "untried"})
    return found | kept | {"finalists": finalists}


class _Listed(Record):
    """The models that searches have put into the study, and have not taken out again.

    It holds only beside the search that had these ``finalists``, and so not on another branch.
    """

    names: list[str]
    finalists: list[str]

    @staticmethod
    def file(layout: Layout) -> Path:
        return layout.scratch / "search" / "listed.json"

    @classmethod
    def names_in(cls, layout: Layout) -> frozenset[str]:
        with suppress(FeatherbenchError):
            listed = cls.load(cls.file(layout))
            if listed.finalists == [each.name for each in Search.load(layout.search).finalists]:
                return frozenset(listed.names)
        return frozenset()


def taken_out(layout: Layout, config: Config) -> frozenset[str]:
    """Return the models that a search listed, and that the user has since deleted.

    There are none once ``params.yaml`` is back at a preset's models.
    """
    listed = _Listed.names_in(layout)
    gone = listed - {*config.study.models, *config.search.candidates}
    return frozenset() if gone == listed and _presets_models(config) else gone


@contextmanager
def listing_models(layout: Layout, search: Search) -> Iterator[CommentedMap]:
    """Yield ``params.yaml`` for editing, and remember which models the block adds to the study."""
    before, earlier = Config.load(layout.root), _Listed.names_in(layout)
    with editing_params(layout.root) as params:
        yield params
    after = Config.load(layout.root).study.models
    ours = {name for name in after if name in earlier or name not in before.study.models}
    names, finalists = ours | taken_out(layout, before), [each.name for each in search.finalists]
    _Listed(names=sorted(names), finalists=finalists).save(_Listed.file(layout))


def _presets_models(config: Config) -> list[str]:
    """Return the models of each list that is still as a preset has it."""
    presets = [round_trip_yaml().load(preset_text(name))["study"] for name in PRESETS]
    names = []
    for schedule in SCHEDULES:
        listed = config.study.models_of(schedule)
        # `init --unlabelled` gives each model of a preset a taught twin.
        untaught = list(dict.fromkeys(name.removesuffix(STUDENT_SUFFIX) for name in listed))
        if any(untaught == preset[schedule] for preset in presets):
            names += listed
    return names


def placeholders(layout: Layout, config: Config) -> list[str]:
    """Return the models that finalists replace.

    They are an earlier search's, and a preset's that never trained.
    """
    names = []
    with suppress(FeatherbenchError):
        earlier = Search.load(layout.search).finalists
        names += [each.name for each in earlier if each.name not in config.search.candidates]
        names += [name + STUDENT_SUFFIX for name in names]
    trained = {run.model for run in config.study.runs if (layout.run(run) / RUN_FILE).exists()}
    names += [name for name in _presets_models(config) if name not in trained]
    return [name for name in config.study.models if name in names]


def write_finalists(
    layout: Layout,
    search: Search,
    variants: dict[str, Variant],
    targets: dict[str, str],
    is_trained: bool = False,
) -> list[str]:
    """Edit ``params.yaml`` and save the search. Return the models that left the study.

    A finalist's taught twin stays listed, unless ``variants`` are all that ``is_trained``.
    """
    config = Config.load(layout.root)
    students = [] if is_trained else [name + STUDENT_SUFFIX for name in variants]
    dropped = [name for name in placeholders(layout, config) if name not in students]
    with listing_models(layout, search) as params:
        defined = section_of(params, "variants")
        for name, variant in variants.items():
            _define(defined, name, variant, config)
        for schedule in SCHEDULES:
            own = list(variants) if schedule == search.schedule else []
            _relist(params["study"][schedule], own, dropped)
        dropped = [name for name in dropped if name not in variants]
        # The focus and its reference always train, so they must not stay on a model that left.
        if set(config.focus_models) & set(dropped):
            _refocus(params, list(variants), search)
        for name in dropped:
            pairs = (each for pair in config.analysis.pairs for each in (pair.a, pair.b))
            in_use = name in (*pairs, *config.weights)
            ours = {"distil", *TIMED_KEYS}
            edited = name in defined and not config.variants[name].recipe.keys() <= ours
            if name in defined and not (in_use or edited):
                del defined[name]
        for name, file in targets.items():
            section_of(params, "targets").setdefault(name, file)
        _lead_budgets(params, search.limits)
        if any(each.runtime == EAGER for each in search.finalists) and EAGER not in config.runtimes:
            params["runtimes"] = one_line([*config.runtimes, EAGER])
        counts = dict.fromkeys(filter(None, map(threads_in, search.limits)))
        if missing := [count for count in counts if count not in config.profile.threads]:
            section_of(params, "profile")["threads"] = one_line(config.profile.threads + missing)
    search.save(layout.search)
    return dropped


def _define(defined: CommentedMap, name: str, variant: Variant, config: Config) -> None:
    """Define a variant. A user's edits to a variant that is this model at this size are kept."""
    if name not in defined:
        defined[name] = one_line(variant.model_dump(mode="json", exclude_defaults=True))
    elif (config.network_of(name), config.shape_of(name).size) != (
        variant.network,
        variant.image_size,
    ):
        raise FeatherbenchError(
            f"params.yaml: variants.{name} is not the finalist of that name. Rename it, and run "
            "the search again: its work is kept."
        )
    elif "steps" in variant.recipe:
        defined[name]["recipe"] = one_line(variant.recipe)
    for each in (name, name + STUDENT_SUFFIX):
        if each in defined and name not in config.search.candidates:
            # Under other limits, a finalist may need a runtime that it could do without before.
            if variant.runtimes:
                defined[each]["runtimes"] = one_line(list(variant.runtimes))
            else:
                defined[each].pop("runtimes", None)


def _lead_budgets(params: CommentedMap, limits: dict[str, float]) -> None:
    """Put the search's limits first, since the report leads with the first budget."""
    budgets = section_of(params, "budgets")
    budgets.pop(SEARCH_BUDGET, None)
    if limits:
        budgets.insert(0, SEARCH_BUDGET, one_line(dict(limits)))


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


def _kit_steps(result: SearchResult, layout: Layout) -> str:
    lines = [f"The limits are on another machine, so the candidates are packed in {result.kit}."]
    for target, file in result.targets.items():
        lines += [
            f"Copy that folder to {target}. Its README.md says what to install. In it, run:",
            f"  python run.py --time --out ../{shlex.quote(target)}.json",
            f"Copy that file back as {layout.user_path(file)}.",
        ]
    return "\n".join([*lines, "Then run this command again."])
