"""What the page says to ship on each dataset: the leading budget's choice, and that very run."""

from dataclasses import dataclass

from featherbench.analysis.results import Candidate, DatasetRow, Results, Selection
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.runtimes import EAGER
from featherbench.core.study import RunKey
from featherbench.deploy.records import runtime_run_folder
from featherbench.report.outcome import Outcome
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import HeldOut, Run, load_predictions, load_run
from featherbench.runs.require import RequireConfig
from featherbench.runs.search import Search
from featherbench.runs.thresholds import Sampling

# The budget that a search writes to params.yaml.
BUDGET = "search"


@dataclass(frozen=True)
class Decision:
    """``pick`` is the choice of ``selection``, or its nearest miss where nothing fits.

    ``selections`` holds every budget's, and the one without limits, in order of precedence.
    """

    dataset: DatasetRow
    selection: Selection
    selections: list[Selection]
    pick: Candidate
    run: Run
    outcome: Outcome


def load_decisions(layout: Layout, results: Results, search: Search | None) -> list[Decision]:
    """A search's dataset comes first. One on which no model could be exported has no decision."""
    if not results.decisions:
        raise FeatherbenchError("The analysis is from an earlier release. Run `dvc repro`.")
    searched = search.dataset if search else None
    found = []
    for dataset in sorted(results.datasets, key=lambda row: row.name != searched):
        selections = _by_precedence(results, dataset.name, search)
        if lead := next((each for each in selections if each.choice or each.nearest), None):
            pick = lead.choice or lead.nearest[0]
            assert pick.schedule is not None
            assert pick.seed is not None
            run = load_run(layout.run(RunKey(pick.model, dataset.name, pick.schedule, pick.seed)))
            found.append(
                Decision(dataset, lead, selections, pick, run, _outcome(layout, results, run, pick))
            )
    return found


def _by_precedence(results: Results, dataset: str, search: Search | None) -> list[Selection]:
    """The search's budget, under its schedule as ``auto`` chooses; the others; then no limits."""
    own = {each.budget: each for each in results.decisions if each.dataset == dataset}
    if search:
        wanted = (BUDGET, dataset, search.schedule, "val")
        for each in results.budgets:
            if (each.budget, each.dataset, each.schedule, each.chosen_on) == wanted:
                own[BUDGET] = each
    return sorted(own.values(), key=lambda each: each.budget != BUDGET)


def _outcome(layout: Layout, results: Results, run: Run, pick: Candidate) -> Outcome:
    def answers(seed: int, split: HeldOut) -> Predictions:
        key = run.key._replace(seed=seed)
        exported = runtime_run_folder(layout, pick.runtime, key)
        folder = layout.run(key) if pick.runtime == EAGER else exported
        return load_predictions(folder, split, run.classes)

    sampling, test = Sampling.read(layout, run.dataset), answers(run.seed, "test")
    # With nothing required, a bundle still calibrates its confidence.
    rule = pick.rule or sampling.rule(
        {seed: answers(seed, "val") for seed in results.seeds}, run.seed, RequireConfig()
    )
    return Outcome.of(rule, test, sampling.units_of(test.ids))
