"""The analyze stage: from runs and profiles to ``results.json`` and the study's metrics."""

from dataclasses import replace

from featherbench.analysis import comparisons, correlations, provenance, teaching
from featherbench.analysis.config import AnalysisParams
from featherbench.analysis.contests import Contest, load_contest, load_exported
from featherbench.analysis.costs import Costs, gather, load_targets
from featherbench.analysis.diagnosis import diagnoses
from featherbench.analysis.frontiers import frontiers, joint_obstacle
from featherbench.analysis.metrics import resource_metrics, study_metrics
from featherbench.analysis.requirements import keeping_to, required_of
from featherbench.analysis.resampling import RESAMPLES
from featherbench.analysis.results import RESULTS_FILE, Results, Selection
from featherbench.analysis.selection import Rules, choose
from featherbench.core.errors import exit_on_error, note
from featherbench.core.files import write_json
from featherbench.core.layout import Layout
from featherbench.core.study import SCHEDULES, StudyParams
from featherbench.deploy.config import DeployParams
from featherbench.profiling.records import Profile


def analyze(layout: Layout) -> Results:
    """Compute and save the results, ``metrics/study.json`` and ``metrics/resources.json``."""
    params, settings = StudyParams.load(layout.root), AnalysisParams.load(layout.root)
    study, score, config = params.study, params.score, settings.analysis
    runtimes: list[str] = list(DeployParams.load(layout.root).runtimes)
    exported = load_exported(layout, runtimes)
    profile, targets = Profile.load(layout.profile()), load_targets(layout)
    costs = gather(study.models, params.network_of, profile, exported, targets)
    contests = [
        load_contest(layout, params, dataset, schedule, exported)
        for dataset in study.datasets
        for schedule in SCHEDULES
        if study.models_of(schedule)
    ]
    runs = [run for contest in contests for e in contest.eager.values() for run in e.runs]
    datasets = [provenance.dataset_row(layout, name, study.seeds) for name in study.datasets]
    machines = provenance.machine_rows(profile, targets)

    no_joint = joint_obstacle(costs, config.joint)
    joint = [] if no_joint else config.joint
    skipped = _skipped_budgets(settings, costs)
    budgets = [entry for entry in settings.budgets.items() if entry[0] not in skipped]
    ruled = [keeping_to(required_of(layout, c.dataset), c, layout, score) for c in contests]
    rules = Rules(score, config.choose_on, runtimes, config.replicates)
    teachers = {
        name: teaching.teacher_row(layout, own, score)
        for name, own in _by_dataset(contests).items()
    }

    def beside_teacher(found: Selection) -> Selection:
        return found.model_copy(update={"teacher": teaching.ceiling(teachers[found.dataset][0])})

    results = Results(
        score=score,
        image_size=params.image_size,
        image_fit=params.image_fit,
        seeds=study.seeds,
        runtimes=runtimes,
        resamples=RESAMPLES,
        datasets=datasets,
        models=[provenance.model_row(run, profile) for run in {r.model: r for r in runs}.values()],
        runs=[provenance.run_row(run) for run in runs],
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
        teaching_gains=teaching.teaching_gains(contests, score, config.replicates),
        correlations=[
            *correlations.cost_correlations(costs),
            *correlations.score_correlations(contests, score),
        ],
        latency_ranks=list(correlations.latency_ranks(costs, runtimes)),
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
            *teaching.without_twins(contests),
        ],
        limits=list(provenance.limits(runs, datasets, machines, costs)),
    )
    results.save(layout.analysis / RESULTS_FILE)
    write_json(layout.metrics / "study.json", study_metrics(results))
    write_json(layout.metrics / "resources.json", resource_metrics(study.models, costs))
    return results


def _by_dataset(contests: list[Contest]) -> dict[str, list[Contest]]:
    return {own.dataset: [c for c in contests if c.dataset == own.dataset] for own in contests}


def _skipped_budgets(settings: AnalysisParams, costs: Costs) -> dict[str, str]:
    return {
        budget: f'The budget "{budget}" is skipped: this study has no resource {name}.'
        for budget, limits in settings.budgets.items()
        for name in limits
        if name not in costs.names
    }


def main() -> None:
    with exit_on_error():
        for text in analyze(Layout.find()).notes:
            note(text)


if __name__ == "__main__":
    main()
