"""The runtimes that a model can run in, the resources that it costs there, and limits on them."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Annotated, Any, Literal, Self, cast

from featherbench.core.errors import FeatherbenchError, apart_from, naming, suggest

Exported = Literal[
    "onnx", "onnx_w8", "onnx_int8",
    "openvino", "openvino_int8",
    "ncnn",
    "litert", "litert_w8", "litert_int8",
]  # fmt: skip
Runtime = Literal["torch", Exported]

EAGER = "torch"
INT8 = "_int8"
# A form that stores its weights in 8 bits, and computes in float.
W8 = "_w8"
RUNTIME_LABELS: dict[str, str] = {
    EAGER: "eager PyTorch",
    "onnx": "ONNX FP32",
    "onnx_w8": "ONNX 8-bit weights",
    "onnx_int8": "ONNX int8",
    "openvino": "OpenVINO FP32",
    "openvino_int8": "OpenVINO int8",
    "ncnn": "NCNN FP32",
    "litert": "LiteRT FP32",
    "litert_w8": "LiteRT 8-bit weights",
    "litert_int8": "LiteRT int8",
}


def fp32_form(runtime: str) -> str:
    """Return a runtime's FP32 form, such as ``onnx`` for ``onnx_int8``.

    It also names the runtime's module and its extra.
    """
    return runtime.removesuffix(INT8).removesuffix(W8)


def is_quantized(runtime: str) -> bool:
    return runtime.endswith((INT8, W8))


def why_no_form(name: str) -> str | None:
    """Explain a name such as ``ncnn_int8``, which looks like a runtime and is none."""
    base = fp32_form(name)
    if name in RUNTIME_LABELS or base not in RUNTIME_LABELS or base == EAGER:
        return None
    if base + INT8 in RUNTIME_LABELS:
        return f"{base} has no form with small weights alone. Use {base} or {base}{INT8}."
    return f"{base} has no int8 form, since its Python packages hold no quantizer. Use {base}."


def runtime_asked(name: str, int8: bool) -> Exported:
    """Return the runtime that ``--runtime`` and ``--int8`` name together."""
    known = [runtime for runtime in RUNTIME_LABELS if runtime != EAGER]
    given = str(name).lower()
    base = fp32_form(given)
    if base not in known:
        hint = "" if base == EAGER else suggest(given, known)
        raise FeatherbenchError(
            f'--runtime: a bundle cannot be in "{name}".{hint} Give one of {", ".join(known)}.'
        )
    runtime = base + INT8 if int8 else given
    if int8 and given.endswith(W8):
        raise FeatherbenchError(f"--runtime {given} computes in float, so leave out --int8.")
    if reason := why_no_form(runtime):
        raise FeatherbenchError(reason)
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


def is_eager_only(name: str) -> bool:
    """Say whether a resource is measured in eager PyTorch alone, and in no exported file."""
    return name.replace("_p95", "") in ("gpu_ms", "peak_cpu_mib", *CUDA_MEMORY)


def cost_text(value: float | None) -> str:
    if value is None:
        return "not measured"
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def cpu_latency(threads: int) -> str:
    """Return the column of median CPU latency at this thread count."""
    return f"cpu_{threads}t_ms"


def p95_column(latency: str) -> str:
    """Name the p95 column of a median latency: ``cpu_1t_p95_ms`` for ``cpu_1t_ms``."""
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


class Limits(dict[str, float]):
    """Upper limits by resource: ``--max`` flags, an entry of ``budgets``, or a search's limits.

    A cost equal to its limit is within it.
    """

    @classmethod
    def of(cls, given: object) -> Self:
        """Check a user's mapping of resources to limits."""
        if not isinstance(given, Mapping):
            raise FeatherbenchError('max: give resources and limits, as in {"cpu_1t_ms": 10}.')
        for name, limit in given.items():
            with naming("--max"):
                resource(str(name))
            if isinstance(limit, bool) or not (
                isinstance(limit, Real) and 0 < float(limit) < math.inf
            ):
                raise FeatherbenchError(
                    f"max: the limit of {name} is {limit!r}. Give a number above 0."
                )
        return cls({name: float(limit) for name, limit in given.items()})

    @classmethod
    def from_flags(cls, flags: Iterable[str]) -> Self:
        """Read ``--max`` values such as ``cpu_1t_ms=5``. Of two on a resource, the lower holds."""
        limits: dict[str, float] = {}
        for text in flags:
            name, _, number = (part.strip() for part in text.partition("="))
            try:
                limit = float(number)
            except ValueError:
                limit = math.nan
            if not 0 < limit < math.inf:
                raise FeatherbenchError(
                    f'--max "{text}": give a resource and a plain number above zero, with no unit '
                    "or comma, as in cpu_1t_ms=2.5 or params=5e6."
                )
            limits[name] = min(limit, limits.get(name, limit))
        return cls.of(limits)

    @property
    def text(self) -> str:
        return ", ".join(f"{name} <= {limit:,.10g}" for name, limit in self.items())

    @property
    def flags(self) -> list[str]:
        """The words that give these limits on a command line."""
        return [word for name, limit in self.items() for word in ("--max", f"{name}={limit:.12g}")]

    def shares(self, costs: Mapping[str, float | None]) -> dict[str, float]:
        """Divide each measured cost by its limit."""
        return {n: cost / limit for n, limit in self.items() if (cost := costs.get(n)) is not None}

    def over(self, costs: Mapping[str, float | None]) -> dict[str, float]:
        """Return the shares of the costs that break their limits."""
        shares = self.shares(costs).items()
        return {name: share for name, share in shares if (costs[name] or 0) > self[name]}

    def excess(self, costs: Mapping[str, float | None]) -> str:
        """Say which costs break their limits, with the digits that show it."""
        return ", and ".join(
            f"{name} is {apart_from(self[name], costs[name] or 0)}, over the limit of "
            f"{self[name]:.10g}"
            for name in self.over(costs)
        )

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, handler: Any) -> Any:
        # The command line imports this module, and starts sooner without pydantic.
        from pydantic import AfterValidator, Field

        name = Annotated[str, AfterValidator(lambda given: resource(given).name)]
        limit = Annotated[float, Field(gt=0, strict=True)]
        return handler.generate_schema(Annotated[dict[name, limit], AfterValidator(cls)])
