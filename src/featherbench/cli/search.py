"""``featherbench search``"""

import shlex
import time
from typing import Annotated, Any

import typer

from featherbench.cli.limits import Maxima, TimeLimit, limits_of, seconds_of
from featherbench.cli.output import AsJson, cost_text, print_json, print_table
from featherbench.core.errors import printable
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape


def command(
    maxima: Maxima = None,
    time_limit: TimeLimit = "20m",
    dataset: Annotated[str | None, typer.Option(help="Needed if the study has several.")] = None,
    why: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Say what the last search made of it, and stop."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the few models and sizes worth training within a budget, and list them in the study."""
    started, layout = time.monotonic(), Layout.find()
    limits, seconds = limits_of(maxima), seconds_of(time_limit)

    from featherbench.analysis.query import one_dataset
    from featherbench.core.study import StudyParams
    from featherbench.pipeline.searching import search_study
    from featherbench.search.account import fate_of
    from featherbench.search.run import Order

    if why is not None:
        reasons = fate_of(why, layout)
        lines = (f"{name}: {line}" for name, own in reasons.items() for line in own)
        return print_json(reasons) if as_json else print(printable("\n".join(lines)))
    dataset = one_dataset(StudyParams.load(layout.root).study, dataset)
    found = search_study(layout, Order(dataset, limits, seconds, started))
    if as_json:
        print_json(found)
    elif found["finalists"]:
        header = ["finalist", "input", "runtime", *limits, "probe", f"val {found['score']}"]
        print_table(header, (_cells(each, found) for each in found["finalists"]))
        flags = (word for text in maxima or [] for word in ("--max", text))
        print("\nThey are now in params.yaml. Next:\n\n  dvc repro")
        print(f"  {shlex.join(['featherbench', 'export', *flags, '--out', 'bundle'])}")
    return None


def _cells(finalist: dict[str, Any], found: dict[str, Any]) -> list[str]:
    probe, scores = finalist["probe"], finalist["scores"]
    trained = scores and f"{max(scores):.1f}, in {len(scores)} of {found['epochs']} epochs"
    return [
        finalist["name"],
        str(InputShape.of(finalist["image_size"])),
        finalist["runtime"] or "",
        *(cost_text(finalist["costs"][name]) for name in found["limits"]),
        "" if probe is None else f"{probe:.1f}",
        trained or "not measured",
    ]
