"""The ``profile`` stages: costs in eager PyTorch, each thread count in a fresh process."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from featherbench.core.config import Config, ProfileConfig
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout, Place
from featherbench.core.records import Record
from featherbench.core.resources import CUDA_MEMORY, cpu_latency
from featherbench.core.shape import ImageSize, InputShape
from featherbench.core.system import DRIVER_ORDER
from featherbench.data.store import INFO_FILE, DatasetInfo
from featherbench.profiling.machine import describe_machine, too_many_threads
from featherbench.profiling.records import Measurement, Profile, caveats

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


def subjects_of(params: Config, names: Iterable[str]) -> dict[str, Subject]:
    return {name: Subject(params.network_of(name), params.shape_of(name)) for name in names}


class WorkerRequest(Record):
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


class WorkerResult(Record):
    measurements: list[Measurement]
    error: str | None = None


def run_in_fresh_process(request: WorkerRequest) -> list[Measurement]:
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
        outcome = WorkerResult.load(outcome_file)
    if outcome.error is not None:
        raise FeatherbenchError(outcome.error)
    return outcome.measurements


def profile_models(
    models: Mapping[str, Subject],
    classes: int,
    image_size: ImageSize,
    config: ProfileConfig,
    *,
    static_only: bool = False,
) -> Profile:
    """Measure every cost of the named models, with random weights and heads for ``classes``.

    ``image_size`` is only recorded, as the usual one. Each model is measured at its own.
    """
    machine = describe_machine()
    names = list(models)
    base = WorkerRequest(models=dict(models), classes=classes, machine=machine.name, config=config)
    rows: list[Measurement] = []
    timed: list[int | None] = []
    for threads in [] if static_only else config.threads:
        if reason := too_many_threads(threads, machine.usable_cores):
            rows += [
                base.row(n, cpu_latency(threads), threads=threads, reason=reason) for n in names
            ]
        else:
            timed.append(threads)
    if names:
        # Importing torch takes seconds, so the first process also does all that is not timed.
        first, *others = timed or [None]
        untimed = {"static": True, "devices": not static_only}
        for asked in ({"threads": first, **untimed}, *({"threads": n} for n in others)):
            rows += run_in_fresh_process(base.model_copy(update=asked))

    latencies = [*map(cpu_latency, config.threads), "gpu_ms"]
    columns = ["params", "fp32_mib", "gmacs", *latencies, "peak_cpu_mib", *CUDA_MEMORY]
    rows.sort(key=lambda row: (names.index(row.model), columns.index(row.resource)))
    protocol = None if static_only else config
    return Profile(image_size=image_size, machine=machine, protocol=protocol, measurements=rows)


def head_classes(layout: Layout) -> int:
    """The head size that a study is profiled at: as configured, else its largest dataset's."""
    return Config.load(layout.root).profile.num_classes or max(
        len(DatasetInfo.load(layout.dataset(name) / INFO_FILE).classes)
        for name in Config.load(layout.root).study.datasets
    )


def profile(layout: Layout, place: Place) -> None:
    """Profile the study's models, or the focus model and its reference."""
    params = Config.load(layout.root)
    models = params.study.models if place == "study" else params.focus_models
    config = Config.load(layout.root).profile
    subjects = subjects_of(params, models)
    measured = profile_models(subjects, head_classes(layout), params.image_size, config)
    measured.save(layout.profile(place))
    for line in caveats(measured):
        note(line)
