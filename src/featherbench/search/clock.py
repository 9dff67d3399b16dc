"""The time that a search has left."""

import time
from dataclasses import dataclass

from featherbench.core.errors import note


class OutOfTime(BaseException):
    """Not an ``Exception``, so that it never passes for the fault of the model that it stops."""


@dataclass(frozen=True)
class Clock:
    """``deadline`` is on ``time.monotonic``."""

    deadline: float

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def check(self, *_: object) -> None:
        """It takes any arguments, so as to serve as a hook."""
        if self.left <= 0:
            raise OutOfTime

    def say(self, line: str) -> None:
        minutes, seconds = divmod(max(0, round(self.left)), 60)
        note(f"[{minutes}:{seconds:02} left] {line}")
