"""Turning whatever a network's own code raises into a refusal that gives the cause."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from featherbench.core.errors import FeatherbenchError


def cause_of(error: Exception) -> str:
    lines = [line.strip() for line in str(error).strip().splitlines()]
    # load_state_dict's first line only announces the faults.
    text = " ".join(lines[: 2 if lines and lines[0].endswith(":") else 1]).rstrip(".")
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


@contextmanager
def refusing(problem: str, advice: str | Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except FeatherbenchError:
        raise
    except Exception as error:
        next_step = advice() if callable(advice) else advice
        raise FeatherbenchError(f"{problem} ({cause_of(error)}). {next_step}") from None
