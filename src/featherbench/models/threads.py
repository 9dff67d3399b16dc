"""Giving torch as many threads as there are free cores.

Its threads wait for each other after every operation. If one of them must share its core with
another program, all stand still, and two threads become many times slower than one.
"""

import os
import time
from functools import cache

import psutil

from featherbench.core.errors import note
from featherbench.core.system import usable_cores

# Long enough that a command typed in another window changes nothing.
_WINDOW_SECONDS = 4.0
# The first window is about as long as importing torch takes.
_FIRST_WINDOW_SECONDS = 2.0


class CoreWatch:
    """A monitor of how much of this process's cores other programs use."""

    def __init__(self) -> None:
        self.started, self.others_seconds = time.monotonic(), _others_seconds()
        self.window_seconds = _FIRST_WINDOW_SECONDS

    def free_cores(self) -> int | None:
        """Return the cores that others left free, at least 1, each time that a window ends."""
        if (now := time.monotonic()) - self.started < self.window_seconds:
            return None
        others = _others_seconds()
        busy = (others - self.others_seconds) / (now - self.started)
        self.started, self.others_seconds, self.window_seconds = now, others, _WINDOW_SECONDS
        return max(1, round(len(_allowed_cores()) - busy))


@cache
def watch_cores() -> CoreWatch:
    """Start watching. Before torch is imported, this lets the first step know the load."""
    return CoreWatch()


def share_cores() -> None:
    """Set torch's thread count. Call it between steps; it acts every few seconds.

    ``OMP_NUM_THREADS`` turns this off, since another count also rounds differently.
    """
    import torch

    if "OMP_NUM_THREADS" in os.environ:
        return
    most = _most_threads()
    if most == 1 or not (free := watch_cores().free_cores()):
        return
    if free < most:
        _say_busy()
    if min(most, free) != torch.get_num_threads():
        torch.set_num_threads(min(most, free))


@cache
def _most_threads() -> int:
    import torch

    # torch counts the host's cores, whatever a container's quota is.
    if torch.get_num_threads() > usable_cores():
        torch.set_num_threads(usable_cores())
    return torch.get_num_threads()


@cache
def _say_busy() -> None:
    note(
        "note: other programs are using some cores, so fewer threads run for now. That changes "
        "the rounding; set OMP_NUM_THREADS for results that repeat to the bit."
    )


def _allowed_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _others_seconds() -> float:
    """Return the CPU time of all other programs on this process's cores since boot."""
    allowed, own = _allowed_cores(), os.times()
    cores = (each for at, each in enumerate(psutil.cpu_times(percpu=True)) if at in allowed)
    busy = sum(core.user + core.system + getattr(core, "nice", 0) for core in cores)
    return float(busy - own.user - own.system)
