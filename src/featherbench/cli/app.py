"""The ``featherbench`` command: one module in this package for each subcommand."""

import os
from importlib import import_module
from typing import Annotated

import typer

from featherbench import __version__
from featherbench.core.errors import exit_on_closed_pipe, exit_on_error

COMMANDS = {
    "From photos to a bundle": ("auto",),
    "Set up and run a study": (
        "init",
        "preset",
        "inspect",
        "search",
        "plan",
        "distribute",
        "upgrade",
    ),
    "Choose and ship a model": ("kit", "select", "export", "predict", "evaluate"),
    "Without a study": ("profile", "compare", "pareto"),
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for panel, names in COMMANDS.items():
    for name in names:
        # Typer would exit with 1 on a closed pipe, which `evaluate` uses for a missed requirement.
        command = exit_on_closed_pipe()(import_module(f"featherbench.cli.{name}").command)
        app.command(name, rich_help_panel=panel)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"featherbench {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find the small image classifier to ship, for your data and your hardware."""


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with exit_on_error():
        app(prog_name="featherbench")
