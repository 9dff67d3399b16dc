"""``featherbench predict``"""

from pathlib import Path
from typing import Annotated

import typer

from featherbench.cli.output import AsJson
from featherbench.core.terminal import progress


def command(
    bundle: Annotated[Path, typer.Argument(help="A folder that `featherbench export` wrote.")],
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", readable=False, help="Images, or folders at any depth."),
    ],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, and nothing else.")] = False,
    as_json: AsJson = False,
) -> None:
    """Label images with an exported model. Unreadable files are named, and the rest labelled."""
    from featherbench.deploy.bundle import open_bundle
    from featherbench.deploy.labels import print_labels

    print_labels(open_bundle(bundle), paths, as_csv, as_json, progress)
