"""A whole profile of this machine, gathered from one fresh process for each thread count."""

from collections.abc import Mapping

from featherbench.core.shape import ImageSize
from featherbench.profiling.config import ProfileConfig
from featherbench.profiling.machine import describe_machine, too_many_threads
from featherbench.profiling.process import Request, Subject, run_in_fresh_process
from featherbench.profiling.records import Measurement, Profile
from featherbench.profiling.resources import CUDA_MEMORY, cpu_latency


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
    base = Request(models=dict(models), classes=classes, machine=machine.name, config=config)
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
