"""Running git in a study."""

import subprocess
from pathlib import Path

from featherbench.core.errors import FeatherbenchError


def git(root: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    """Run git quietly. The caller decides what a failure means."""
    try:
        return subprocess.run(["git", *arguments], cwd=root, capture_output=True, check=False)
    except FileNotFoundError:
        raise FeatherbenchError("git is not installed, and DVC needs it. Install git.") from None
