"""The ``profile`` stage and command: what models cost in eager PyTorch."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout
from pathlib import Path

from featherbench.core.config import Config, ProfileConfig
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.core.resources import CUDA_MEMORY, EAGER, cpu_latency
from featherbench.core.shape import ImageSize
from featherbench.core.system import DRIVER_ORDER
from featherbench.core.terminal import spending
from featherbench.data.store import INFO_FILE, DatasetInfo
from featherbench.profiling.machine import describe_machine, too_many_threads
from featherbench.profiling.records import Measurement, Profile, caveats
from featherbench.profiling.request import Subject, WorkerRequest, WorkerResult

NOT_RANKED = "eager PyTorch is not ranked, so add torch to runtimes in params.yaml to measure it"

# The parent reports Ctrl-C, once. The worker ends in silence, even while it imports torch.
_WORKER = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL); "
    "from featherbench.profiling.worker import main; main()"
)
_STDERR = 2


@spending("timing")
def profile(layout: Layout) -> None:
    """Write the profile of the study's models."""
    config = Config.load(layout.root)
    measured = profile_eager(layout, config, config.study.models)
    measured.save(layout.profile())
    asked = [row for row in measured.measurements if row.reason != NOT_RANKED]
    for line in caveats(measured.model_copy(update={"measurements": asked})):
        note(line)


def profile_eager(layout: Layout, config: Config, names: list[str]) -> Profile:
    """Profile models of a study. Only those that are ranked in eager PyTorch are timed."""
    subjects, protocol = subjects_of(config, names), config.profile
    classes = protocol.num_classes or most_classes(layout, config)
    timed = {name: each for name, each in subjects.items() if EAGER in config.runtimes_of(name)}
    untimed = {name: each for name, each in subjects.items() if name not in timed}
    measured = profile_models(timed, classes, config.image_size, protocol)
    request = WorkerRequest(
        models=untimed, classes=classes, machine=measured.machine.name, protocol=protocol
    )
    rows = measured.measurements + _once_for_twins(_without_timing, request)
    rows.sort(key=lambda row: names.index(row.model))
    return measured.model_copy(update={"measurements": rows})


def profile_models(
    models: Mapping[str, Subject],
    classes: int,
    image_size: ImageSize,
    protocol: ProfileConfig,
    *,
    static_only: bool = False,
) -> Profile:
    """Measure every cost of the named models, with random weights and heads for ``classes``.

    ``image_size`` is only recorded, as the usual one. Each model is measured at its own.
    """
    machine = describe_machine()

    def measure(base: WorkerRequest) -> list[Measurement]:
        if static_only:
            return _run_here(base.model_copy(update={"static": True}))
        rows: list[Measurement] = []
        timed: list[int | None] = []
        for threads in protocol.threads:
            if reason := too_many_threads(threads, machine.usable_cores):
                column = cpu_latency(threads)
                rows += [base.row(n, column, threads=threads, reason=reason) for n in base.models]
            else:
                timed.append(threads)
        # Importing torch takes seconds, so the first process also does all that is not timed.
        first, *others = timed or [None]
        untimed = {"static": True, "memory": True, "gpu": True}
        for asked in ({"threads": first, **untimed}, *({"threads": n} for n in others)):
            rows += _run_in_fresh_process(base.model_copy(update=asked))
        return rows

    request = WorkerRequest(
        models=dict(models), classes=classes, machine=machine.name, protocol=protocol
    )
    return Profile(
        image_size=image_size,
        machine=machine,
        protocol=None if static_only else protocol,
        measurements=_once_for_twins(measure, request),
    )


def subjects_of(config: Config, names: Iterable[str]) -> dict[str, Subject]:
    return {name: Subject(config.network_of(name), config.shape_of(name)) for name in names}


def most_classes(layout: Layout, config: Config) -> int:
    """Return the size of the largest head that a study's datasets need."""
    infos = (DatasetInfo.load(layout.dataset(name) / INFO_FILE) for name in config.study.datasets)
    return max(len(info.classes) for info in infos)


def _once_for_twins(
    measure: Callable[[WorkerRequest], list[Measurement]], request: WorkerRequest
) -> list[Measurement]:
    """Measure each network and size once, and give its rows to every model that shares them."""
    if not request.models:
        return []
    first: dict[object, str] = {}
    twin_of = {name: first.setdefault(each.key, name) for name, each in request.models.items()}
    distinct = {name: request.models[name] for name in first.values()}
    latencies = [*map(cpu_latency, request.protocol.threads), "gpu_ms"]
    columns = ["params", "fp32_mib", "gmacs", *latencies, "peak_cpu_mib", *CUDA_MEMORY]
    rows = measure(request.model_copy(update={"models": distinct}))
    rows.sort(key=lambda row: columns.index(row.resource))
    return [
        row.model_copy(update={"model": name})
        for name, twin in twin_of.items()
        for row in rows
        if row.model == twin
    ]


def _without_timing(request: WorkerRequest) -> list[Measurement]:
    columns: dict[str, int | None] = {cpu_latency(n): n for n in request.protocol.threads}
    return _run_here(request.model_copy(update={"static": True, "memory": True})) + [
        request.row(name, column, threads=threads, reason=NOT_RANKED)
        for name in request.models
        for column, threads in (columns | dict.fromkeys(("gpu_ms", *CUDA_MEMORY))).items()
    ]


def _run_here(request: WorkerRequest) -> list[Measurement]:
    """Measure counts or tensor memory, which do not depend on what else this process has done."""
    from featherbench.profiling.worker import run_request

    with redirect_stdout(sys.stderr):  # Whatever a user's model prints must stay out of --json.
        return run_request(request)


def _run_in_fresh_process(request: WorkerRequest) -> list[Measurement]:
    # A process sizes its thread pools once, so each thread count needs its own.
    pools = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(request.threads or 1))
    # Our command shortens OpenMP's spinning for itself. A latency is of the usual setting.
    inherited = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    with tempfile.TemporaryDirectory(prefix="featherbench-") as folder:
        request_file, result_file = Path(folder, "request.json"), Path(folder, "result.json")
        request.save(request_file)
        done = subprocess.run(
            [sys.executable, "-P", "-c", _WORKER, request_file, result_file],
            env=inherited | DRIVER_ORDER | pools,
            stdout=_STDERR,
            check=False,
        )
        if done.returncode != 0:
            raise FeatherbenchError(
                f"the measuring process ended with status {done.returncode}. If it gave no cause "
                "above, memory probably ran out: profile fewer models, or smaller images."
            )
        result = WorkerResult.load(result_file)
    if result.error is not None:
        raise FeatherbenchError(result.error)
    return result.measurements
