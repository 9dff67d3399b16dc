"""One budget put to a finished study, as ``select`` and ``export`` do."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, cast

from featherbench.analysis import findings
from featherbench.analysis.candidates import (
    Candidate,
    held_out,
    joined,
    load_exported,
    load_leaderboard,
)
from featherbench.analysis.comparisons import ceiling, teacher_row
from featherbench.analysis.costs import Costs, gather, load_targets
from featherbench.analysis.results import MARGIN, CandidateRow, Point, Selection
from featherbench.analysis.selection import Rules, choose, keeping_to, required_of, shortfall
from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, apart_from, note, some, suggest
from featherbench.core.layout import Layout
from featherbench.core.requirements import RequireConfig
from featherbench.core.resources import (
    EAGER,
    INT8,
    RUNTIME_LABELS,
    Exported,
    Limits,
    resource,
    runtime_asked,
)
from featherbench.core.study import SCHEDULES, Lineup, Schedule
from featherbench.data.checks import leak_warning
from featherbench.data.store import read_examples
from featherbench.export.bundle import BundleLimits
from featherbench.export.trained import Trained
from featherbench.profiling.records import Profile
from featherbench.runs.records import load_predictions
from featherbench.runs.rule import DecisionRule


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
    limits = Limits.of(limits)
    if isinstance(margin, bool) or not isinstance(margin, Real) or not 0 <= margin <= 100:
        raise FeatherbenchError(f"--margin is {margin!r}. Give a number of points from 0 to 100.")
    params = Config.load(layout.root)
    listed: list[str] = list(Config.load(layout.root).runtimes)
    runtimes = [runtime for runtime in listed if runtime in among] or listed
    replicates = Config.load(layout.root).analysis.replicates
    if model is not None:
        params = _narrowed(params, model)
    dataset = one_dataset(params.study, dataset)
    under, others = _schedule(params.study, schedule)
    targets = load_targets(layout)
    _check_targets(limits, Config.load(layout.root).targets, targets)

    exported = load_exported(layout, runtimes)
    profile = Profile.load(layout.profile())
    costs = gather(params.study.models, profile, exported, targets)
    rules = Rules(params.score, "val", runtimes, replicates, float(margin))
    contests = [
        load_leaderboard(layout, params, dataset, each, exported) for each in (under, *others)
    ]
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
    warnings = [*found.warnings, *_higher(found, rivals)]
    warnings += filter(None, [leak_warning(layout, dataset)])
    return found.model_copy(
        update={"notes": notes, "warnings": warnings + unread, "teacher": ceiling(teacher)}
    )


def as_json(found: Selection, params: Config) -> dict[str, Any]:
    """What ``select --json`` prints of a selection."""
    choice = found.choice
    tied = dict.fromkeys(tie.model for tie in found.ties if choice and tie.model != choice.model)

    def dumped(candidate: CandidateRow) -> dict[str, Any]:
        size = params.shape_of(candidate.model).size
        return candidate.model_dump(mode="json") | {
            "image_size": list(size) if isinstance(size, tuple) else size
        }

    def verdict(candidate: CandidateRow) -> str:
        if candidate.behind:
            return candidate.behind.verdict
        return "choice" if candidate == choice else "unmet"

    def named(role: str, candidate: CandidateRow | None) -> dict[str, Any]:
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


def _requirements(choice: CandidateRow) -> Iterator[dict[str, Any]]:
    if choice.rule and choice.check:
        for promise, outcome in zip(choice.rule.promises, choice.check.outcomes, strict=True):
            test = outcome.model_dump(exclude={"kind", "label", "percent"}) | {"text": outcome.text}
            yield promise.model_dump() | {
                "shown": promise.shown,
                "text": promise.text,
                "test": test,
            }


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


def _narrowed(params: Config, model: str) -> Config:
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


@dataclass(frozen=True)
class Shipment:
    """``cautions`` are about the model, and ``None`` where no selection was made.

    They go on its card. ``warnings`` are about the selection, and do not.
    """

    model: str
    dataset: str | None
    schedule: str | None
    runtime: Exported
    budget: BundleLimits | None = None
    cautions: list[str] | None = None
    warnings: Sequence[str] = ()

    def cautions_of(self, trained: Trained, rule: DecisionRule | None) -> list[str]:
        return _run_cautions(trained, rule) if self.cautions is None else self.cautions


def what_to_ship(
    layout: Layout,
    model: str | None,
    dataset: str | None,
    schedule: str | None,
    runtime: str | None,
    int8: bool,
    limits: Mapping[str, float],
    required: RequireConfig,
) -> Shipment:
    """The choice is made among the runtimes that were asked for, if the study ranks them."""
    asked = runtime_asked("onnx" if runtime is None else runtime, int8)
    if model is not None and not limits:
        return Shipment(model, dataset, None if schedule == "all" else schedule, asked)

    any_int8 = [name for name in RUNTIME_LABELS if int8 and name.endswith(INT8)]
    among = [asked] if runtime else any_int8
    # With no margin, nothing but the choice is on offer, and the warnings are about it.
    found = select(layout, limits, dataset, schedule, model, among, margin=0, asked=required)
    for text in found.notes:
        note(text)
    within = ", ".join(f"{name} <= {limit:,.10g}" for name, limit in found.limits.items())
    if not (choice := found.choice):
        for warning in found.warnings:
            note(f"warning: {warning}")
        misses = "".join(
            f" The nearest miss, {miss.label}, has {name} at {apart_from(1, ratio)} times "
            "its limit."
            for miss in found.nearest[:1]
            for name, ratio in miss.over.items()
        )
        raise FeatherbenchError(
            f"Nothing fits {within or 'in these runtimes'}, so nothing was written.{misses}"
        )
    label = found.label_of(choice)
    note(f"The choice {f'within {within}' if within else 'with no limits'} is {label}.")
    stays = not runtime and choice.runtime != EAGER and (not int8 or choice.runtime in any_int8)
    shipped = cast(Exported, choice.runtime) if stays else asked
    budget = BundleLimits(found.limits, choice.runtime)
    # The bundle gives its own account of the requirements.
    said = found.cautions, found.warnings
    return Shipment(choice.model, found.dataset, choice.schedule, shipped, budget, *said)


def _run_cautions(trained: Trained, rule: DecisionRule | None) -> list[str]:
    """What ``select`` would warn of, for a run that was exported by name and without it."""
    layout, run, answers = trained.layout, trained.run, []
    in_study = trained.checkpoint == layout.checkpoint(run.key)
    folder = layout.run(run.key, "study" if in_study else "focus")
    examples = read_examples(layout.split(run.dataset))
    for name in ("val", "test"):
        own = load_predictions(folder, name, run.classes)
        if rule and (rule.claims or rule.floors):
            if own.probabilities is None:
                return []  # These answers are no longer the bundle's.
            own = rule.apply(own)[0]
        answers.append(joined([own], held_out(examples, name, run.classes, [run.seed])))
    entrant = Candidate(Point(model=run.model), [run], answers[0], answers[1])
    score = Config.load(layout.root).score
    return list(findings.cautions(run.model, entrant, findings.guessing(entrant, score), score))
