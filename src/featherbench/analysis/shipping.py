"""What ``export`` is to write: the model that it is given, or the choice under its limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from featherbench.analysis import fitness
from featherbench.analysis.answers import held_out, joined
from featherbench.analysis.contests import Entrant
from featherbench.analysis.query import select
from featherbench.analysis.results import Point
from featherbench.core.errors import FeatherbenchError, apart_from, note
from featherbench.core.layout import Layout
from featherbench.core.runtimes import EAGER, INT8, RUNTIME_LABELS, Exported
from featherbench.core.study import StudyParams
from featherbench.data.store import read_examples
from featherbench.deploy.config import runtime_asked
from featherbench.deploy.limits import Budget
from featherbench.deploy.trained import Trained
from featherbench.runs.records import load_predictions
from featherbench.runs.require import RequireConfig
from featherbench.runs.rule import Rule


@dataclass(frozen=True)
class Shipment:
    """``cautions`` are about the model, and ``None`` where no selection was made.

    They go on its card. ``warnings`` are about the selection, and do not.
    """

    model: str
    dataset: str | None
    schedule: str | None
    runtime: Exported
    budget: Budget | None = None
    cautions: list[str] | None = None
    warnings: Sequence[str] = ()

    def cautions_of(self, trained: Trained, rule: Rule | None) -> list[str]:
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
    budget = Budget(found.limits, choice.runtime)
    # The bundle gives its own account of the requirements.
    said = found.cautions, found.warnings
    return Shipment(choice.model, found.dataset, choice.schedule, shipped, budget, *said)


def _run_cautions(trained: Trained, rule: Rule | None) -> list[str]:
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
    entrant = Entrant(Point(model=run.model), [run], answers[0], answers[1])
    score = StudyParams.load(layout.root).score
    return list(fitness.cautions(run.model, entrant, fitness.guessing(entrant, score), score))
