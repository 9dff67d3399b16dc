"""``featherbench compare``: a paired test of two files of predictions."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from featherbench.cli.output import AsJson, print_json, print_table
from featherbench.core.errors import note

_FILE = (
    "predictions: a CSV file with the columns id, label and prediction, or the CSV or JSON of "
    "predict or evaluate."
)


def command(
    a: Annotated[Path, typer.Argument(metavar="A.csv", help=f"Model A's {_FILE}")],
    b: Annotated[Path, typer.Argument(metavar="B.csv", help=f"Model B's {_FILE}")],
    as_json: AsJson = False,
) -> None:
    """Test whether two models differ in accuracy on the same examples: A minus B, joined on id.

    Add a group column where examples are not independent, such as several images of a patient.
    """
    from featherbench.stats.examples import ALPHA
    from featherbench.stats.paired import compare
    from featherbench.tables.pairs import read_pair

    pair = read_pair(a, b)
    result = compare(pair.a, pair.b, groups=pair.groups)
    result = replace(result, notes=(*pair.notes, *result.notes))
    if as_json:
        print_json(asdict(result))
    else:
        print_table(
            ["", "file", "accuracy (%)", "right where the other is wrong"],
            [
                ["A", a, f"{100 * pair.a.mean():.2f}", result.only_a],
                ["B", b, f"{100 * pair.b.mean():.2f}", result.only_b],
            ],
        )
        test = "exact McNemar test" if result.method == "bootstrap" else "t-test over groups"
        p = f"= {result.p:.5f}" if result.p >= 1e-5 else "< 0.00001"
        print(
            f"\nA minus B on {result.n} examples: {result.diff:+.2f} points, 95% interval "
            f"{result.ci_low:+.2f} to {result.ci_high:+.2f}, p {p} ({test})."
        )
        if result.p < ALPHA:
            print(f"{'A' if result.diff > 0 else 'B'} is more accurate, at the {ALPHA:.0%} level.")
        else:
            print("These examples cannot tell the two apart. That does not show them to be equal.")
    for line in result.notes:
        note(line)
