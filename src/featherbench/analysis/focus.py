"""The focus stage: one model against its reference, in ``metrics/focus.json``."""

from typing import Any

from featherbench.analysis.config import AnalysisParams
from featherbench.analysis.contests import Contest, load_contest
from featherbench.analysis.costs import gather
from featherbench.analysis.differences import difference
from featherbench.analysis.metrics import Flat, figure, of_test_set, points, resource_metrics
from featherbench.core.errors import exit_on_error
from featherbench.core.files import write_json
from featherbench.core.layout import Layout
from featherbench.core.study import StudyParams
from featherbench.data.held_out import identity
from featherbench.profiling.records import Profile


def focus(layout: Layout) -> dict[str, Any]:
    """Compute and save the metrics. The model is named by a value, so that diffs line up."""
    params = StudyParams.load(layout.root)
    replicates = AnalysisParams.load(layout.root).analysis.replicates
    by_dataset = {}
    for name in params.study.datasets:
        contest = load_contest(layout, params, name, params.schedule, [], "focus")
        by_dataset[name] = _scores(contest, params, replicates) | of_test_set(
            identity(layout, name)
        )
    costs = gather([params.model], params.network_of, Profile.load(layout.profile("focus")), [], {})
    scores = by_dataset if len(by_dataset) > 1 else by_dataset[params.study.datasets[0]]
    metrics = {
        # With a metric called "model", DVC would rename the column of that parameter.
        "model_name": params.model,
        **scores,
        **resource_metrics([params.model], costs)[params.model],
    }
    write_json(layout.metrics / "focus.json", metrics)
    return metrics


def _scores(contest: Contest, params: StudyParams, replicates: int) -> Flat:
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


def main() -> None:
    with exit_on_error():
        focus(Layout.find())


if __name__ == "__main__":
    main()
