"""``featherbench export``"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from featherbench.cli.limits import Maxima, Precisions, Recalls, limits_of, require_of
from featherbench.cli.output import AsJson, print_json, print_table
from featherbench.core.errors import note
from featherbench.study import Study


def command(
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
        typer.Option(help="onnx, openvino, ncnn or litert. By default the choice's, or onnx."),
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
    from featherbench.deploy.bundle import load_bundle
    from featherbench.deploy.card import figure_rows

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
        print_table(["Measure", "Value"], figure_rows(load_bundle(Path(folder))))
    for warning in written["warnings"]:
        note(f"warning: {warning}")
    note(f"Wrote {folder}. Label images with: featherbench predict {shlex.quote(folder)} PATH...")
