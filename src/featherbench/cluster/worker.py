"""What runs on a node."""

import io
import os
import sys
import tempfile
from contextlib import redirect_stderr
from importlib import import_module
from pathlib import Path
from typing import Any

import ray

from featherbench.cluster.orders import Order, files_in, identity
from featherbench.cluster.parcels import unpack
from featherbench.core.code import release
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.models.user import module_sha256
from featherbench.training.slots import claim_slot
from featherbench.training.stage import import_loop


class Mailbox:
    """Carries the workers' lines to the driver. Ray's own log relay drops and merges lines."""

    def __init__(self) -> None:
        self._letters: list[tuple[str, list[str]]] = []

    def post(self, line: str, notes: list[str]) -> None:
        self._letters.append((line, notes))

    def collect(self) -> list[tuple[str, list[str]]]:
        letters, self._letters = self._letters, []
        return letters


def differences(theirs: dict[str, str], ours: dict[str, str]) -> str:
    """How a node's code differs from the driver's. Empty when it does not."""
    return "; ".join(
        f"the code of {name} differs"
        if name.startswith("featherbench.")
        else f"it has {name} {theirs.get(name)}, not {value}"
        for name, value in ours.items()
        if release(theirs.get(name, "")) != release(value)
    )


def fill(order: Order, threads: int, home: Path | None, mailbox: Any) -> dict[str, bytes] | str:
    """Train one run. Return its files, as its stage names them, or the reason that it failed.

    ``home`` keeps parcels and unfinished state, and is by default in Ray's folder on this node.
    """
    try:
        return _train(order, threads, home or _node_home(), mailbox)
    except ray.exceptions.RayError:
        raise  # Trouble with the cluster, for which the run is tried again.
    except FeatherbenchError as error:
        return str(error)
    except Exception as error:  # A user's model can raise anything.
        return f"{type(error).__name__}: {error}"


def _node_home() -> Path:
    context = ray.get_runtime_context()
    return Path(context.get_temp_dir(), context.get_session_name(), "featherbench")


def _train(order: Order, threads: int, home: Path, mailbox: Any) -> dict[str, bytes]:
    job = order.job
    # Set as `dvc repro` gets it, before torch loads: set_num_threads also changes MKL's mode.
    os.environ["OMP_NUM_THREADS"] = str(threads)
    import_loop()
    from featherbench.training.loop import train

    # The node was checked, but its files may have been replaced before this process started.
    if found := differences(identity(), order.code):
        raise FeatherbenchError(f"its worker was refused: {found}.")
    if job.model.module_sha256:
        _import_user_module(order, home)
    files = files_in(order, home)
    notes = io.StringIO()

    def say(line: str) -> None:
        ray.get(mailbox.post.remote(line, notes.getvalue().splitlines()))
        notes.seek(0)
        notes.truncate()

    with claim_slot(home, job) as slot, tempfile.TemporaryDirectory() as name:
        out = Layout(Path(name))
        run_folder, checkpoint = out.run(job.key), out.checkpoint(job.key)
        with redirect_stderr(notes):
            train(job, files, slot, run_folder, checkpoint, say=say)
        return {
            path.relative_to(run_folder.parents[1]).as_posix(): path.read_bytes()
            for path in (checkpoint, *run_folder.iterdir())
        }


def _import_user_module(order: Order, home: Path) -> None:
    name = order.job.model.model
    module = name.partition(":")[0]
    if order.modules:
        sys.path.insert(0, str(unpack(order.modules, home)))
    import_module(module)
    if module_sha256(name) != order.job.model.module_sha256:
        raise FeatherbenchError(f'its worker was refused: the code of "{module}" differs there.')
