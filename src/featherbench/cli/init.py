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
Labels = Annotated[
    str | None,
    typer.Option(
        metavar="WHERE",
        help="Where the labels are: folders, subfolders, names, or a table in the folder.",
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="A table's column for path, label, split or group, such as label=species. Repeatable.",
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
    labels: Labels = None,
    columns: Columns = None,
) -> None:
    """Make a new git and DVC study. Nothing is overwritten."""
    from featherbench.data.listing import Reading
    from featherbench.pipeline.scaffold import create_study

    committed = create_study(folder, preset, data, unlabelled, Reading.from_flags(labels, columns))
    twins = " Each model has a taught twin there, which trains for longer." * bool(unlabelled)
    print(f"Made a study in {folder}. Its settings are in params.yaml.{twins} Next:\n")
    print(f"  cd {shlex.quote(str(folder))}")
    if not committed:
        print('  git commit -m "Start a study"   # set git\'s user.name and user.email first')
    print("  featherbench plan   # checks the data and weights, and estimates the time")
    print("  dvc repro           # trains, profiles, and writes plots/report.html")
