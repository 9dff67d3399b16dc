"""The official archives, downloaded once and checked. A broken download goes on where it was."""

import hashlib
import time
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.terminal import progress

PAUSES_SECONDS = (1, 2, 4, 8)
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    url: str
    md5: str


DOWNLOADS = {
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        "c58f30108f718f92721af3b95e74349a",
    ),
    "cifar100": Download(
        "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        "eb9058c3a382ffc7106e4002c42a8d85",
    ),
    "tiny_imagenet": Download(
        "http://cs231n.stanford.edu/tiny-imagenet-200.zip", "90528d7ca1a48142e341f4ef8d21d0de"
    ),
}


def archive_of(name: str, folder: Path) -> Path:
    return folder / DOWNLOADS[name].url.rpartition("/")[2]


def download(name: str, folder: Path) -> Path:
    """Return the archive in ``folder``, fetching it unless a copy there has the right checksum."""
    official, archive = DOWNLOADS[name], archive_of(name, folder)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):  # Queued experiments share the folder.
        if archive.is_file() and _md5(archive) == official.md5:
            return archive
        cause = _fetch(official, archive)
    if cause is None:
        return archive
    raise FeatherbenchError(
        f"Cannot download {archive.name}: {cause}.\nTo supply it by hand, get {official.url} "
        f"(MD5 {official.md5}) and save it as {archive}, or set datasets.{name}.path "
        "in params.yaml to the archive or its unpacked folder."
    )


def _fetch(official: Download, archive: Path) -> str | None:
    """Return why it failed, if it did. What has arrived is kept for the next call."""
    from requests import RequestException

    partial = archive.with_name(f"{archive.name}.partial")
    failures, furthest, started_again = 0, _size(partial), False
    while True:
        resumed = _size(partial) > 0
        try:
            _append(official.url, partial)
        except RequestException as error:
            # Only the tries that get no further count, so a poor line finishes in the end.
            failures = 0 if _size(partial) > furthest else failures + 1
            furthest = max(furthest, _size(partial))
            status = 500 if error.response is None else error.response.status_code
            if failures > len(PAUSES_SECONDS) or (status < 500 and status not in (408, 429)):
                return f"{error}" + ". Another try goes on from there" * (_size(partial) > 0)
            note(f"The download of {archive.name} stopped at {_size(partial):,} bytes. Retrying.")
            time.sleep(PAUSES_SECONDS[failures - 1] if failures else 0)
            continue
        if _md5(partial) == official.md5:
            partial.replace(archive)
            return None
        partial.unlink()
        if started_again or not resumed:
            return "what arrived has the wrong checksum, and was deleted"
        started_again, furthest = True, 0  # The kept part may have been the bad one.


def _append(url: str, partial: Path) -> None:
    import requests

    have = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if have and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing was missing.
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            have = 0  # This server sends only whole files.
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else None
        with (
            progress(f"Downloading {partial.stem}", total) as advance,
            partial.open("ab" if have else "wb") as file,
        ):
            advance(have)
            for chunk in response.iter_content(2**14):
                advance(file.write(chunk))
        if total and _size(partial) < total:  # urllib3 1 takes a closed connection for the end.
            raise requests.ConnectionError("the connection closed early")


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _md5(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
