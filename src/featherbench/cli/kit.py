"""``featherbench kit``"""

from contextlib import chdir
from pathlib import Path
from typing import Annotated

import typer

from featherbench.core.errors import note
from featherbench.core.layout import Layout


def command(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or an earlier kit to replace.")
    ],
) -> None:
    """Pack the study's models in each of its runtimes, trained or not, to time on a device."""
    from featherbench.deploy.destination import check_replaceable
    from featherbench.pipeline.settings import Settings

    layout, folder = Layout.find(), out.expanduser().absolute()
    settings = Settings.load(layout.root)
    check_replaceable(folder, "kit")

    from featherbench.deploy.kit import write_kit

    with chdir(layout.root):
        kit = write_kit(layout, folder, settings, settings.profile)
    note(
        f"Wrote {out}, with {len(kit.entries)} to time and {len(kit.unsupported)} left out. Copy "
        "it to the device, and in it run: python run.py --time --out ../pi.json\nIts README.md "
        "says what to install."
    )
