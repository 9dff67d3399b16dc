"""``featherbench distribute``"""

from importlib.util import find_spec
from typing import Annotated

import typer

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout


def command(
    address: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="An existing Ray cluster, as HOST:PORT or auto. By default, this machine alone.",
        ),
    ] = None,
) -> None:
    """Train the outstanding runs side by side on Ray. `dvc repro` then does the rest.

    Each run gets OMP_NUM_THREADS threads, or one if that is unset.
    """
    layout = Layout.find()
    if not find_spec("ray"):
        raise FeatherbenchError(
            'distribute needs the ray extra. Run `pip install "featherbench[ray]"`, '
            "or train with `dvc repro`."
        )

    from featherbench.cluster.distribute import distribute

    tally = distribute(layout, address)
    if tally.recorded:
        phases = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in tally.seconds.items())
        print(f"Recorded {len(tally.recorded)} run(s) in DVC ({phases}).")
    problems = [f"{key} failed: {reason}" for key, reason in tally.failed.items()]
    problems += [f"{key} was not recorded: its inputs changed." for key in tally.changed]
    problems += [f"Training stopped: {tally.stopped}"] if tally.stopped else []
    if problems:
        raise FeatherbenchError(
            "\n  ".join(["Some runs are still outstanding.", *problems])
            + "\nFinished runs are kept: `featherbench distribute` trains only the rest."
        )
    if not tally.recorded:
        print("Nothing to train: every run is done.")
    print("Run `dvc repro` to profile the models here and build the report.")
