"""Showing a user how work goes: progress bars on a terminal, and where the time went."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from rich.console import Console
from rich.progress import Progress, TextColumn

Activity = Literal["training", "teacher", "timing", "export"]

_seconds: dict[Activity, float] = dict.fromkeys(("training", "teacher", "timing", "export"), 0.0)


@contextmanager
def spending(activity: Activity) -> Iterator[None]:
    """Count the block's wall time under an activity, less what blocks inside it count."""
    started, counted = time.monotonic(), sum(_seconds.values())
    try:
        yield
    finally:
        inside = sum(_seconds.values()) - counted
        _seconds[activity] += time.monotonic() - started - inside


def seconds_spent() -> dict[Activity, float]:
    """What this process has spent on each activity, in the blocks that have ended."""
    return dict(_seconds)


@contextmanager
def progress(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar by the given amount. The bar vanishes at the end."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        *Progress.get_default_columns()[1:],
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)
