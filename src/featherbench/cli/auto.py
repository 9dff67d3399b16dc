"""``featherbench auto``"""

import time
from pathlib import Path
from typing import Annotated

import typer

from featherbench.cli.init import Columns, Labels, Unlabelled
from featherbench.cli.limits import (
    Maxima,
    Precisions,
    Recalls,
    TimeLimit,
    limits_of,
    require_of,
    seconds_of,
)
from featherbench.cli.output import AsJson, print_json
from featherbench.core.errors import printable


def command(
    photos: Annotated[
        Path, typer.Argument(help="Your images: class folders, a zip or tar of them, or a table.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to make the study, or one to go on with.")
    ],
    maxima: Maxima = None,
    time_limit: TimeLimit = "30m",
    unlabelled: Unlabelled = None,
    labels: Labels = None,
    columns: Columns = None,
    recall: Recalls = None,
    precision: Precisions = None,
    as_json: AsJson = False,
) -> None:
    """From photos to a checked bundle: init, search, dvc repro, select and export.

    With no --max, the budget is 20 ms on one CPU thread and a file of 25 MiB.
    """
    started = time.monotonic()
    limits, seconds = limits_of(maxima), seconds_of(time_limit)
    require = require_of(recall, precision)

    from featherbench.auto.run import Request, run_auto
    from featherbench.data.listing import Reading

    paths = photos.expanduser(), out.expanduser(), unlabelled and unlabelled.expanduser()
    reading = Reading.from_flags(labels, columns)
    found = run_auto(Request(*paths, reading, limits, require, seconds, started))
    if as_json:
        print_json(found)
    elif found["bundle"]:
        print(printable("\n".join(found["summary"])))
