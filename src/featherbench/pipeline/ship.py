"""``featherbench export``: decide which run ships in which runtime, and write its bundle."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from featherbench.analysis.findings import Assessor
from featherbench.analysis.output import as_json as selection_json
from featherbench.analysis.results import Selection
from featherbench.analysis.select import select
from featherbench.analysis.stage import SEARCH_BUDGET
from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.core.requirements import RequireConfig
from featherbench.core.resources import (
    EAGER,
    INT8,
    RUNTIME_LABELS,
    Exported,
    Limits,
    runtime_asked,
)
from featherbench.core.terminal import detail
from featherbench.export.bundle import write_bundle
from featherbench.export.errors import ExportError
from featherbench.export.exporter import ExportedModel, export_run, with_costs
from featherbench.export.trained import choose_run, places_of
from featherbench.inference.bundle import as_json as bundle_json
from featherbench.inference.records import runtime_run_folder
from featherbench.inference.runtimes import check_installed
from featherbench.pipeline.freshness import reasons_to_rerun
from featherbench.profiling.records import costs_in
from featherbench.runs.evaluation import Assessment
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import RUN_FILE, load_run


@dataclass(frozen=True)
class ExportRequest:
    """The command's arguments. What is ``None`` is left to the selection."""

    model: str | None
    dataset: str | None
    schedule: str | None
    seed: int | None
    runtime: str | None
    int8: bool
    limits: Limits
    require: RequireConfig


def ship(layout: Layout, request: ExportRequest, out: Path) -> dict[str, Any]:
    """Write a bundle at ``out``, and return what ``export --json`` prints of it."""
    config = Config.load(layout.root)
    runtime = runtime_asked("onnx" if request.runtime is None else request.runtime, request.int8)
    model, dataset, selection = request.model, request.dataset, None
    schedule = None if request.schedule == "all" else request.schedule
    if model is None or request.limits:
        selection = _select(layout, config, request, runtime)
        assert selection.choice
        model, dataset = selection.choice.model, selection.dataset
        schedule = selection.choice.schedule
        if _keeps_its_runtime(selection.choice.runtime, request):
            runtime = cast(Exported, selection.choice.runtime)
    check_installed(runtime)
    trained = choose_run(layout, model, dataset, schedule, request.seed)
    assessor = Assessor.read(layout, config, trained.run.dataset, request.require)
    outdated = reasons_to_rerun(layout)
    if is_before_refit := bool(trained.run.refit_seconds) and not assessor.require.allows_refit:
        detail("Thresholds need the validation images, so it ships as it was before its refit.")
        trained = trained.validated
    try:
        key, place = trained.run.key, trained.place
        exported = export_run(layout, key, runtime, place, validated=is_before_refit)
        exported = with_costs(layout, config, exported)
        warnings = list(_check_limits(exported, selection)) if selection else []
        if not request.limits:
            warnings += _over_the_search(exported, config)
        assessment = _assessment(layout, config, assessor, exported, selection)
        bundle = write_bundle(
            out, trained, exported, assessment, assessor.sampling, outdated, warnings
        )
    except ExportError as error:
        raise FeatherbenchError(
            f"{model} cannot be exported as {RUNTIME_LABELS[runtime]}, so nothing was written. "
            f"{error}"
        ) from None
    return bundle_json(bundle) | {
        "top1_study": trained.run.test.top1,
        "selection": selection and selection_json(selection, config, outdated),
        "warnings": [*bundle.warnings, *(selection.warnings if selection else [])],
    }


def _select(layout: Layout, config: Config, request: ExportRequest, asked: Exported) -> Selection:
    """Choose among the runtimes that were asked for, if the study ranks them. Refuse no choice."""
    any_int8 = [name for name in RUNTIME_LABELS if request.int8 and name.endswith(INT8)]
    selection = select(
        layout,
        request.limits,
        request.dataset,
        request.schedule,
        config=config,
        model=request.model,
        among=[asked] if request.runtime else any_int8,
        asked=request.require,
    )
    for text in selection.notes:
        detail(text)
    within = request.limits.text
    if not selection.choice:
        reason, *others = selection.findings
        for warning in [*(each.text for each in others), *selection.warnings]:
            note(f"warning: {warning}")
        raise FeatherbenchError(f"{reason.text} Nothing was written.")
    label = selection.label_of(selection.choice)
    detail(f"The choice {f'within {within}' if within else 'with no limits'} is {label}.")
    return selection


def _keeps_its_runtime(chosen: str, request: ExportRequest) -> bool:
    return not request.runtime and chosen != EAGER and (not request.int8 or chosen.endswith(INT8))


def _check_limits(exported: ExportedModel, selection: Selection) -> Iterator[str]:
    """Refuse a file that is over a limit, and name the limits that it was not measured against."""
    assert selection.choice
    runtime, judged_in = exported.record.runtime, selection.choice.runtime
    costs, label = costs_in(exported.costs.measurements), RUNTIME_LABELS[runtime]
    if excess := selection.limits.excess(costs):
        listed = (
            "Run" if runtime == judged_in else f"List {runtime} in runtimes in params.yaml, run"
        )
        raise FeatherbenchError(
            f"In {label}, {excess}, so nothing was written. {listed} `dvc repro`, and export again."
        )
    for name in selection.limits:
        if costs.get(name) is None and runtime != judged_in:
            yield (
                f"The limit on {name} was judged in {RUNTIME_LABELS[judged_in]}, and is not "
                f"measured in {label}."
            )


def _over_the_search(exported: ExportedModel, config: Config) -> Iterator[str]:
    """Warn of a file that breaks the limits which ``auto`` or ``search`` was given."""
    limits = config.budgets.get(SEARCH_BUDGET, Limits())
    if excess := limits.excess(costs_in(exported.costs.measurements)):
        yield (
            f"This export had no limits, and breaks those of the study's search: {excess}. To keep "
            f"to them, export with {shlex.join(limits.flags)}."
        )


def _assessment(
    layout: Layout,
    config: Config,
    assessor: Assessor,
    exported: ExportedModel,
    selection: Selection | None,
) -> Assessment:
    """Carry the selection's if it ranked this very file, and else assess the file's own answers."""
    run = exported.run
    if selection and selection.choice and selection.assessment:
        ranked = run.key._replace(seed=selection.choice.seed or 0)
        if exported.folder.is_relative_to(
            runtime_run_folder(layout, selection.choice.runtime, ranked)
        ):
            return selection.assessment
    val = dict(_other_folds(layout, config, exported)) if assessor.sampling.folds else {}
    limits = selection.limits if selection else None
    own = assessor.assess(run, val | {run.seed: exported.val}, exported.test, limits=limits)
    of_the_choosing = selection.findings if selection else []
    return own.assessment.with_findings(f for f in of_the_choosing if f.code == "better_schedule")


def _other_folds(
    layout: Layout, config: Config, exported: ExportedModel
) -> Iterator[tuple[int, Predictions]]:
    """Yield the run's other seeds, each with its validation answers in the same runtime."""
    run = exported.run
    for key, place in places_of(layout, config).items():
        if key == run.key or key._replace(seed=run.seed) != run.key:
            continue
        folder = layout.run(key, place)
        if not (folder / RUN_FILE).exists() or load_run(folder).shape != run.shape:
            note(f"warning: {key} is not trained yet, so its fold has no part in the thresholds.")
            continue
        try:
            yield key.seed, export_run(layout, key, exported.record.runtime, place).val
        except ExportError as error:
            note(f"warning: the fold of {key} has no part in the thresholds. {error}")
