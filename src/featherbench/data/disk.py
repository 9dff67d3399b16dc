"""Refusing work that the disk cannot hold, before any of it is written."""

import shutil
import sys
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


def require_file(folder: Path, size_bytes: int, purpose: str) -> None:
    """Room for one file, which the system may limit too."""
    require_space(folder, size_bytes, purpose)
    if sys.platform != "win32":
        import resource

        limit_bytes, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if limit_bytes != resource.RLIM_INFINITY and size_bytes > limit_bytes:
            raise FeatherbenchError(
                f"{purpose} is a file of {size_bytes:,} bytes, which is too large for the "
                f"file-size limit of {limit_bytes:,}. Raise `ulimit -f`, or lower image_size."
            )
