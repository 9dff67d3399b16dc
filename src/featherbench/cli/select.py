"""``featherbench select``: the model to ship under a budget."""

from typing import Annotated, Any

import typer

from featherbench.cli.limits import Maxima, limits_of
from featherbench.cli.output import AsJson, cost_text, print_json, print_table
from featherbench.core.errors import note
from featherbench.core.shape import InputShape
from featherbench.study import Study

Json = dict[str, Any]


def command(
    maxima: Maxima = None,
    dataset: Annotated[str | None, typer.Option(help="Needed if the study has several.")] = None,
    schedule: Annotated[
        str | None, typer.Option(help="By default, the one with the most models.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Choose the best model within a budget, on validation data, and list what ties with it."""
    limits = limits_of(maxima)
    found = Study().select(limits, dataset=dataset, schedule=schedule)
    for text in [*found["notes"], *(f"warning: {warning}" for warning in found["warnings"])]:
        note(text)
    if as_json:
        print_json(found)
    else:
        _print(found)


def _print(found: Json) -> None:
    limits = ", ".join(f"{name} <= {limit:,.10g}" for name, limit in found["limits"].items())
    print(f"{found['dataset']}, {found['schedule']}, {limits or 'no limits'}\n")
    header = ["model", "input", f"val {found['score']}", *found["cheapest_by"]]
    if not found["candidates"]:
        if not found["nearest"]:
            print("Nothing fits: no model has all of these costs measured.")
            return
        print("Nothing fits. The nearest misses:")
        print_table([*header, "over"], ([*_cells(c), _excess(c)] for c in found["nearest"]))
        return
    print_table(
        [*header, "behind the choice (95%)", "Holm p", "verdict"],
        ([*_cells(c), *_gap(c["behind"]), c["verdict"]] for c in found["candidates"]),
    )
    choice, *others = found["candidates"]
    print(f"\nChoice: {_label(choice)}, with test {found['score']} {_score(choice['test'])}")
    if ties := [_label(other) for other in others if other["verdict"] == "tie"]:
        cheapest = _label({"model": found["cheapest"], "runtime": found["cheapest_runtime"]})
        print(f"Cannot be told apart from it: {', '.join(ties)}")
        print(f"Cheapest of these, by {' and '.join(found['cheapest_by'])}: {cheapest}")
    else:
        print("All else that fits is worse." if others else "Nothing else fits.")
    print(f"\n{found['command']}")


def _label(candidate: Json) -> str:
    from featherbench.analysis.results import Point

    return Point(**candidate).label


def _cells(candidate: Json) -> list[str]:
    shape = InputShape.of(candidate["image_size"])
    costs = map(cost_text, candidate["costs"].values())
    return [_label(candidate), str(shape), _score(candidate["val"]), *costs]


def _score(summary: Json) -> str:
    return f"{summary['mean']:.2f}" + (
        "" if summary["sd"] is None else f" (sd {summary['sd']:.2f})"
    )


def _gap(gap: Json | None) -> list[str]:
    if gap is None:
        return ["", ""]
    if gap["p_holm"] is None:
        return [f"{gap['diff']:.2f} (no interval)", "not defined"]
    return ["{diff:.2f} ({ci_low:.2f} to {ci_high:.2f})".format(**gap), f"{gap['p_holm']:.3g}"]


def _excess(candidate: Json) -> str:
    return ", ".join(
        f"{name} at {ratio:.4g} times its limit" for name, ratio in candidate["over"].items()
    )
