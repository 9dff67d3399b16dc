"""The commands that read any table: ``compare`` and ``pareto``."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from featherbench.cli.options import AsJson, print_json, print_table
from featherbench.core.errors import FeatherbenchError, note, some

_FILE = (
    "predictions: a CSV file with the columns id, label and prediction, or the CSV or JSON of "
    "predict or evaluate."
)


def compare_command(
    a: Annotated[Path, typer.Argument(metavar="A.csv", help=f"Model A's {_FILE}")],
    b: Annotated[Path, typer.Argument(metavar="B.csv", help=f"Model B's {_FILE}")],
    as_json: AsJson = False,
) -> None:
    """Test whether two models differ in accuracy on the same examples: A minus B, joined on id.

    Add a group column where examples are not independent, such as several images of a patient.
    """
    from featherbench.stats.paired import compare
    from featherbench.stats.variance import ALPHA
    from featherbench.tables.predictions import read_pair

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


def pareto_command(
    path: Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV file with a header.")],
    score: Annotated[str, typer.Option(metavar="COL", help="The column where higher is better.")],
    cost: Annotated[
        list[str],
        typer.Option(
            metavar="COL", help="A column where lower is better. Repeat it for a joint frontier."
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """List the rows of a table that no other row beats on score and cost, cheapest first."""
    import numpy as np

    from featherbench.stats.frontier import on_frontier
    from featherbench.tables.read import read_table, typed_rows

    names = [score, *cost]
    table = read_table(path, names)
    if table.position(score) in map(table.position, cost):
        raise FeatherbenchError(f'"{score}" is both the score and a cost. Name two columns.')
    values = np.column_stack([table.numbers(name, any_unit=True) for name in names])

    missing = np.isnan(values)
    incomplete = np.flatnonzero(missing.any(axis=1))
    if len(incomplete) == len(table):
        raise FeatherbenchError(
            f"No row of {path} has a number in each of {some(names)}. Fill them in, or name "
            "other columns."
        )
    for row in incomplete:
        title = some(table.rows[row][:1])
        lacks = some(name for name, absent in zip(names, missing[row], strict=True) if absent)
        note(f"{path}, line {table.lines[row]}: {title} is left out, since it has no {lacks}.")

    # A stable sort keeps the file's order among rows that tie.
    members = np.flatnonzero(on_frontier(values[:, 0], values[:, 1:]))
    members = members[np.lexsort(values[members, :0:-1].T)]
    if as_json:
        print_json(typed_rows(table, members.tolist(), numeric=names))
    else:
        print_table(table.header, (table.rows[row] for row in members))
        print(
            f"\nOn the frontier of higher {score} for lower {' and '.join(cost)}: "
            f"{len(members)} of {len(table) - len(incomplete)} rows."
        )
