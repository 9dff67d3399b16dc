"""The ``analyze`` and ``focus`` stages, and the metrics that DVC reads."""

from dataclasses import replace
from typing import Any

from featherbench.analysis import comparisons, findings
from featherbench.analysis.candidates import Leaderboard, load_exported, load_leaderboard
from featherbench.analysis.comparisons import difference
from featherbench.analysis.costs import Costs, gather, load_targets
from featherbench.analysis.findings import diagnoses
from featherbench.analysis.frontiers import (
    RESAMPLES,
    cost_correlations,
    frontiers,
    joint_obstacle,
    latency_ranks,
    score_correlations,
)
from featherbench.analysis.results import RESULTS_FILE, Point, Results, ScoreRow, Selection
from featherbench.analysis.selection import Rules, choose, keeping_to, required_of
from featherbench.core.config import Config
from featherbench.core.files import write_json
from featherbench.core.layout import Layout
from featherbench.core.resources import EAGER
from featherbench.core.study import SCHEDULES
from featherbench.data.checks import identity
from featherbench.profiling.records import Profile

Flat = dict[str, float | None]

_POINT_DECIMALS = 4
_COST_DIGITS = 6


def points(value: float | None) -> float | None:
    """Round a score or a difference of scores."""
    return None if value is None else round(value, _POINT_DECIMALS)


def figure(value: float | None) -> float | None:
    """Round to significant digits, so that a small cost keeps its size. Counts stay exact."""
    if value is None:
        return None
    return int(value) if value.is_integer() else float(f"{value:.{_COST_DIGITS}g}")


def of_test_set(identity: str | None) -> dict[str, Any]:
    return {"test_set": identity} if identity else {}


def study_metrics(results: Results) -> dict[str, Any]:
    """``{dataset: {schedule: {model: scores}}}``, in eager PyTorch and averaged over seeds."""
    tree: dict[str, Any] = {}
    named = {dataset.name: of_test_set(dataset.test_set) for dataset in results.datasets}
    for row in results.scores:
        if row.runtime == EAGER:
            models = tree.setdefault(row.dataset, {}).setdefault(row.schedule, {})
            models[row.model] = _scores(row, results) | named[row.dataset]
    return tree


def resource_metrics(models: list[str], costs: Costs) -> dict[str, Flat]:
    """``{model: costs}``: the main resources of this machine, in eager PyTorch."""
    eager = costs.own(EAGER)
    names = [c.name for c in costs.columns if c.main and not c.target and c.name in eager]
    return {
        model: {name: figure(costs.of(Point(model=model), name).value) for name in names}
        for model in models
    }


def _scores(row: ScoreRow, results: Results) -> Flat:
    flat = {name: points(summary.mean) if summary else None for name, summary in row.test}
    if results.score != "balanced_accuracy":
        del flat["balanced_accuracy"]
    if len(results.seeds) > 1:
        flat[f"{results.score}_sd"] = points(row.test.of(results.score).sd)
    return flat


def analyze(layout: Layout) -> Results:
    """Compute and save the results, ``metrics/study.json`` and ``metrics/resources.json``."""
    params, settings = Config.load(layout.root), Config.load(layout.root)
    study, score, config = params.study, params.score, settings.analysis
    runtimes: list[str] = list(Config.load(layout.root).runtimes)
    exported = load_exported(layout, runtimes)
    profile, targets = Profile.load(layout.profile()), load_targets(layout)
    costs = gather(study.models, profile, exported, targets)
    contests = [
        load_leaderboard(layout, params, dataset, schedule, exported)
        for dataset in study.datasets
        for schedule in SCHEDULES
        if study.models_of(schedule)
    ]
    runs = [run for contest in contests for e in contest.eager.values() for run in e.runs]
    datasets = [findings.dataset_row(layout, name, study.seeds) for name in study.datasets]
    machines = findings.machine_rows(profile, targets)

    no_joint = joint_obstacle(costs, config.joint)
    joint = [] if no_joint else config.joint
    skipped = _skipped_budgets(settings, costs)
    budgets = [entry for entry in settings.budgets.items() if entry[0] not in skipped]
    ruled = [keeping_to(required_of(layout, c.dataset), c, layout, score) for c in contests]
    rules = Rules(score, config.choose_on, runtimes, config.replicates)
    teachers = {
        name: comparisons.teacher_row(layout, own, score)
        for name, own in _by_dataset(contests).items()
    }

    def beside_teacher(found: Selection) -> Selection:
        return found.model_copy(update={"teacher": comparisons.ceiling(teachers[found.dataset][0])})

    results = Results(
        score=score,
        image_size=params.image_size,
        image_fit=params.image_fit,
        seeds=study.seeds,
        runtimes=runtimes,
        resamples=RESAMPLES,
        datasets=datasets,
        models=[findings.model_row(run, profile) for run in {r.model: r for r in runs}.values()],
        runs=[findings.run_row(run) for run in runs],
        machines=machines,
        columns=costs.columns,
        costs=costs.rows,
        scores=[entrant.row for contest in contests for entrant in contest.entrants],
        failures=[failure for contest in contests for failure in contest.failures],
        frontiers=[f for c in contests for f in frontiers(c, costs, score, runtimes, joint)],
        leaders=[comparisons.leader(contest, score, config.replicates) for contest in contests],
        pairs=comparisons.model_pairs(contests, score, config),
        schedule_gains=comparisons.schedule_gains(contests, score, config.replicates),
        runtime_changes=comparisons.runtime_changes(contests, score, config.replicates),
        teachers=[row for row, _ in teachers.values() if row],
        teaching_gains=comparisons.teaching_gains(contests, score, config.replicates),
        correlations=[
            *cost_correlations(costs),
            *score_correlations(contests, score),
        ],
        latency_ranks=list(latency_ranks(costs, runtimes)),
        budgets=[
            beside_teacher(choose(contest, costs, limits, rules, name))
            for contest in ruled
            for name, limits in budgets
        ],
        decisions=[
            beside_teacher(choose(own, costs, limits, replace(rules, chosen_on="val"), budget))
            for own in _by_dataset(ruled).values()
            for budget, limits in [*budgets, (None, {})]
        ],
        diagnoses=[found for contest in contests for found in diagnoses(contest, score)],
        notes=[
            *comparisons.skipped_pairs(contests, config.pairs),
            *skipped.values(),
            *filter(None, [no_joint]),
            *(text for _, unread in teachers.values() for text in unread),
            *(f"warning: {dataset.leak}" for dataset in datasets if dataset.leak),
            *comparisons.without_twins(contests),
        ],
        limits=list(findings.limits(runs, datasets, machines, costs)),
    )
    results.save(layout.analysis / RESULTS_FILE)
    write_json(layout.metrics / "study.json", study_metrics(results))
    write_json(layout.metrics / "resources.json", resource_metrics(study.models, costs))
    return results


def _by_dataset(contests: list[Leaderboard]) -> dict[str, list[Leaderboard]]:
    return {own.dataset: [c for c in contests if c.dataset == own.dataset] for own in contests}


def _skipped_budgets(settings: Config, costs: Costs) -> dict[str, str]:
    return {
        budget: f'The budget "{budget}" is skipped: this study has no resource {name}.'
        for budget, limits in settings.budgets.items()
        for name in limits
        if name not in costs.names
    }


def focus(layout: Layout) -> dict[str, Any]:
    """Compute and save the metrics. The model is named by a value, so that diffs line up."""
    params = Config.load(layout.root)
    replicates = Config.load(layout.root).analysis.replicates
    by_dataset = {}
    for name in params.study.datasets:
        contest = load_leaderboard(layout, params, name, params.schedule, [], "focus")
        by_dataset[name] = _focus_scores(contest, params, replicates) | of_test_set(
            identity(layout, name)
        )
    costs = gather([params.model], Profile.load(layout.profile("focus")), [], {})
    scores = by_dataset if len(by_dataset) > 1 else by_dataset[params.study.datasets[0]]
    metrics = {
        # With a metric called "model", DVC would rename the column of that parameter.
        "model_name": params.model,
        **scores,
        **resource_metrics([params.model], costs)[params.model],
    }
    write_json(layout.metrics / "focus.json", metrics)
    return metrics


def _focus_scores(contest: Leaderboard, params: Config, replicates: int) -> Flat:
    model, reference = contest.eager[params.model], contest.eager[params.reference]
    itself = params.model == params.reference
    gap = difference(model.test, reference.test, params.score, replicates, same_runs=itself)
    val, test = model.val.scores, model.test.scores
    flat = {
        f"val_{params.score}": val.of(params.score).mean,
        "val_top1": val.top1.mean,
        "val_macro_f1": val.macro_f1.mean,
        params.score: test.of(params.score).mean,
        "top1": test.top1.mean,
        "top5": test.top5.mean if test.top5 else None,
        "macro_f1": test.macro_f1.mean,
    }
    if len(params.study.seeds) > 1:
        flat[f"{params.score}_sd"] = test.of(params.score).sd
    flat |= {"diff": gap.diff, "ci_low": gap.ci_low, "ci_high": gap.ci_high}
    return {name: points(value) for name, value in flat.items()} | {"p": figure(gap.p)}
