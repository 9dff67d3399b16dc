"""The lines that end ``dvc repro``.

The ``summary`` stage runs every time, so ``analyze`` writes its text and it imports little.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from featherbench.core.errors import FeatherbenchError, printable
from featherbench.core.files import write_text
from featherbench.core.layout import Layout
from featherbench.core.resources import RUNTIME_LABELS, cost_text

if TYPE_CHECKING:
    from featherbench.analysis.results import Results, Selection

SUMMARY_FILE = "summary.txt"
# Left to itself, DVC has a column for every metric, setting and dependency. With several datasets,
# a score has one's name before it.
SHOW = r"dvc exp show --drop '.*' --keep '(Experiment|model|(\w+\.)?(val_)?top1|cpu_1t_ms)$'"


def print_summary(layout: Layout) -> None:
    path = layout.analysis / SUMMARY_FILE
    if not path.exists():
        raise FeatherbenchError(f"{path} does not exist. Run `dvc repro`.")
    print(printable(path.read_text(encoding="utf-8")), end="")
    print(f"Report: {(layout.plots / 'report.html').relative_to(layout.root)}")
    if layout.is_experiment:
        print(f"\nThose lines are of the study. To see the focus model of each experiment:\n{SHOW}")


def write_summary(layout: Layout, results: "Results") -> None:
    """Describe each dataset's leading decision."""
    blocks = ["\n".join(_lines(results.leading(row.name), results)) for row in results.datasets]
    write_text(layout.analysis / SUMMARY_FILE, "\n\n".join(blocks) + "\n")


def _lines(selection: "Selection", results: "Results") -> Iterator[str]:
    from featherbench.analysis.costs import Costs
    from featherbench.runs.verdict import verdict_text

    yield verdict_text(selection.findings)
    budget = f'the budget "{selection.budget}"' if selection.budget else "no budget"
    yield f"Data:   {selection.dataset}, with {budget}"
    if not (selection.choice and selection.assessment):
        return
    choice, evaluation = selection.choice, selection.assessment.evaluation
    runtime = RUNTIME_LABELS[choice.runtime]
    yield f"Model:  {choice.model} in {runtime} ({choice.schedule}, seed {choice.seed})"
    score = f"top1 {evaluation.accuracy.text} on {evaluation.accuracy.n:,} test images"
    if selection.score != "top1":
        score = f"{selection.score} {getattr(evaluation.scores, selection.score):.1f}%; {score}"
    yield f"Score:  {score}"
    for outcome in evaluation.outcomes:
        yield f"Test:   {outcome.text}"
    costs = []
    for name, value in Costs(results.costs).headline(choice, selection.limits).items():
        limit = f" (limit {selection.limits[name]:,.10g})" if name in selection.limits else ""
        costs.append(f"{name} {cost_text(value)}{limit}")
    yield f"Costs:  {', '.join(costs) or 'not measured'}"
