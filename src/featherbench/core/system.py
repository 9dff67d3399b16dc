"""The cores and GPUs that this process may use, found without importing torch."""

import os
import platform
import subprocess
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import TypeVar

from featherbench.core.files import read_or_empty

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_batches(
    work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], batch: int, threads: int
) -> Generator[Result, None, None]:
    """Yield the results of ``work`` on each batch of items, in order, a few batches ahead."""
    # Executor.map would queue everything at once, and memory would grow with the items.
    pending: deque[Future[list[Result]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for start in range(0, len(items), batch):
            pending.append(pool.submit(work, items[start : start + batch]))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def usable_cores(root: Path = Path("/")) -> int:
    """Return the logical cores that this process may keep busy, under its affinity and CPU quotas.

    A quota rounds down, since 2 threads on 1.5 cores would be throttled. ``root`` holds ``proc``
    and ``sys``.
    """
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(min([allowed or 1, *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """Yield the cores allowed by this process's control group and by each group above it."""
    mount = root / "sys/fs/cgroup"
    for line in read_or_empty(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                limit = read_or_empty(mount / level / "cpu.max").split()
            elif "cpu" in controllers.split(","):
                folder = mount / "cpu" / level
                limit = [
                    read_or_empty(folder / f"cpu.cfs_{part}_us") for part in ("quota", "period")
                ]
            else:
                continue
            # No limit is written "max" in version 2, and -1 in version 1.
            if limit and all(part.isdigit() for part in limit):
                yield int(limit[0]) / int(limit[1])


# CUDA numbers GPUs by speed unless it is told to follow the driver, as nvidia-smi and Ray do.
DRIVER_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
# By default an idle OpenMP thread spins for milliseconds, on a core that its partner may need. A
# hundredth of that costs nothing on an idle machine. NumPy's products here are too small to share.
CALM_THREADS = {"GOMP_SPINCOUNT": "3000", "OPENBLAS_NUM_THREADS": "1"}


def nvidia_gpu() -> str | None:
    """Return the name of the first visible NVIDIA device, in the driver's order."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    if first in ("", "-1"):
        return None
    query = ("--query-gpu=name", "--format=csv,noheader")
    return output_of("nvidia-smi", f"--id={first}", *query) or None


def has_apple_gpu() -> bool:
    return (platform.system(), platform.machine()) == ("Darwin", "arm64")


def output_of(*command: str) -> str:
    """Return what a system tool prints, or nothing if it is absent or fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()
