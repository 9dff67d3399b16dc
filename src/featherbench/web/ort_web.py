"""ONNX Runtime Web, from npm's registry by way of the user's cache.

Its WebAssembly build has no telemetry to turn off.
"""

import os
import shutil
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path

import pooch

from featherbench.core.errors import FeatherbenchError, cause_of, no_room

VERSION = "1.31.1"
SHA256 = "bdccdb9fbb9ab537247c0c734e9b1d2b1b338b4f2a09faa58f0dc1cfa27c312c"
ARCHIVE = f"onnxruntime-web-{VERSION}.tgz"
# The script loses its .mjs, which some static servers send as a type that browsers won't run.
MEMBERS = {
    "package/dist/ort.wasm.bundle.min.mjs": "ort.js",
    "package/dist/ort-wasm-simd-threaded.wasm": "ort.wasm",
}

_NPM = "https://registry.npmjs.org"
_TIMEOUT_SECONDS = 30


def library_files() -> dict[str, bytes]:
    """Return the library's files, by the names that a page loads them under."""
    files = {}
    with tarfile.open(_archive(), "r|gz") as archive:
        for member in archive:
            if member.name in MEMBERS and (file := archive.extractfile(member)):
                files[MEMBERS[member.name]] = file.read()
    return files


def _archive() -> Path:
    path = Path(pooch.os_cache("featherbench")) / ARCHIVE
    if path.is_file() and pooch.file_hash(str(path)) == SHA256:
        return path
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    try:
        return Path(
            pooch.retrieve(_url(_registry()), SHA256, ARCHIVE, path.parent, None, downloader)
        )
    except (OSError, ValueError) as error:  # The second is how pooch refuses a checksum.
        if no_room(error):
            raise
        wrong = "what arrived has the wrong checksum"
        cause = wrong if type(error) is ValueError else cause_of(error)
        damaged = " The file that is there now has the wrong checksum." if path.is_file() else ""
        raise FeatherbenchError(
            f"Cannot download ONNX Runtime Web, which runs the model in the page: {cause}.\n"
            f"To supply it by hand, get {_url(_NPM)} (SHA-256 {SHA256}) on any machine, and save "
            f"it as {path}.{damaged}"
        ) from None


def _url(registry: str) -> str:
    return f"{registry.rstrip('/')}/onnxruntime-web/-/{ARCHIVE}"


def _registry() -> str:
    """Return the registry that npm would use, which needs npm only if it is set in a file."""
    named = os.environ.get("npm_config_registry") or os.environ.get("NPM_CONFIG_REGISTRY")  # noqa: SIM112
    if not named and (npm := shutil.which("npm")):
        command = [npm, "config", "get", "registry", "--no-update-notifier"]
        with suppress(OSError, subprocess.SubprocessError):
            named = subprocess.check_output(
                command, stderr=subprocess.DEVNULL, text=True, timeout=_TIMEOUT_SECONDS
            ).strip()
    return named or _NPM
