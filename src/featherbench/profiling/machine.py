"""A description of this machine that is stable, quick to get, and names no host or user."""

import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from featherbench.core.files import read_or_empty
from featherbench.core.system import nvidia_gpu, output_of, usable_cores
from featherbench.profiling.records import Machine


def describe_machine() -> Machine:
    memory_gib = round(psutil.virtual_memory().total / 2**30)
    return Machine(**machine_fields(), memory_gib=memory_gib, torch=version("torch"))


def machine_fields() -> dict[str, Any]:
    """Describe the machine with the standard library, which is all that ``run.py`` has."""
    cpu, cores, gpu = _cpu_name(), usable_cores(), nvidia_gpu()
    return {
        "name": ", ".join(filter(None, (cpu, _count(cores, "core"), gpu))),
        "cpu": cpu,
        "usable_cores": cores,
        "gpu": gpu,
        "system": f"{platform.system()} {platform.machine()}",
        "python": ".".join(platform.python_version_tuple()[:2]),
    }


def too_many_threads(threads: int, cores: int | None) -> str | None:
    """Return the reason, if any, why a thread count cannot be measured on so many cores."""
    if cores is None or threads <= cores:
        return None
    return f"{threads} threads exceed the machine's {_count(cores, 'usable core')}"


def _cpu_name() -> str:
    if sys.platform == "darwin":
        name = output_of("sysctl", "-n", "machdep.cpu.brand_string")
    elif sys.platform == "linux":
        # Arm kernels name no processor, but a board such as a Raspberry Pi names itself.
        text = read_or_empty(Path("/proc/cpuinfo"))
        match = re.search(r"^(?:model name|Model)\s*:(.*)$", text, re.MULTILINE)
        name = match[1] if match else ""
    else:
        name = platform.processor()
    return " ".join(name.split()) or platform.machine()


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
