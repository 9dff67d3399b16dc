"""``featherbench select``: the model to ship under a budget."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import typer

from featherbench.cli.output import AsJson, print_json, print_table
from featherbench.core.errors import FeatherbenchError, note

if TYPE_CHECKING:
    from featherbench.analysis.results import Candidate, Selection, Summary


def command(
    maxima: Annotated[
        list[str] | None,
        typer.Option(
            "--max",
            metavar="COL=VALUE",
            help="A limit such as cpu_1t_ms=20, or pi.cpu_1t_ms=20 on a target. May be repeated.",
        ),
    ] = None,
    dataset: Annotated[str | None, typer.Option(help="Needed if the study has several.")] = None,
    schedule: Annotated[
        str | None, typer.Option(help="By default, the one with the most models.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Choose the best model within a budget, on validation data, and list what ties with it."""
    limits = _limits(maxima or [])

    from featherbench.analysis.query import select
    from featherbench.core.layout import Layout
    from featherbench.pipeline.edits import stale_warnings

    layout = Layout.find()
    found = select(layout, limits, dataset, schedule)
    found = found.model_copy(update={"warnings": found.warnings + stale_warnings(layout)})
    for text in [*found.notes, *(f"warning: {warning}" for warning in found.warnings)]:
        note(text)
    if as_json:
        print_json(_as_json(found))
    else:
        _print(found)


def _limits(maxima: list[str]) -> dict[str, float]:
    from featherbench.profiling.resources import resource

    limits: dict[str, float] = {}
    for text in maxima:
        name, _, number = (part.strip() for part in text.partition("="))
        try:
            limit = float(number)
        except ValueError:
            limit = math.nan
        if not 0 < limit < math.inf:
            raise FeatherbenchError(
                f'--max "{text}": give a resource and a plain number above zero, with no unit or '
                "comma, as in cpu_1t_ms=2.5 or params=5e6."
            )
        try:
            resource(name)
        except FeatherbenchError as error:
            raise FeatherbenchError(f"--max: {error}") from None
        limits[name] = min(limit, limits.get(name, limit))
    return limits


def _as_json(found: "Selection") -> dict[str, Any]:
    choice, cheapest = found.choice, found.cheapest
    tied = dict.fromkeys(tie.model for tie in found.ties if choice and tie.model != choice.model)
    return {
        "model": choice.model if choice else None,
        "runtime": choice.runtime if choice else None,
        "ties": list(tied),
        "cheapest": cheapest.model if cheapest else None,
        "cheapest_runtime": cheapest.runtime if cheapest else None,
        "val_score": choice.val.mean if choice else None,
        "test_score": choice.test.mean if choice else None,
        "costs": choice.costs if choice else None,
        **found.model_dump(include={"dataset", "schedule", "score", "limits", "cheapest_by"}),
        "candidates": [
            {"verdict": verdict, **candidate.model_dump()} for verdict, candidate in _fitting(found)
        ],
        **found.model_dump(include={"nearest", "unmeasured", "warnings", "notes", "command"}),
    }


def _fitting(found: "Selection") -> list[tuple[str, "Candidate"]]:
    groups = {"choice": filter(None, [found.choice]), "tie": found.ties, "worse": found.beaten}
    return [(verdict, candidate) for verdict, group in groups.items() for candidate in group]


def _print(found: "Selection") -> None:
    limits = ", ".join(f"{name} <= {limit:,.10g}" for name, limit in found.limits.items())
    print(f"{found.dataset}, {found.schedule}, {limits or 'no limits'}\n")
    header = ["model", f"val {found.score}", *found.cheapest_by]
    if not found.choice or not found.cheapest:
        if not found.nearest:
            print("Nothing fits: no model has all of these costs measured.")
            return
        print("Nothing fits. The nearest misses:")
        print_table([*header, "over"], ([*_cells(c), _excess(c)] for c in found.nearest))
        return
    print_table(
        [*header, "behind the choice (95%)", "Holm p", "verdict"],
        ([*_cells(c), *_gap(c), verdict] for verdict, c in _fitting(found)),
    )
    print(f"\nChoice: {found.choice.label}, with test {found.score} {_score(found.choice.test)}")
    if found.ties:
        print(f"Cannot be told apart from it: {', '.join(tie.label for tie in found.ties)}")
        print(f"Cheapest of these, by {' and '.join(found.cheapest_by)}: {found.cheapest.label}")
    else:
        print("All else that fits is worse." if found.beaten else "Nothing else fits.")
    print(f"\n{found.command}")


def _cells(candidate: "Candidate") -> list[str]:
    return [candidate.label, _score(candidate.val), *map(_cost, candidate.costs.values())]


def _cost(value: float | None) -> str:
    if value is None:
        return "not measured"
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def _score(summary: "Summary") -> str:
    return f"{summary.mean:.2f}" + ("" if summary.sd is None else f" (sd {summary.sd:.2f})")


def _gap(candidate: "Candidate") -> list[str]:
    if (gap := candidate.behind) is None:
        return ["", ""]
    if gap.p_holm is None:
        return [f"{gap.diff:.2f} (no interval)", "not defined"]
    return [f"{gap.diff:.2f} ({gap.ci_low:.2f} to {gap.ci_high:.2f})", f"{gap.p_holm:.3g}"]


def _excess(candidate: "Candidate") -> str:
    return ", ".join(
        f"{name} at {ratio:.4g} times its limit" for name, ratio in candidate.over.items()
    )
