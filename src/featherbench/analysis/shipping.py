"""What ``export`` is to write: the model that it is given, or the choice under its limits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.core.runtimes import EAGER, INT8, RUNTIME_LABELS, Exported
from featherbench.deploy.config import runtime_asked
from featherbench.deploy.limits import Budget


@dataclass(frozen=True)
class Shipment:
    model: str
    dataset: str | None
    schedule: str | None
    runtime: Exported
    budget: Budget | None = None
    warnings: tuple[str, ...] = ()


def what_to_ship(
    layout: Layout,
    model: str | None,
    dataset: str | None,
    schedule: str | None,
    runtime: str | None,
    int8: bool,
    limits: Mapping[str, float],
) -> Shipment:
    """The choice is made among the runtimes that were asked for, if the study ranks them."""
    asked = runtime_asked("onnx" if runtime is None else runtime, int8)
    if model is not None and not limits:
        return Shipment(model, dataset, None if schedule == "all" else schedule, asked)

    from featherbench.analysis.query import select  # Slow to import, and not always needed.

    any_int8 = [name for name in RUNTIME_LABELS if int8 and name.endswith(INT8)]
    found = select(layout, limits, dataset, schedule, model, [asked] if runtime else any_int8)
    for text in found.notes:
        note(text)
    within = ", ".join(f"{name} <= {limit:,.10g}" for name, limit in found.limits.items())
    if not (choice := found.choice):
        for warning in found.warnings:
            note(f"warning: {warning}")
        misses = "".join(
            f" The nearest miss, {miss.label}, has {name} at {ratio:.3g} times its limit."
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
    warnings = (*found.cautions, *found.warnings)
    return Shipment(choice.model, found.dataset, choice.schedule, shipped, budget, warnings)
