"""``featherbench preset``"""

from typing import Annotated

import typer

from featherbench.core.layout import Layout


def command(name: Annotated[str, typer.Argument(help="quick, paper or custom.")]) -> None:
    """Write a preset to params.yaml. Uncommitted edits are kept in a backup."""
    from featherbench.pipeline.presets import apply_preset

    backup = apply_preset(Layout.find().root, name)
    if backup:
        print(f"Your uncommitted params.yaml is kept as {backup.name}.")
    print(f"params.yaml now holds the {name} preset.")
    if name == "custom":
        print("Set datasets.photos.path in it to your images.")
    print("Next: `featherbench plan`, then `dvc repro`.")
