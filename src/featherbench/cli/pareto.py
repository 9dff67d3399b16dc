"""``featherbench pareto``: the frontier of any table."""

from pathlib import Path
from typing import Annotated

import typer

from featherbench.cli.output import AsJson, print_json, print_table
from featherbench.core.errors import FeatherbenchError, note, some


def command(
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
    from featherbench.tables.read import read_table
    from featherbench.tables.typed import typed_rows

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
