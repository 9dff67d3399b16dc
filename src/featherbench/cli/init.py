"""``featherbench init``"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

Unlabelled = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH", help="Further photos for a teacher to label: a folder or archive."
    ),
]


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to make the study.")],
    data: Annotated[
        Path | None,
        typer.Option(help="Your images: class folders, a zip or tar of them, or a table."),
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(help="quick, paper or custom. The default is custom with --data, else quick."),
    ] = None,
    unlabelled: Unlabelled = None,
) -> None:
    """Make a new git and DVC study. Nothing is overwritten."""
    from featherbench.pipeline.scaffold import create_study

    committed = create_study(folder, preset, data, unlabelled)
    print(f"Made a study in {folder}. Its settings are in params.yaml. Next:\n")
    print(f"  cd {shlex.quote(str(folder))}")
    if not committed:
        print('  git commit -m "Start a study"   # set git\'s user.name and user.email first')
    print("  featherbench plan   # checks the data and weights, and estimates the time")
    print("  dvc repro           # trains, profiles, and writes plots/report.html")
