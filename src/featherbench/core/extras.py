"""How to install an extra, from wherever featherbench itself was installed."""

import shlex
import sys
from importlib.metadata import requires
from importlib.util import find_spec

from packaging.requirements import Requirement


def install_advice(extra: str) -> str:
    """Return a sentence with the command that adds an extra to the running environment.

    It names the extra's own packages: on PyPI, the name featherbench is not ours.
    """
    packages = [
        f"{each.name}{each.specifier}"
        for each in map(Requirement, requires("featherbench") or [])
        if each.marker
        and each.marker.evaluate({"extra": extra})
        and not each.marker.evaluate({"extra": ""})
    ]
    if not packages:
        return f"The {extra} extra has no packages for this system and version of Python."
    pip = [sys.executable, "-m", "pip", "install"]
    if not find_spec("pip"):  # uv makes its environments so.
        pip = ["uv", "pip", "install", "--python", sys.executable]
    return f"Install the {extra} extra with `{' '.join(map(_quoted, pip + packages))}`."


def _quoted(word: str) -> str:
    if sys.platform != "win32":
        return shlex.quote(word)
    # cmd.exe knows only double quotes, and PowerShell takes a quoted program for a string.
    return f'"{word}"' if set(word) & set(" <>&^(),;") else word
