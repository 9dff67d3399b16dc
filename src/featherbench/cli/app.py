"""The ``featherbench`` command and its subcommands."""

import os
from typing import Annotated, Any

import typer

from featherbench import __version__
from featherbench.cli import demo, label, predict, profile, search, ship, study, tables
from featherbench.core.errors import exit_on_closed_pipe, exit_on_error
from featherbench.core.system import CALM_THREADS

COMMANDS: dict[str, dict[str, Any]] = {
    "From photos to a bundle": {"label": label.label_command, "auto": search.auto_command},
    "Set up and run a study": {
        "init": study.init_command,
        "preset": study.preset_command,
        "inspect": study.inspect_command,
        "search": search.search_command,
        "plan": study.plan_command,
        "distribute": study.distribute_command,
        "upgrade": study.upgrade_command,
        "stage": study.stage_command,
    },
    "Choose and ship a model": {
        "kit": ship.kit_command,
        "select": ship.select_command,
        "export": ship.export_command,
        "predict": predict.predict_command,
        "evaluate": predict.evaluate_command,
        "demo": demo.demo_command,
    },
    "Without a study": {
        "profile": profile.profile_command,
        "compare": tables.compare_command,
        "pareto": tables.pareto_command,
    },
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for panel, commands in COMMANDS.items():
    for name, command in commands.items():
        # Typer would exit with 1 on a closed pipe, which `evaluate` uses for a missed requirement.
        app.command(name, rich_help_panel=panel)(exit_on_closed_pipe()(command))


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
    for name, value in (CALM_THREADS | {"HF_HUB_DISABLE_TELEMETRY": "1"}).items():
        os.environ.setdefault(name, value)
    with exit_on_error():
        app(prog_name="featherbench")
