"""A fresh environment such as a device has, made of links so that it needs no download."""

import os
import subprocess
import sysconfig
import venv
from importlib.metadata import distribution

from packaging.requirements import Requirement

from featherbench.inference.runtimes import session_of


def bare_python(folder, runtime):
    """Return a way to run a Python that has only what the runtime's card says to install."""
    venv.create(folder, symlinks=True)
    site = folder / os.path.relpath(sysconfig.get_path("purelib"), sysconfig.get_path("data"))
    for name in ("numpy", "pillow", session_of(runtime).PACKAGE):
        _link(name, site)
    environment = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME")}
    return lambda *arguments: subprocess.run(
        [folder / "bin" / "python", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment,
        cwd=folder,
    )


def _link(name, site):
    package = distribution(name)
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(package.locate_file(top))
    for needed in map(Requirement, package.requires or []):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            _link(needed.name, site)
