"""Errors that a user can act on, and how they reach the terminal."""

import difflib
import errno
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class FeatherbenchError(ValueError):
    """A problem with the user's input or setup. The message names the cause and the next step."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return `` Did you mean "x"?`` for the nearest known name, or nothing when none is near."""
    by_lower = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f' Did you mean "{by_lower[nearest[0]]}"?' if nearest else ""


def some(items: Iterable[object], most: int = 5) -> str:
    """Quote the first few items and count the rest, for use in a message."""
    quoted = [f'"{item}"' for item in items]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def apart_from(limit: float, value: float) -> str:
    """Format a value to four digits, or as many as show on which side of the limit it lies."""
    texts = (f"{value:.{digits}g}" for digits in range(4, 18))
    return next((text for text in texts if (float(text) - limit) * (value - limit) > 0), str(value))


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)


def note(message: str) -> None:
    """Tell the user something on standard error, which leaves standard output to results."""
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def naming(where: str) -> Iterator[None]:
    """Begin an error from the block with the key or flag that it is about."""
    try:
        yield
    except FeatherbenchError as error:
        raise FeatherbenchError(f"{where}: {error}") from None


@contextmanager
def exit_on_closed_pipe() -> Iterator[None]:
    """End quietly, as SIGPIPE would, when a reader such as `head` has had enough."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command or stage without a traceback when the cause lies outside our code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What the terminal cannot print is spelled out, as on standard error.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with exit_on_closed_pipe():
            yield
    except KeyboardInterrupt:
        note("interrupted")
        raise SystemExit(130) from None
    except Exception as error:
        remedy = no_room(error)
        if not (remedy or isinstance(error, FeatherbenchError | OSError)):
            raise
        note(f"error: {error}" + (f"\n{remedy}" if remedy else ""))
        raise SystemExit(2) from None


def calm_early_interrupts() -> None:
    """Hide the traceback of a Ctrl-C during the first imports too, but only in our command."""
    # The word before the arguments is the script, or the module that follows -m.
    program = "".join(sys.orig_argv[-len(sys.argv) :][:1])
    if re.fullmatch(r"featherbench|.*[/\\]featherbench(\.exe)?", program):
        usual = sys.excepthook
        sys.excepthook = lambda kind, error, trace: (
            note("interrupted") if kind is KeyboardInterrupt else usual(kind, error, trace)
        )


def no_room(error: BaseException | None) -> str | None:
    """Return the remedy for a write that found no room, however a library wrapped the error."""
    full = "The disk is full. Free some space, or use another disk."
    remedies = {
        os.strerror(errno.EFBIG): "A file reached the size limit. Raise `ulimit -f`.",
        os.strerror(errno.ENOSPC): full,
        os.strerror(errno.EDQUOT): "Your disk quota is used up. Free some space.",
        # These are SQLite's words, from DVC's own databases.
        "database or disk is full": full,
        "disk I/O error": "Check that the disk has room, and that `ulimit -f` allows large files.",
    }
    while error:
        for words, remedy in remedies.items():
            if words in str(error):
                return remedy
        error = error.__context__
    return None


def cause_of(error: Exception) -> str:
    lines = [line.strip() for line in str(error).strip().splitlines()]
    # load_state_dict's first line only announces the faults.
    text = " ".join(lines[: 2 if lines and lines[0].endswith(":") else 1]).rstrip(".")
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


@contextmanager
def refusing(problem: str, advice: str | Callable[[], str]) -> Iterator[None]:
    """Turn any failure in the block into our error. A full disk is no fault of the input."""
    try:
        yield
    except FeatherbenchError:
        raise
    except Exception as error:
        if no_room(error):
            raise
        next_step = advice() if callable(advice) else advice
        raise FeatherbenchError(f"{problem} ({cause_of(error)}). {next_step}") from None
