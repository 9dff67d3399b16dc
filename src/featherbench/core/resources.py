"""The runtimes that a model can run in, and the resources that it costs there."""

import re
from dataclasses import dataclass, replace
from typing import Literal, cast

from featherbench.core.errors import FeatherbenchError, suggest

Exported = Literal[
    "onnx", "onnx_int8", "openvino", "openvino_int8", "ncnn", "litert", "litert_int8"
]
Runtime = Literal["torch", Exported]

EAGER = "torch"
INT8 = "_int8"
RUNTIME_LABELS: dict[str, str] = {
    EAGER: "eager PyTorch",
    "onnx": "ONNX FP32",
    "onnx_int8": "ONNX int8",
    "openvino": "OpenVINO FP32",
    "openvino_int8": "OpenVINO int8",
    "ncnn": "NCNN FP32",
    "litert": "LiteRT FP32",
    "litert_int8": "LiteRT int8",
}


def fp32_form(runtime: str) -> str:
    """``onnx`` for ``onnx_int8``. It also names the runtime's module and its extra."""
    return runtime.removesuffix(INT8)


NO_INT8 = "{} has no int8 form, since its Python packages hold no quantizer."


def runtime_asked(name: str, int8: bool) -> Exported:
    """The runtime that ``--runtime`` and ``--int8`` name together."""
    known = [runtime for runtime in RUNTIME_LABELS if runtime != EAGER]
    given = str(name).lower()
    base = fp32_form(given)
    if base not in known:
        hint = "" if base == EAGER else suggest(given, known)
        raise FeatherbenchError(
            f'--runtime: a bundle cannot be in "{name}".{hint} Give one of {", ".join(known)}.'
        )
    runtime = base + INT8 if int8 else given
    if runtime not in known:
        raise FeatherbenchError(
            f"{NO_INT8.format(base)} Export it in FP32, or choose another runtime."
        )
    return cast(Exported, runtime)


Kind = Literal["static", "latency", "memory"]


@dataclass(frozen=True)
class Resource:
    """A column of costs. A static one is the same on every machine.

    ``unit`` is empty where the label says it all. ``target`` names another machine's column.
    """

    name: str
    label: str
    unit: str
    kind: Kind
    target: str | None = None

    @property
    def heading(self) -> str:
        """The label with its unit, for an axis or a table."""
        return f"{self.label} ({self.unit})" if self.unit else self.label


RESOURCES = {
    entry.name: entry
    for entry in (
        Resource("params", "Parameters", "", "static"),
        Resource("fp32_mib", "FP32 storage", "MiB", "static"),
        Resource("gmacs", "GMACs", "", "static"),
        Resource("file_mib", "File size", "MiB", "static"),
        Resource("gpu_ms", "GPU latency", "ms", "latency"),
        Resource("latency_ms", "Latency", "ms", "latency"),
        Resource("preprocess_ms", "Preprocessing time", "ms", "latency"),
        Resource("peak_process_mib", "Peak process memory", "MiB", "memory"),
        Resource("peak_cpu_mib", "Peak CPU tensor memory", "MiB", "memory"),
        Resource("peak_cuda_mib", "Peak CUDA memory", "MiB", "memory"),
        Resource("baseline_cuda_mib", "Baseline CUDA memory", "MiB", "memory"),
        Resource("incremental_cuda_mib", "Incremental peak CUDA memory", "MiB", "memory"),
        Resource("reserved_cuda_mib", "Reserved CUDA memory", "MiB", "memory"),
    )
}
CUDA_MEMORY = ("peak_cuda_mib", "baseline_cuda_mib", "incremental_cuda_mib", "reserved_cuda_mib")
# These describe the network, so an exported file with no count of its own takes PyTorch's.
COUNTS = ("params", "fp32_mib", "gmacs")
# These get no frontier and no ranking.
LESSER = ("preprocess_ms", *CUDA_MEMORY[1:])
TARGETS_ONLY = ("latency_ms", "preprocess_ms", "peak_process_mib")
# By spelling alone, these are nearer to another resource or to none.
_CPU_LATENCY = ("latency", "ms", "cpu", "cpu_ms", "cpu_latency", "cpu_latency_ms")


def cpu_latency(threads: int) -> str:
    """The column of median CPU latency at this thread count."""
    return f"cpu_{threads}t_ms"


def p95_column(latency: str) -> str:
    """The column beside a median latency: ``cpu_1t_p95_ms`` for ``cpu_1t_ms``."""
    return f"{latency.removesuffix('_ms')}_p95_ms"


def resource(name: str) -> Resource:
    """Describe a column such as ``gmacs``, ``cpu_4t_p95_ms`` or a target's ``pi.cpu_1t_ms``."""
    target, dot, column = name.rpartition(".")
    found = _describe(column)
    if found is None or (dot and not target):
        known = [option for option in RESOURCES if target or option not in TARGETS_ONLY]
        known += [cpu_latency(1), cpu_latency(4)]
        meant = cpu_latency(1) if not target and name.lower() in _CPU_LATENCY else name
        hint = suggest(meant, (target + dot + option for option in known))
        hint = hint or f" The resources are {', '.join(known)}."
        raise FeatherbenchError(f'no resource "{name}".{hint}')
    if not target:
        return found
    return replace(found, name=name, label=f"{found.label} on {target}", target=target)


def _describe(column: str) -> Resource | None:
    if match := re.fullmatch(r"cpu_([1-9][0-9]*)t_ms", column):
        threads = "1 thread" if match[1] == "1" else f"{match[1]} threads"
        return Resource(column, f"CPU latency, {threads}", "ms", "latency")
    stem = column.removesuffix("_p95_ms")
    if stem != column and (median := _describe(f"{stem}_ms")):
        return replace(median, name=column, label=f"{median.label}, p95")
    return RESOURCES.get(column)
