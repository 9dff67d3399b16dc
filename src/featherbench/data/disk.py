"""Refusing work that the disk cannot hold, before any of it is written."""

import shutil
from pathlib import Path

from featherbench.core.errors import FeatherbenchError

_MIB = 2**20


def require_space(folder: Path, size_bytes: int, purpose: str) -> None:
    free_bytes = shutil.disk_usage(folder).free
    if size_bytes > free_bytes:
        raise FeatherbenchError(
            f"{purpose} needs {size_bytes / _MIB:,.0f} MiB, and the disk of {folder} has "
            f"{free_bytes / _MIB:,.0f} MiB free. Free some space, or use another disk."
        )
