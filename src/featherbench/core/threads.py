"""The cores that this process may use, and a map that keeps them busy in bounded memory."""

import os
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
    """The logical cores that this process may keep busy, under its affinity and CPU quotas.

    A quota rounds down, since 2 threads on 1.5 cores would be throttled. ``root`` holds ``proc``
    and ``sys``.
    """
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(min([allowed or 1, *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """The cores allowed by this process's control group and by each group above it."""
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
