"""Turning the errors and the chatter of converters into one error of ours."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import TextIO

from featherbench.core.errors import FeatherbenchError, no_room


class ExportError(FeatherbenchError):
    """An error for a model that cannot be exported faithfully.

    A study records that, and goes on.
    """


@contextmanager
def as_export_error(step: str) -> Iterator[None]:
    """Raise ``ExportError`` for any failure of a converter, a quantizer or a user's model."""
    try:
        yield
    except (FeatherbenchError, OSError, MemoryError):
        raise
    except Exception as error:
        if no_room(error):
            raise
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ExportError(f"{step} failed: {cause}") from None


@contextmanager
def silenced() -> Iterator[None]:
    """Drop the graphs, bars and advice that converters print, from C++ too."""
    sys.stdout.flush()
    sys.stderr.flush()
    saved, level = {stream: os.dup(stream) for stream in (1, 2)}, logging.root.manager.disable
    nowhere = _nowhere()
    try:
        logging.disable(logging.CRITICAL)
        for stream in saved:
            os.dup2(nowhere.fileno(), stream)
        with redirect_stdout(nowhere), redirect_stderr(nowhere), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
        for stream, copy in saved.items():
            os.dup2(copy, stream)
            os.close(copy)


@cache
def _nowhere() -> TextIO:
    # Never closed, since a library that is imported meanwhile may keep it for its logs.
    return Path(os.devnull).open("w", encoding="utf-8")
