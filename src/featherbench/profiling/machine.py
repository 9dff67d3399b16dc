"""A description of this machine that is stable, quick to get, and names no host or user."""

import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import psutil

from featherbench.core.files import read_or_empty
from featherbench.core.threads import usable_cores
from featherbench.profiling.records import Machine


def describe_machine() -> Machine:
    cpu, cores, gpu = _cpu_name(), usable_cores(), _gpu_name()
    return Machine(
        name=", ".join(filter(None, (cpu, _count(cores, "core"), gpu))),
        cpu=cpu,
        usable_cores=cores,
        memory_gib=round(psutil.virtual_memory().total / 2**30),
        gpu=gpu,
        system=f"{platform.system()} {platform.machine()}",
        python=".".join(platform.python_version_tuple()[:2]),
        torch=version("torch"),
    )


def too_many_threads(threads: int, machine: Machine) -> str | None:
    """Why this thread count cannot be measured on the machine; nothing when it can."""
    if machine.usable_cores is None or threads <= machine.usable_cores:
        return None
    return f"{threads} threads exceed the machine's {_count(machine.usable_cores, 'usable core')}"


def _cpu_name() -> str:
    if sys.platform == "darwin":
        name = _output("sysctl", "-n", "machdep.cpu.brand_string")
    elif sys.platform == "linux":
        # Arm kernels name no processor, but a board such as a Raspberry Pi names itself.
        text = read_or_empty(Path("/proc/cpuinfo"))
        match = re.search(r"^(?:model name|Model)\s*:(.*)$", text, re.MULTILINE)
        name = match[1] if match else ""
    else:
        name = platform.processor()
    return " ".join(name.split()) or platform.machine()


def _gpu_name() -> str | None:
    """The first visible NVIDIA device, asked of the driver because importing torch is slow."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    if first in ("", "-1"):
        return None
    return (
        _output("nvidia-smi", f"--id={first}", "--query-gpu=name", "--format=csv,noheader") or None
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()
