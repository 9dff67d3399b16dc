"""What one fresh process is asked to measure, and how it is started. Nothing here imports torch."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from featherbench.core.errors import FeatherbenchError
from featherbench.core.gpus import DRIVER_ORDER
from featherbench.core.records import Record
from featherbench.core.shape import InputShape
from featherbench.core.study import StudyParams
from featherbench.profiling.config import ProfileConfig
from featherbench.profiling.records import Measurement

# The parent reports Ctrl-C, once. The worker ends in silence, even while it imports torch.
_WORKER = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL); "
    "from featherbench.profiling.worker import main; main()"
)
_STDERR = 2
_WORKER_ENVIRONMENT = {
    **DRIVER_ORDER,
    "KINETO_LOG_LEVEL": "6",  # Else torch's profiler logs every start and stop.
}


class Subject(NamedTuple):
    """What is built and measured under a name, which may be a variant's."""

    network: str
    shape: InputShape


def subjects_of(params: StudyParams, names: Iterable[str]) -> dict[str, Subject]:
    return {name: Subject(params.network_of(name), params.shape_of(name)) for name in names}


class Request(Record):
    """``threads`` asks for CPU latency, ``static`` for counts, ``devices`` for memory and GPU."""

    models: dict[str, Subject]
    classes: int
    machine: str
    config: ProfileConfig
    threads: int | None = None
    static: bool = False
    devices: bool = False

    def row(self, model: str, resource: str, **fields: object) -> Measurement:
        """A row of this request, which is not measured unless ``fields`` holds a value."""
        key: dict[str, object] = {"model": model, "classes": self.classes, "machine": self.machine}
        key["image_size"] = self.models[model].shape.size
        return Measurement.model_validate(key | {"resource": resource, "value": None} | fields)


class Outcome(Record):
    measurements: list[Measurement]
    error: str | None = None


def run_in_fresh_process(request: Request) -> list[Measurement]:
    """A process sizes its thread pools once, so each thread count needs its own."""
    pools = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(request.threads or 1))
    with tempfile.TemporaryDirectory(prefix="featherbench-") as folder:
        request_file, outcome_file = Path(folder, "request.json"), Path(folder, "outcome.json")
        request.save(request_file)
        done = subprocess.run(
            [sys.executable, "-P", "-c", _WORKER, request_file, outcome_file],
            env=os.environ | _WORKER_ENVIRONMENT | pools,
            stdout=_STDERR,  # Whatever a user's model prints must stay out of --json.
            check=False,
        )
        if done.returncode != 0:
            raise FeatherbenchError(
                f"the measuring process ended with status {done.returncode}. If it gave no cause "
                "above, memory probably ran out: profile fewer models, or smaller images."
            )
        outcome = Outcome.load(outcome_file)
    if outcome.error is not None:
        raise FeatherbenchError(outcome.error)
    return outcome.measurements
