"""A description of this machine that is stable, quick to get, and names no host or user."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path, PurePosixPath

import psutil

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


def usable_cores(root: Path = Path("/")) -> int:
    """The logical cores that this process may keep busy, under its affinity and CPU quotas.

    A quota rounds down, since 2 threads on 1.5 cores would be throttled. ``root`` holds ``proc``
    and ``sys``.
    """
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    return max(1, int(min([allowed or 1, *_quotas(root)])))


def too_many_threads(threads: int, machine: Machine) -> str | None:
    """Why this thread count cannot be measured on the machine; nothing when it can."""
    if machine.usable_cores is None or threads <= machine.usable_cores:
        return None
    return f"{threads} threads exceed the machine's {_count(machine.usable_cores, 'usable core')}"


def _quotas(root: Path) -> Iterator[float]:
    """The cores allowed by this process's control group and by each group above it."""
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                limit = _read(mount / level / "cpu.max").split()
            elif "cpu" in controllers.split(","):
                folder = mount / "cpu" / level
                limit = [_read(folder / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
            else:
                continue
            # No limit is written "max" in version 2, and -1 in version 1.
            if limit and all(part.isdigit() for part in limit):
                yield int(limit[0]) / int(limit[1])


def _cpu_name() -> str:
    if sys.platform == "darwin":
        name = _output("sysctl", "-n", "machdep.cpu.brand_string")
    elif sys.platform == "linux":
        # Arm kernels name no processor, but a board such as a Raspberry Pi names itself.
        text = _read(Path("/proc/cpuinfo"))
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


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8").strip()
    except OSError:
        return ""


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()
