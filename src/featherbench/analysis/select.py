"""Making a ``Selection``: the one path of ``select``, ``export``, the report and ``auto``."""

import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Literal, Self

from featherbench.analysis.candidates import Leaderboard, load_exported, load_leaderboard, read_run
from featherbench.analysis.comparisons import ceiling, teacher_row
from featherbench.analysis.costs import Costs, gather, load_targets
from featherbench.analysis.findings import Assessed, Assessor
from featherbench.analysis.ranking import (
    Criteria,
    choose,
    shortfall,
    timing_warnings,
)
from featherbench.analysis.results import MARGIN, CandidateRow, Point, Selection, TeacherRow
from featherbench.analysis.thresholds import with_thresholds
from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.core.layout import Layout
from featherbench.core.requirements import RequireConfig
from featherbench.core.resources import EAGER, Limits, resource
from featherbench.core.study import SCHEDULES, Lineup, Schedule
from featherbench.profiling.records import Profile
from featherbench.runs.records import HeldOut
from featherbench.runs.verdict import Finding

Schedules = Schedule | Literal["all"]


def select(
    layout: Layout,
    limits: Mapping[str, float],
    dataset: str | None = None,
    schedule: str | None = None,
    *,
    config: Config | None = None,
    model: str | None = None,
    among: Collection[str] = (),
    margin: float = MARGIN,
    asked: RequireConfig | None = None,
) -> Selection:
    """Choose on validation data, whatever ``analysis.choose_on`` says, and assess the choice.

    ``model`` narrows the choice, and so do those of the runtimes in ``among`` that the study ranks.
    ``asked`` adds to the requirements in ``params.yaml``.
    """
    limits = Limits.of(limits)
    if isinstance(margin, bool) or not isinstance(margin, Real) or not 0 <= margin <= 100:
        raise FeatherbenchError(f"--margin is {margin!r}. Give a number of points from 0 to 100.")
    config = config or Config.load(layout.root)
    listed: list[str] = list(config.runtimes if model is None else config.runtimes_of(model))
    in_use = {runtime for each in config.study.models for runtime in config.runtimes_of(each)}
    runtimes = [runtime for runtime in listed if runtime in among and runtime in in_use] or listed
    ranked = config if model is None else _narrowed(config, model)
    dataset = one_dataset(config.study, dataset)
    trained = [each for each in SCHEDULES if ranked.study.models_of(each)]
    wanted = _schedule(schedule, trained)
    targets = load_targets(layout)
    _check_targets(limits, config.targets, targets)

    exported = load_exported(layout, runtimes)
    costs = gather(ranked.study.models, Profile.load(layout.profile()), exported, targets)
    leaderboards = [load_leaderboard(layout, ranked, dataset, each, exported) for each in trained]
    criteria = Criteria(config.score, "val", runtimes, config.analysis.replicates, float(margin))
    return Selector.of(layout, config, leaderboards, costs, criteria, asked).select(limits, wanted)


def one_dataset(study: Lineup, wanted: str | None) -> str:
    if wanted is None and len(study.datasets) > 1:
        raise FeatherbenchError(
            f"The study has several datasets. Give --dataset, one of {some(study.datasets, 20)}."
        )
    if wanted is not None and wanted not in study.datasets:
        raise _unknown("--dataset", "dataset", wanted, study.datasets)
    return wanted or study.datasets[0]


@dataclass(frozen=True)
class Selector:
    """One dataset's leaderboards, under their thresholds, ready to answer any limits.

    ``unread`` says why the teacher's scores could not be read, if they could not.
    """

    leaderboards: dict[Schedule, Leaderboard]
    costs: Costs
    criteria: Criteria
    runtimes_of: Callable[[str], Collection[str]]
    assessor: Assessor
    teacher: TeacherRow | None
    unread: list[str]
    _rankings: dict[tuple[object, ...], Selection] = field(default_factory=dict)
    _assessed: dict[tuple[object, ...], Assessed] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        layout: Layout,
        config: Config,
        leaderboards: Sequence[Leaderboard],
        costs: Costs,
        criteria: Criteria,
        asked: RequireConfig | None = None,
    ) -> Self:
        assessor = Assessor.read(layout, config, leaderboards[0].dataset, asked or RequireConfig())
        ruled = {
            each.schedule: with_thresholds(each, assessor.require, assessor.sampling, config.score)
            for each in leaderboards
        }
        teacher = teacher_row(layout, leaderboards, config.score)
        return cls(ruled, costs, criteria, config.runtimes_of, assessor, *teacher)

    def select(
        self,
        limits: Limits,
        schedule: Schedules | None = None,
        chosen_on: HeldOut = "val",
        budget: str | None = None,
    ) -> Selection:
        """Choose under a schedule, by default the one with the most models."""
        widest = max(self.leaderboards, key=lambda each: len(self.leaderboards[each].eager))
        ranking = self._ranking(limits, schedule or widest, chosen_on)
        passed_over = [] if schedule else [each for each in self.leaderboards if each != widest]
        notes = [*ranking.notes, *_eager_times(ranking, self.costs, self.criteria.runtimes)]
        notes += self._unranked_forms(ranking)
        if passed_over:
            notes.insert(
                0,
                f"Choosing among the {widest} runs. For the others, give --schedule "
                f"{', '.join(passed_over)} or all.",
            )
        rivals = [self._ranking(limits, each, chosen_on) for each in passed_over]
        findings = [*_of_costs(ranking, self.costs), *_of_schedules(ranking, rivals)]
        update: dict[str, object] = {
            "budget": budget,
            "notes": notes,
            "teacher": ceiling(self.teacher),
        }
        warnings = [*self._near_limits(ranking), *self.unread]
        if pick := ranking.pick:
            own = self._assess(pick, limits)
            update["assessment"] = own.assessment.with_findings(findings)
            update |= {"guessing": own.guessing, "weak": own.weak}
            for cheaper in ranking.offered[1:]:
                its = self._assess(cheaper, limits).assessment.findings
                update["recommended_findings"] = [
                    f for f in its if f not in own.assessment.findings
                ]
        else:
            warnings += [finding.text for finding in findings]
        return ranking.model_copy(update=update | {"warnings": warnings})

    def _ranking(self, limits: Limits, schedule: Schedules, chosen_on: HeldOut) -> Selection:
        key = (tuple(limits.items()), schedule, chosen_on)
        if key not in self._rankings:
            boards = self.leaderboards
            among = list(boards.values()) if schedule == "all" else boards[schedule]
            criteria = replace(self.criteria, chosen_on=chosen_on)
            self._rankings[key] = choose(among, self.costs, limits, criteria)
        return self._rankings[key]

    def _assess(self, row: CandidateRow, limits: Limits) -> Assessed:
        assert row.schedule
        key = (row.label, row.schedule, tuple(limits.items()))
        if key not in self._assessed:
            own = next(
                each
                for each in self.leaderboards[row.schedule].candidates
                if each.point.label == row.label
            )
            shipped = own.shipped(self.criteria.score)
            val = {
                run.seed: read_run(own.folders[at], own.val.split, at)
                for at, run in enumerate(own.runs)
                if at == shipped or self.assessor.sampling.folds
            }
            test = read_run(own.folders[shipped], own.test.split, shipped)
            self._assessed[key] = self.assessor.assess(
                own.runs[shipped], val, test, own.rule, limits
            )
        return self._assessed[key]

    def _unranked_forms(self, ranking: Selection) -> Iterator[str]:
        """Say so if the nearest miss keeps to some of the study's runtimes, as after ``auto``."""
        if ranking.choice or not (pick := ranking.pick):
            return
        ranked = {EAGER, *self.runtimes_of(pick.model)}
        if others := [runtime for runtime in self.criteria.runtimes if runtime not in ranked]:
            yield (
                f"{pick.model} is not ranked in {' or '.join(others)}, where it might fit. Delete "
                "`runtimes` from its variant in params.yaml, and run `dvc repro`."
            )

    def _near_limits(self, ranking: Selection) -> Iterator[str]:
        """Name the points besides the pick that another timing could move across a limit."""
        points = {
            each.point.label: each.point
            for schedule, leaderboard in self.leaderboards.items()
            if ranking.schedule in (schedule, "all")
            for each in leaderboard.in_runtimes(self.criteria.runtimes)
            if each.point not in ranking.unmeasured and each.point not in leaderboard.unranked
        }
        for label, point in points.items():
            if not ranking.pick or label != ranking.pick.label:
                yield from timing_warnings(point, self.costs, ranking.limits)


def _of_costs(ranking: Selection, costs: Costs) -> Iterator[Finding]:
    if not (pick := ranking.pick):
        return
    if pick.over:
        yield Finding(
            code="over_limits",
            severity="unfit",
            text=f"Nothing fits the limits, and for the nearest miss, {pick.label}, "
            f"{ranking.limits.excess(pick.costs)}.",
            remedy="Raise the limit, or look for smaller models.",
            command=shlex.join(["featherbench", "search", *ranking.limits.flags]),
        )
    point = Point(model=pick.model, runtime=pick.runtime)
    for text in timing_warnings(point, costs, ranking.limits):
        yield Finding(code="near_limit", severity="warning", text=text)


def _of_schedules(ranking: Selection, rivals: list[Selection]) -> Iterator[Finding]:
    """Name a choice that does better under a schedule that the default passed over."""
    for rival in rivals:
        own, its = ranking.choice, rival.choice
        if not its or (own and (shortfall(own), -own.val.mean) <= (shortfall(its), -its.val.mean)):
            continue
        more = own and not own.flaw and shortfall(its) < shortfall(own)
        gain = "" if not own else " and shows more requirements" if more else " and scores higher"
        words = ["featherbench", "select", "--dataset", rival.dataset, "--schedule", rival.schedule]
        yield Finding(
            code="better_schedule",
            severity="warning",
            text=f"With --schedule {rival.schedule}, {its.label} fits{gain}: validation "
            f"{rival.score} {its.val.mean:.2f}.",
            remedy=f"Look at the {rival.schedule} runs.",
            command=shlex.join([*words, *rival.limits.flags]),
        )


def _eager_times(ranking: Selection, costs: Costs, runtimes: list[str]) -> Iterator[str]:
    for name in ranking.cheapest_by:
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


def _narrowed(config: Config, model: str) -> Config:
    if model not in config.study.models:
        raise _unknown("--max", "ranked model", model, config.study.models)
    lists: dict[str, list[str]] = {
        each: [model] if model in config.study.models_of(each) else [] for each in SCHEDULES
    }
    return config.model_copy(update={"study": config.study.model_copy(update=lists)})


def _schedule(wanted: str | None, trained: list[Schedule]) -> Schedules | None:
    if wanted is None:
        return None
    if wanted == "all":
        return "all"
    if wanted not in trained:
        raise _unknown("--schedule", "models under", wanted, list(trained))
    return next(schedule for schedule in trained if schedule == wanted)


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
