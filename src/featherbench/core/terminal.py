"""Showing a user how work goes: progress bars on a terminal, and where the time went."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from featherbench.core.errors import note

Activity = Literal["training", "teacher", "timing", "export"]

_seconds: dict[Activity, float] = dict.fromkeys(("training", "teacher", "timing", "export"), 0.0)
_displays: list[Progress] = []
_timed: dict[TaskID, float] = {}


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
    """Return the time of each activity since ``time_bar`` began, in the blocks that have ended."""
    return dict(_seconds)


@contextmanager
def progress(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar by the given amount. The bar vanishes at the end."""
    with _display() as display:
        task = display.add_task(label, total=total)
        try:
            yield lambda amount: display.advance(task, amount)
        finally:
            display.remove_task(task)


@contextmanager
def time_bar(label: str, started: float, seconds: float) -> Iterator[None]:
    """Show how much of a time limit is used, from ``started`` on ``time.monotonic``.

    Other bars are drawn below it, and on a terminal they stand in for ``detail`` lines.
    """
    with _display() as display:
        task = display.add_task(label, total=seconds)
        _timed[task] = started
        _seconds.update(dict.fromkeys(_seconds, 0.0))
        try:
            yield
        finally:
            del _timed[task]


def is_timed() -> bool:
    """Say whether this is a step of longer work, under a ``time_bar``."""
    return bool(_timed)


def detail(line: str) -> None:
    """Log a line on standard error, unless a terminal shows a ``time_bar``."""
    if not (_timed and sys.stderr.isatty()):
        note(line)


class _Display(Progress):
    def get_renderables(self) -> Iterable[RenderableType]:
        for task in self.tasks:
            if task.id in _timed:
                task.completed = time.monotonic() - _timed[task.id]
        return super().get_renderables()


@contextmanager
def _display() -> Iterator[Progress]:
    """Yield the one live display, which the outermost bar starts."""
    if _displays:
        yield _displays[0]
        return
    display = _Display(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        console=Console(file=sys.stderr),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not sys.stderr.isatty(),
    )
    _displays.append(display)
    try:
        with display:
            yield display
    finally:
        _displays.clear()
