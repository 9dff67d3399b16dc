"""Getting checkpoints within a cap and a deadline, and giving up quickly on those that fail."""

import math
import os
import re
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from featherbench.core.errors import FeatherbenchError, no_room
from featherbench.core.layout import Layout
from featherbench.models import sources
from featherbench.models.sources import is_offline
from featherbench.search.space import SearchEntry

_ASKING_SECONDS = 5
_SLOWEST_MIB_A_SECOND = 0.25
_STARTING_SECONDS = 20
# A host is left alone at this many strikes in a row. A refusal is one, and no answer is several.
_STRIKES, _SILENCE = 10, 5
_TRIES = 3
_USUAL_PATIENCE_SECONDS = 10
# What failed for a reason that may pass is not asked for again before this.
_REST_SECONDS = 60
# The exit statuses of a download.
_REFUSED, _MAY_PASS, _NO_ROOM = 1, 3, 4


class _Failure(NamedTuple):
    reason: str
    until: float


@dataclass
class Downloads:
    """The downloads of one search. ``_failures`` are by source, or by host for all of its files."""

    layout: Layout
    cap_mib: float
    used_mib: float = 0
    _failures: dict[str, _Failure] = field(default_factory=dict)
    _sizes_mib: dict[str, float] = field(default_factory=dict)
    _strikes: Counter[str] = field(default_factory=Counter)
    _fetched: set[str] = field(default_factory=set)

    def obstacle(self, entry: SearchEntry) -> str | None:
        """Say why an entry's weights cannot be had now, as far as that is known without asking."""
        source = entry.source
        if source is None or self.has(entry):
            return None
        if is_offline():
            return "It is not on disk, and HF_HUB_OFFLINE is set."
        for key in (source, _host(source)):
            if (failure := self._failures.get(key)) and time.monotonic() < failure.until:
                return failure.reason
        # Until a host says otherwise, a file is taken to hold at least two bytes for each weight.
        size_mib = self._sizes_mib.get(source, 2 * entry.counts.params / 2**20)
        if self.used_mib + size_mib > self.cap_mib:
            return f"It would take the downloads past search.download_mib, {self.cap_mib:g} MiB."
        return None

    def ask(self, entry: SearchEntry, seconds: float = _USUAL_PATIENCE_SECONDS) -> str | None:
        """Ask the host whether it has the file and how large that is, and return any obstacle.

        A busy host is waited for, as long as it says, if that is within ``seconds``.
        """
        source = entry.source
        if not source or self.has(entry) or self.obstacle(entry) or source in self._sizes_mib:
            return self.obstacle(entry)
        for tries in range(1, _TRIES + 1):
            try:
                size = _size_bytes(source)
            except Exception as error:  # Which classes it raises depends on the HTTP library.
                cause, response = sources.host_said(error), sources.response_to(error)
            else:
                if size is None:
                    self._fail(source, "its size is not stated, so the cap could not be kept")
                else:
                    self._sizes_mib[source] = size / 2**20
                break
            if response is None:
                self._fail(source, cause, _REST_SECONDS, _SILENCE)
                break
            if response.status_code not in sources.PASSING:
                self._fail(source, cause)
                break
            stated = _stated_wait(response)
            if tries < _TRIES and (wait := stated or tries) <= seconds:
                time.sleep(wait)
                seconds -= wait
                continue
            if stated:
                busy = f"It was not fetched, since {_host(source)} asked for a wait of {stated} s."
                self._failures[_host(source)] = _Failure(busy, time.monotonic() + stated)
            else:
                self._fail(source, cause, _REST_SECONDS, _SILENCE)
            break
        return self.obstacle(entry)

    def fetch(self, entry: SearchEntry, seconds: float) -> str | None:
        """Try to download the weights, and return any obstacle. A full disk is an error.

        The download is a process of its own, which can be stopped.
        """
        if (obstacle := self.ask(entry, seconds)) or entry.source is None or self.has(entry):
            return obstacle
        source, size_mib = entry.source, self._sizes_mib[entry.source]
        seconds = min(seconds, _STARTING_SECONDS + size_mib / _SLOWEST_MIB_A_SECOND)
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-m", __name__, source],
                cwd=self.layout.root,
                env=os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"},
                capture_output=True,
                text=True,
                errors="replace",
                timeout=max(seconds, 0),
            )
        except subprocess.TimeoutExpired:
            self.used_mib += size_mib
            self._fail(source, f"it was stopped after {max(seconds, 0):.0f} s", strikes=_SILENCE)
            return self.obstacle(entry)
        said = done.stdout.strip()[:300] or "it broke off"
        if done.returncode == _NO_ROOM:
            raise FeatherbenchError(f"{source} could not be saved. {said}")
        if done.returncode:
            self._fail(source, said, _REST_SECONDS if done.returncode == _MAY_PASS else math.inf)
        else:
            self.used_mib += size_mib
            self._strikes[_host(source)] = 0
            self._fetched.add(source)
        return self.obstacle(entry)

    def has(self, entry: SearchEntry) -> bool:
        return entry.on_disk or entry.source in self._fetched

    def _fail(self, source: str, cause: str, seconds: float = math.inf, strikes: int = 1) -> None:
        """Leave a source alone for ``seconds``, and its host too if that keeps failing."""
        host, until = _host(source), time.monotonic() + seconds
        reason = f"It could not be downloaded: {cause.rstrip('. ')}."
        self._failures[source] = _Failure(reason, until)
        self._strikes[host] += strikes
        if self._strikes[host] >= _STRIKES:
            reason = f"It was not asked for, since {host} kept failing."
            self._failures[host] = _Failure(reason, until)


def _host(source: str) -> str:
    return urlsplit(source).netloc if sources.is_url(source) else "the Hugging Face hub"


def _stated_wait(response: Any) -> int | None:
    """Return the seconds that a busy host asks for, in Retry-After or the hub's RateLimit."""
    if spent := re.search(r"\br=0\s*;\s*t=(\d+)", response.headers.get("RateLimit", "")):
        return int(spent[1]) + 1  # It is rounded down.
    after = response.headers.get("Retry-After", "").strip()
    return int(after) if after.isdecimal() else None


def _size_bytes(source: str) -> int | None:
    if sources.is_url(source):
        import requests

        response = requests.head(source, timeout=_ASKING_SECONDS, allow_redirects=True)
        response.raise_for_status()
        return int(response.headers.get("Content-Length", 0)) or None

    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import EntryNotFoundError

    first, second = (hf_hub_url(sources.hub_id_in(source), name) for name in sources.HUB_FILES)
    try:
        return get_hf_file_metadata(first, timeout=_ASKING_SECONDS).size
    except EntryNotFoundError:
        return get_hf_file_metadata(second, timeout=_ASKING_SECONDS).size


def _download(source: str) -> int:
    try:
        sources.fetch(source, Layout.find())
    except sources.DownloadError as failure:
        print(failure.cause)
        return _MAY_PASS if failure.status in (None, *sources.PASSING) else _REFUSED
    except Exception as error:
        if not (remedy := no_room(error)):
            raise
        print(remedy)
        return _NO_ROOM
    return 0


if __name__ == "__main__":
    sys.exit(_download(sys.argv[1]))
