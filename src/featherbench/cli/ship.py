"""The commands that choose and ship a model: ``select``, ``export`` and ``kit``."""

import shlex
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any

import typer

from featherbench.cli.options import (
    AsJson,
    Maxima,
    Precisions,
    Recalls,
    limits_of,
    print_json,
    print_table,
    require_of,
)
from featherbench.core.errors import apart_from, note, printable
from featherbench.core.layout import Layout
from featherbench.core.resources import Limits, cost_text
from featherbench.core.shape import InputShape
from featherbench.study import Study

Json = dict[str, Any]


def select_command(
    maxima: Maxima = None,
    dataset: Annotated[str | None, typer.Option(help="Needed if the study has several.")] = None,
    schedule: Annotated[
        str | None,
        typer.Option(help='A schedule, or "all". By default, the one with the most models.'),
    ] = None,
    margin: Annotated[
        float,
        typer.Option(
            metavar="POINTS", help="Recommend a cheaper model that is shown to be this close."
        ),
    ] = 2.0,
    recall: Recalls = None,
    precision: Precisions = None,
    as_json: AsJson = False,
) -> None:
    """Choose the best model within a budget, on validation data, and list what ties with it."""
    limits, asked = limits_of(maxima), require_of(recall, precision)
    found = Study().select(
        limits,
        dataset=dataset,
        schedule=schedule,
        margin=margin,
        recall=asked.recall,
        precision=asked.precision,
    )
    if not as_json:
        print(printable(found["verdict_text"]), flush=True)
    for text in [*found["notes"], *(f"warning: {warning}" for warning in found["warnings"])]:
        note(text)
    if as_json:
        print_json(found)
    else:
        _print(found)


def _print(found: Json) -> None:
    limits = Limits(found["limits"]).text
    schedule = "all schedules" if found["schedule"] == "all" else found["schedule"]
    print(f"{found['dataset']}, {schedule}, {limits or 'no limits'}\n")
    header = ["model", "input", f"val {found['score']}", *found["cheapest_by"]]
    if not found["candidates"]:
        if misses := [[*_cells(each, found), _excess(each)] for each in found["nearest"]]:
            print("Nothing fits. The nearest misses:")
            print_table([*header, "over"], misses)
        else:
            print("Nothing fits: no model has all of these costs measured.")
        return
    print_table(
        [*header, "behind the choice (95%)", "adjusted p", "verdict"],
        ([*_cells(c, found), *_gap(c["behind"]), c["verdict"]] for c in found["candidates"]),
    )
    (choice, *others), guess = found["candidates"], found["guessing"]
    print(f"\nChoice: {_label(choice, found)}, with test {found['score']} {_score(choice['test'])}")
    shipped = found["evaluation"]
    print(
        f"Seed {found['seed']} would ship. It is right on {shipped['top1']:.2f}% of "
        f"{shipped['n']:,} test images (95% interval {shipped['top1_interval'][0]:.1f} to "
        f"{shipped['top1_interval'][1]:.1f})"
    )
    print(
        f'Guessing the largest class, "{printable(guess["name"])}", scores {guess["val"]:.2f} on '
        f"validation and {guess['test']:.2f} on test"
    )
    if found["teacher"]:
        print(printable(_ceiling(found["teacher"], found)))
    for each in found["requirements"]:
        print(printable(each["text"]))
        print(printable(f"  On the test set: {each['test']['text']}"))
        if each["tradeoff_text"]:
            print(printable(f"  {each['tradeoff_text']}"))
    if _has_thresholds(found):
        print(
            "Test scores are under the thresholds that these requirements set. Under a recall, "
            "validation scores are averaged over a range of thresholds."
        )
    if ties := [_label(other, found) for other in others if other["verdict"] == "tie"]:
        print(f"Cannot be told apart from the choice: {'; '.join(ties)}")
    elif all(other["verdict"] == "worse" for other in others):
        print("All else that fits is worse." if others else "Nothing else fits.")
    if any(other["behind"] for other in others):
        print(_advice(found))
    print(f"\nTo export the choice:\n{found['command']}")


def _has_thresholds(found: Json) -> bool:
    rule = found["candidates"][0]["rule"]
    return bool(rule and (rule["claims"] or rule["floors"]))


def _ceiling(teacher: Json, found: Json) -> str:
    text = f"The teacher, {teacher['model']}, has test {found['score']} {teacher['test_score']:.2f}"
    if _has_thresholds(found):
        text += ", with no thresholds"
    elif (cost := teacher["test_score"] - found["test_score"]) > 0:
        text += f", which is {cost:.2f} points above the choice"
    return "\n".join(filter(None, [text, teacher["doubt"]]))


def _advice(found: Json) -> str:
    wanted = [found[f"recommended{part}"] for part in ("", "_runtime", "_schedule")]
    own = next(
        c for c in found["candidates"] if [c["model"], c["runtime"], c["schedule"]] == wanted
    )
    within = f"shown to be within {found['margin']:g} points"
    if not own["behind"]:
        return f"Recommended: the choice. No cheaper model is {within} of it."
    return (
        f"Recommended: {_label(own, found)}, which costs less and is {within} of the choice. "
        f"To export it in place of the choice:\n  {found['recommended_command']}"
    )


def _label(candidate: Json, found: Json) -> str:
    from featherbench.analysis.results import Point

    label = Point(**candidate).label
    return f"{label}, {candidate['schedule']}" if found["schedule"] == "all" else label


def _cells(candidate: Json, found: Json) -> list[str]:
    shape = InputShape.of(candidate["image_size"])
    costs = map(cost_text, candidate["costs"].values())
    return [_label(candidate, found), str(shape), _score(candidate["val"]), *costs]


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
        f"{name} at {apart_from(1, ratio)} times its limit"
        for name, ratio in candidate["over"].items()
    )


def export_command(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or an earlier bundle to replace.")
    ],
    model: Annotated[
        str | None, typer.Argument(help="A trained model. By default, the choice of `select`.")
    ] = None,
    maxima: Maxima = None,
    recall: Recalls = None,
    precision: Precisions = None,
    runtime: Annotated[
        str | None,
        typer.Option(
            help="onnx, openvino, ncnn or litert; or onnx_w8 or litert_w8, with 8-bit weights. By "
            "default the choice's, or onnx."
        ),
    ] = None,
    dataset: Annotated[str | None, typer.Option(help="Take a run on this dataset.")] = None,
    schedule: Annotated[
        str | None, typer.Option(help="Take a run under this schedule, or all.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Take a run with this seed.")] = None,
    int8: Annotated[bool, typer.Option("--int8", help="Quantize, and report the cost.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a trained model as a bundle, checked against PyTorch on the test set.

    Of the runs that match, the one with the best validation score is exported.
    """
    from featherbench.export.card import figure_rows
    from featherbench.inference.bundle import load_bundle

    limits, require = limits_of(maxima), require_of(recall, precision)
    written = Study().export(
        model,
        out,
        dataset=dataset,
        schedule=schedule,
        seed=seed,
        int8=int8,
        runtime=runtime,
        max=limits,
        recall=require.recall,
        precision=require.precision,
    )
    folder = written["bundle"]
    if as_json:
        print_json(written)
    else:
        print(printable(written["verdict_text"]), end="\n\n")
        print_table(["Measure", "Value"], figure_rows(load_bundle(Path(folder))))
    for warning in written["warnings"]:
        note(f"warning: {warning}")
    note(f"Wrote {folder}. Label images with: featherbench predict {shlex.quote(folder)} PATH...")


def kit_command(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or an earlier kit to replace.")
    ],
) -> None:
    """Pack the study's models in each of its runtimes, trained or not, to time on a device."""
    from featherbench.core.config import Config
    from featherbench.export.destination import check_replaceable

    layout, folder = Layout.find(), out.expanduser().absolute()
    config = Config.load(layout.root)
    check_replaceable(folder, "kit")

    from featherbench.export.kit import write_kit

    with chdir(layout.root):
        kit = write_kit(layout, folder, config, config.profile)
    note(
        f"Wrote {out}, with {len(kit.entries)} to time and {len(kit.unsupported)} left out. Copy "
        "it to the device, and in it run: python run.py --time --out ../pi.json\nIts README.md "
        "says what to install."
    )
