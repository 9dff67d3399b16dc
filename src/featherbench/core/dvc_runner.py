"""``dvc repro`` with our own stages run in this process, so that torch is imported once.

DVC still decides what is due, and writes the lock file and the run cache. Only its private
function that starts a command is replaced, which ``tests/pipeline/test_stages.py`` checks against
the ``dvc`` command.
"""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

from dvc.exceptions import DvcException, ReproductionError
from dvc.repo import Repo
from dvc.stage import run as dvc_run

from featherbench.core.dvc_adapter import quiet_dvc
from featherbench.core.errors import FeatherbenchError

_OURS = ["featherbench", "stage"]
_STDERR = 2


def reproduce(
    root: Path,
    targets: Sequence[str],
    run_stage: Callable[[list[str], Path], None],
    alone: bool,
    force: bool,
) -> None:
    """Bring ``targets``, or else all stages, up to date. ``alone`` leaves out what they depend on.

    ``run_stage`` gets the words after ``featherbench stage``, and the stage's folder. What it
    raises is raised here. Whatever a stage prints goes to standard error.
    """
    start_process = dvc_run._run

    def run(executable: str | None, command: str, **options: Any) -> None:
        if command.split()[:2] == _OURS:
            folder = Path(options["cwd"])
            with chdir(folder), redirect_stdout(sys.stderr):
                run_stage(shlex.split(command)[2:], folder)
        else:
            # A user's own stage finds the programs of this environment, as it would if activated.
            path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
            environment = options.pop("env") | {"PATH": path}
            start_process(executable, command, **options, env=environment, stdout=_STDERR)

    try:
        with quiet_dvc(), chdir(root), Repo(str(root)) as repo, patch.object(dvc_run, "_run", run):
            repo.reproduce(list(targets) or None, single_item=alone, force=force)
    except DvcException as error:
        cause = error.__cause__
        if isinstance(error, ReproductionError) and cause and not isinstance(cause, DvcException):
            raise cause from cause.__cause__
        raise FeatherbenchError(f"DVC: {error}: {cause}" if cause else f"DVC: {error}") from None
