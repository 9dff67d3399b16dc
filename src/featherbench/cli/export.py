"""``featherbench export``"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from featherbench.cli.output import AsJson, print_json, print_table
from featherbench.core.errors import note

if TYPE_CHECKING:
    from featherbench.deploy.bundle import Bundle
    from featherbench.profiling.records import Measurement


def command(
    model: Annotated[str, typer.Argument(help="A model that this study has trained.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or an earlier bundle to replace.")
    ],
    dataset: Annotated[str | None, typer.Option(help="Take a run on this dataset.")] = None,
    schedule: Annotated[str | None, typer.Option(help="Take a run under this schedule.")] = None,
    seed: Annotated[int | None, typer.Option(help="Take a run with this seed.")] = None,
    int8: Annotated[bool, typer.Option("--int8", help="Quantize, and report the cost.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a trained model as an ONNX bundle, checked against PyTorch on the test set.

    Of the runs that match, the one with the best validation score is exported.
    """
    from featherbench.core.layout import Layout
    from featherbench.deploy.bundle import check_replaceable
    from featherbench.deploy.card import figure_rows
    from featherbench.deploy.session import require_extra
    from featherbench.deploy.trained import choose_run
    from featherbench.pipeline.edits import stale_warnings
    from featherbench.profiling.config import ProfileParams

    require_extra("`featherbench export`")
    out, layout = out.expanduser(), Layout.find()
    check_replaceable(out)
    config = ProfileParams.load(layout.root).profile
    trained = choose_run(layout, model, dataset, schedule, seed)
    for warning in stale_warnings(layout):
        note(f"warning: {warning}")

    # Imported last, so that a mistake is reported without waiting for torch.
    from featherbench.deploy.export import export_bundle

    bundle = export_bundle(trained, out, config, int8=int8)
    if as_json:
        print_json({"bundle": str(out), "top1_study": trained.run.test.top1, **_summary(bundle)})
    else:
        print_table(["Measure", "Value"], figure_rows(bundle))
    for warning in bundle.warnings:
        note(f"warning: {warning}")
    note(f"Wrote {out}. Label images with: featherbench predict {shlex.quote(str(out))} PATH...")


def _summary(bundle: "Bundle") -> dict[str, object]:
    check, effect = bundle.check, bundle.int8
    return {
        **bundle.provenance.model_dump(include={"model", "dataset", "schedule", "seed", "fused"}),
        "precision": bundle.precision,
        "n": check.images,
        **check.test.model_dump(),
        "top1_torch": check.test_torch.top1,
        "agreement": check.agreement,
        "fp32_logit_error": check.fp32_logit_error,
        **_values(bundle.costs),
        "int8": effect and effect.model_dump() | {"fp32_costs": _values(effect.fp32_costs)},
        "warnings": bundle.warnings,
    }


def _values(costs: "list[Measurement]") -> dict[str, float | None]:
    return {row.resource: row.value for row in costs}
