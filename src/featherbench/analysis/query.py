"""One budget put to a finished study, as ``featherbench select`` does."""

import math
from collections.abc import Collection, Iterator, Mapping
from numbers import Real
from typing import Any

from featherbench.analysis.config import AnalysisParams
from featherbench.analysis.contests import load_contest, load_exported
from featherbench.analysis.costs import Costs, gather, load_targets
from featherbench.analysis.requirements import keeping_to, required_of, shortfall
from featherbench.analysis.results import MARGIN, Candidate, Selection
from featherbench.analysis.selection import Rules, choose
from featherbench.analysis.teaching import ceiling, teacher_row
from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.core.layout import Layout
from featherbench.core.runtimes import EAGER
from featherbench.core.study import SCHEDULES, Lineup, Schedule, StudyParams
from featherbench.data.held_out import leak_warning
from featherbench.deploy.config import DeployParams
from featherbench.deploy.records import RuntimeResults, drifted
from featherbench.profiling.config import ProfileParams
from featherbench.profiling.records import Profile
from featherbench.profiling.resources import resource
from featherbench.runs.require import RequireConfig


def select(
    layout: Layout,
    limits: Mapping[str, float],
    dataset: str | None = None,
    schedule: str | None = None,
    model: str | None = None,
    among: Collection[str] = (),
    margin: float = MARGIN,
    asked: RequireConfig | None = None,
) -> Selection:
    """Choose on validation data, whatever ``analysis.choose_on`` says.

    ``model`` narrows the choice, and so do those of the runtimes in ``among`` that the study lists.
    ``asked`` adds to the requirements in ``params.yaml``.
    """
    limits = _checked(limits)
    if isinstance(margin, bool) or not isinstance(margin, Real) or not 0 <= margin <= 100:
        raise FeatherbenchError(f"--margin is {margin!r}. Give a number of points from 0 to 100.")
    params = StudyParams.load(layout.root)
    listed: list[str] = list(DeployParams.load(layout.root).runtimes)
    runtimes = [runtime for runtime in listed if runtime in among] or listed
    replicates = AnalysisParams.load(layout.root).analysis.replicates
    if model is not None:
        params = _narrowed(params, model)
    dataset = one_dataset(params.study, dataset)
    under, others = _schedule(params.study, schedule)
    targets = load_targets(layout)
    _check_targets(limits, ProfileParams.load(layout.root).targets, targets)

    exported = load_exported(layout, runtimes)
    profile = Profile.load(layout.profile())
    costs = gather(params.study.models, params.network_of, profile, exported, targets)
    rules = Rules(params.score, "val", runtimes, replicates, float(margin))
    contests = [load_contest(layout, params, dataset, each, exported) for each in (under, *others)]
    teacher, unread = teacher_row(layout, contests, params.score)
    require = required_of(layout, dataset, asked)
    contests = [keeping_to(require, contest, layout, params.score) for contest in contests]
    if schedule == "all":
        found, rivals = choose(contests, costs, limits, rules), []
    else:
        found, *rivals = (choose(contest, costs, limits, rules) for contest in contests)
    told = (
        f"Choosing among the {under} runs. For the others, give --schedule "
        f"{', '.join(others)} or all."
    )
    notes = [*([told] if rivals else []), *found.notes, *_eager_times(found, costs, runtimes)]
    warnings = [*found.warnings, *_higher(found, rivals), *_other_sittings(found, exported)]
    warnings += filter(None, [leak_warning(layout, dataset)])
    return found.model_copy(
        update={"notes": notes, "warnings": warnings + unread, "teacher": ceiling(teacher)}
    )


def as_json(found: Selection, params: StudyParams) -> dict[str, Any]:
    """What ``select --json`` prints of a selection."""
    choice = found.choice
    tied = dict.fromkeys(tie.model for tie in found.ties if choice and tie.model != choice.model)

    def dumped(candidate: Candidate) -> dict[str, Any]:
        size = params.shape_of(candidate.model).size
        return candidate.model_dump(mode="json") | {
            "image_size": list(size) if isinstance(size, tuple) else size
        }

    def verdict(candidate: Candidate) -> str:
        if candidate.behind:
            return candidate.behind.verdict
        return "choice" if candidate == choice else "unmet"

    def named(role: str, candidate: Candidate | None) -> dict[str, Any]:
        keys = {role: "model", f"{role}_runtime": "runtime", f"{role}_schedule": "schedule"}
        return {key: candidate and getattr(candidate, name) for key, name in keys.items()}

    return {
        "model": choice.model if choice else None,
        "runtime": choice.runtime if choice else None,
        "image_size": dumped(choice)["image_size"] if choice else None,
        "choice_schedule": choice.schedule if choice else None,
        "ties": list(tied),
        **named("cheapest", found.cheapest),
        **named("recommended", found.recommended),
        "val_score": choice.val.mean if choice else None,
        "test_score": choice.test.mean if choice else None,
        "costs": choice.costs if choice else None,
        **found.model_dump(
            include={"dataset", "schedule", "score", "limits", "cheapest_by", "margin"}
        ),
        "candidates": [{"verdict": verdict(each), **dumped(each)} for each in found.candidates],
        "nearest": [dumped(miss) for miss in found.nearest],
        **found.model_dump(include={"guessing", "weak", "unmeasured", "notes"}),
        "teacher": found.teacher
        and {
            **found.teacher.model_dump(include={"model", "doubt"}),
            "val_score": found.teacher.val.mean,
            "test_score": found.teacher.test.mean,
        },
        "requirements": list(_requirements(choice)) if choice else [],
        "warnings": [*found.shortfalls, *found.cautions, *found.warnings],
        "command": found.command,
        "recommended_command": found.recommended_command,
    }


def _requirements(choice: Candidate) -> Iterator[dict[str, Any]]:
    if choice.rule and choice.check:
        for promise, outcome in zip(choice.rule.promises, choice.check.outcomes, strict=True):
            test = outcome.model_dump(exclude={"kind", "label", "percent"}) | {"text": outcome.text}
            yield promise.model_dump() | {
                "shown": promise.shown,
                "text": promise.text,
                "test": test,
            }


def _checked(limits: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(limits, Mapping):
        raise FeatherbenchError('max: give resources and limits, as in {"cpu_1t_ms": 10}.')
    for name, limit in limits.items():
        try:
            resource(name)
        except FeatherbenchError as error:
            raise FeatherbenchError(f"--max: {error}") from None
        if not isinstance(limit, Real) or not 0 < limit < math.inf:
            raise FeatherbenchError(
                f"max: the limit of {name} is {limit!r}. Give a number above 0."
            )
    return {name: float(limit) for name, limit in limits.items()}


def _higher(found: Selection, rivals: list[Selection]) -> Iterator[str]:
    """The default schedule must not hide a choice that scores higher under another."""
    for rival in rivals:
        own, its = found.choice, rival.choice
        if not its or (own and (shortfall(own), -own.val.mean) <= (shortfall(its), -its.val.mean)):
            continue
        more = own and shortfall(its) < shortfall(own)
        gain = "" if not own else " and shows more requirements" if more else " and scores higher"
        yield (
            f"With --schedule {rival.schedule}, {its.label} fits{gain}: validation {rival.score} "
            f"{its.val.mean:.2f}."
        )


def _eager_times(found: Selection, costs: Costs, runtimes: list[str]) -> Iterator[str]:
    for name in found.cheapest_by:
        about = resource(name)
        on_cpu = about.kind == "latency" and name.rpartition(".")[2].startswith("cpu_")
        if on_cpu and set(costs.runtimes_with(name)) & {EAGER, *runtimes} == {EAGER}:
            kit = ", and time them there with `featherbench kit`" if about.target else ""
            yield (
                f"{name} is the time of eager, unfused PyTorch. That overstates the time of an "
                "exported file, often several times over, and by another factor for each model. "
                "To rank models as they ship, list onnx and onnx_int8 "
                f"under runtimes in params.yaml{kit}."
            )
            return


def _other_sittings(found: Selection, exported: list[RuntimeResults]) -> Iterator[str]:
    """Each runtime is a stage of its own, and the machine's speed can change between them."""
    speeds = {each.runtime: each.yardstick_ms for each in exported if each.yardstick_ms}
    if speeds and any(name.startswith("cpu_") for name in found.limits):
        quick, *_ = ranked = sorted(speeds, key=speeds.__getitem__)
        if drifted(speeds[quick], speeds[ranked[-1]]):
            yield (
                f"This machine was {speeds[ranked[-1]] / speeds[quick] - 1:.0%} slower when "
                f"{ranked[-1]} was timed than when {quick} was. Time them again, on an idle "
                "machine: `dvc repro --force --single-item runtime`, then `dvc repro`."
            )


def _narrowed(params: StudyParams, model: str) -> StudyParams:
    if model not in params.study.models:
        raise _unknown("--max", "ranked model", model, params.study.models)
    lists: dict[str, list[str]] = {
        each: [model] if model in params.study.models_of(each) else [] for each in SCHEDULES
    }
    return params.model_copy(update={"study": params.study.model_copy(update=lists)})


def one_dataset(study: Lineup, wanted: str | None) -> str:
    if wanted is None and len(study.datasets) > 1:
        raise FeatherbenchError(
            f"The study has several datasets. Give --dataset, one of {some(study.datasets, 20)}."
        )
    if wanted is not None and wanted not in study.datasets:
        raise _unknown("--dataset", "dataset", wanted, study.datasets)
    return wanted or study.datasets[0]


def _schedule(study: Lineup, wanted: str | None) -> tuple[Schedule, list[Schedule]]:
    """The schedule to choose under, and the others that "all" adds or a default passes over."""
    trained = [schedule for schedule in SCHEDULES if study.models_of(schedule)]
    if not trained:
        raise FeatherbenchError("The study has no models. List some under study in params.yaml.")
    if wanted == "all":
        return trained[0], trained[1:]
    if wanted is not None:
        if wanted not in trained:
            raise _unknown("--schedule", "models under", wanted, list(trained))
        return next(schedule for schedule in trained if schedule == wanted), []
    widest = max(trained, key=lambda schedule: len(study.models_of(schedule)))
    return widest, [schedule for schedule in trained if schedule != widest]


def _check_targets(
    limits: Mapping[str, float], listed: Mapping[str, str], loaded: Mapping[str, Profile]
) -> None:
    for target in filter(None, (resource(name).target for name in limits)):
        if target not in listed:
            raise FeatherbenchError(
                f'--max: targets in params.yaml has no machine "{target}".{suggest(target, listed)}'
            )
        if target not in loaded:
            raise FeatherbenchError(f'The target "{target}" has not been read. Run `dvc repro`.')


def _unknown(flag: str, what: str, wanted: str, known: list[str]) -> FeatherbenchError:
    hint = suggest(wanted, known) or f" It has {some(known, 20)}."
    return FeatherbenchError(f'{flag}: the study has no {what} "{wanted}".{hint}')
