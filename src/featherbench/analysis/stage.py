"""The ``analyze`` and ``focus`` stages."""

from typing import Any

from featherbench.analysis import comparisons, describe
from featherbench.analysis.candidates import Leaderboard, load_exported, load_leaderboard
from featherbench.analysis.costs import Costs, gather, load_targets
from featherbench.analysis.frontiers import (
    RESAMPLES,
    cost_correlations,
    frontiers,
    joint_obstacle,
    latency_ranks,
    score_correlations,
)
from featherbench.analysis.metrics import focus_scores, of_test_set, resource_metrics, study_metrics
from featherbench.analysis.ranking import Criteria, how_to_measure
from featherbench.analysis.results import RESULTS_FILE, Results, Selection
from featherbench.analysis.select import Selector
from featherbench.analysis.summary import write_summary
from featherbench.core.config import Config
from featherbench.core.files import write_json
from featherbench.core.layout import Layout
from featherbench.core.resources import Limits
from featherbench.core.study import SCHEDULES
from featherbench.data.checks import identity
from featherbench.profiling.records import Profile

# The budget that a search writes to params.yaml, which is answered under the search's schedule.
SEARCH_BUDGET = "search"


def analyze(layout: Layout) -> Results:
    """Compute and save the results, ``metrics/study.json`` and ``metrics/resources.json``."""
    config = Config.load(layout.root)
    study, score, analysis = config.study, config.score, config.analysis
    runtimes: list[str] = list(config.runtimes)
    exported = load_exported(layout, runtimes)
    profile, targets = Profile.load(layout.profile()), load_targets(layout)
    costs = gather(study.models, profile, exported, targets)
    leaderboards = [
        load_leaderboard(layout, config, dataset, schedule, exported)
        for dataset in study.datasets
        for schedule in SCHEDULES
        if study.models_of(schedule)
    ]
    runs = [
        run for leaderboard in leaderboards for e in leaderboard.eager.values() for run in e.runs
    ]
    datasets = [describe.dataset_row(layout, name, study.seeds) for name in study.datasets]
    machines = describe.machine_rows(profile, targets)

    no_joint = joint_obstacle(costs, analysis.joint)
    joint = [] if no_joint else analysis.joint
    skipped = _skipped_budgets(config, costs)
    budgets = {name: limits for name, limits in config.budgets.items() if name not in skipped}
    criteria = Criteria(score, "val", runtimes, analysis.replicates)
    selectors = [
        Selector.of(layout, config, own, costs, criteria) for own in _by_dataset(leaderboards)
    ]
    results = Results(
        score=score,
        image_size=config.image_size,
        image_fit=config.image_fit,
        seeds=study.seeds,
        runtimes=runtimes,
        resamples=RESAMPLES,
        datasets=datasets,
        models=[describe.model_row(run, profile) for run in {r.model: r for r in runs}.values()],
        runs=[describe.run_row(run) for run in runs],
        machines=machines,
        columns=costs.columns,
        costs=costs.rows,
        scores=[
            candidate.row for leaderboard in leaderboards for candidate in leaderboard.candidates
        ],
        failures=[failure for leaderboard in leaderboards for failure in leaderboard.failures],
        frontiers=[f for c in leaderboards for f in frontiers(c, costs, score, runtimes, joint)],
        leaders=[
            comparisons.leader(leaderboard, score, analysis.replicates)
            for leaderboard in leaderboards
        ],
        pairs=comparisons.model_pairs(leaderboards, score, analysis),
        schedule_gains=comparisons.schedule_gains(leaderboards, score, analysis.replicates),
        runtime_changes=comparisons.runtime_changes(leaderboards, score, analysis.replicates),
        teachers=[each.teacher for each in selectors if each.teacher],
        teaching_gains=comparisons.teaching_gains(leaderboards, score, analysis.replicates),
        correlations=[
            *cost_correlations(costs),
            *score_correlations(leaderboards, score),
        ],
        latency_ranks=list(latency_ranks(costs, runtimes)),
        budgets=[
            selector.select(limits, schedule, analysis.choose_on, name)
            for selector in selectors
            for schedule in selector.leaderboards
            for name, limits in budgets.items()
        ],
        decisions=[each for own in selectors for each in _decisions(own, budgets, config)],
        diagnoses=[
            found
            for leaderboard in leaderboards
            for found in describe.diagnoses(leaderboard, score)
        ],
        notes=[
            *comparisons.skipped_pairs(leaderboards, analysis.pairs),
            *skipped.values(),
            *filter(None, [no_joint]),
            *(text for each in selectors for text in each.unread),
            *(f"warning: {dataset.leak}" for dataset in datasets if dataset.leak),
            *comparisons.without_twins(leaderboards),
        ],
        limits=list(describe.caveats(runs, datasets, machines, costs)),
    )
    results.save(layout.analysis / RESULTS_FILE)
    write_summary(layout, results)
    write_json(layout.metrics / "study.json", study_metrics(results))
    write_json(layout.metrics / "resources.json", resource_metrics(study.models, costs))
    return results


def _by_dataset(leaderboards: list[Leaderboard]) -> list[list[Leaderboard]]:
    names = dict.fromkeys(each.dataset for each in leaderboards)
    return [[each for each in leaderboards if each.dataset == name] for name in names]


def _decisions(selector: Selector, budgets: dict[str, Limits], config: Config) -> list[Selection]:
    """Select under each budget, and then under none."""
    searched = config.search.schedule if config.search.schedule in selector.leaderboards else None
    under_budgets = [
        selector.select(limits, searched if name == SEARCH_BUDGET else None, budget=name)
        for name, limits in budgets.items()
    ]
    return [*under_budgets, selector.select(Limits())]


def _skipped_budgets(config: Config, costs: Costs) -> dict[str, str]:
    return {
        budget: f'The budget "{budget}" is skipped: this study has no resource {name}.'
        + how_to_measure(name, costs, list(config.runtimes))
        for budget, limits in config.budgets.items()
        for name in limits
        if name not in costs.names
    }


def focus(layout: Layout) -> dict[str, Any]:
    """Compute and save the metrics. The model is named by a value, so that diffs line up."""
    config = Config.load(layout.root)
    by_dataset = {}
    for name in config.study.datasets:
        leaderboard = load_leaderboard(layout, config, name, config.schedule, [], "focus")
        by_dataset[name] = focus_scores(leaderboard, config) | of_test_set(identity(layout, name))
    costs = gather([config.model], Profile.load(layout.profile("focus")), [], {})
    scores = by_dataset if len(by_dataset) > 1 else by_dataset[config.study.datasets[0]]
    metrics = {
        # With a metric called "model", DVC would rename the column of that parameter.
        "model_name": config.model,
        **scores,
        **resource_metrics([config.model], costs)[config.model],
    }
    write_json(layout.metrics / "focus.json", metrics)
    return metrics
