"""Getting checkpoints within a cap and a deadline, and giving up quickly on those that fail."""

import os
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from featherbench.core.layout import Layout
from featherbench.models import sources
from featherbench.search.space import SearchEntry

_ASKING_SECONDS = 5
_SLOWEST_MIB_A_SECOND = 0.25
_STARTING_SECONDS = 20
# A host is given up at this many strikes in a row. A refusal is one, and no answer is several.
_STRIKES, _SILENCE = 10, 5


@dataclass
class Downloads:
    layout: Layout
    cap_mib: float
    used_mib: float = 0
    _failures: dict[str, str] = field(default_factory=dict)
    _sizes_mib: dict[str, float] = field(default_factory=dict)
    _strikes: Counter[str] = field(default_factory=Counter)
    _fetched: set[str] = field(default_factory=set)

    def obstacle(self, entry: SearchEntry) -> str | None:
        """Say why an entry's weights cannot be had, as far as that is known without asking."""
        source = entry.source
        if source is None or self.has(entry):
            return None
        if is_offline():
            return "It is not on disk, and HF_HUB_OFFLINE is set."
        if source in self._failures:
            return self._failures[source]
        if self._strikes[_host(source)] >= _STRIKES:
            return f"It was not asked for, since {_host(source)} kept failing."
        # Until a host says otherwise, a file is taken to hold at least two bytes for each weight.
        size_mib = self._sizes_mib.get(source, 2 * entry.counts.params / 2**20)
        if self.used_mib + size_mib > self.cap_mib:
            return f"It would take the downloads past search.download_mib, {self.cap_mib:g} MiB."
        return None

    def ask(self, entry: SearchEntry) -> str | None:
        """Ask the host whether it has the file and how large that is, and return any obstacle."""
        source = entry.source
        if source and not (self.has(entry) or self.obstacle(entry) or source in self._sizes_mib):
            try:
                self._sizes_mib[source] = _size_bytes(source) / 2**20
            except Exception as error:  # Which classes it raises depends on the HTTP library.
                response = getattr(error, "response", None)
                status = getattr(response, "status_code", getattr(error, "code", None))
                cause = f"HTTP {status}" if status else str(error).partition("\n")[0]
                self._fail(source, cause or type(error).__name__, 1 if status else _SILENCE)
        return self.obstacle(entry)

    def fetch(self, entry: SearchEntry, seconds: float) -> str | None:
        """Try to download the weights, and return any obstacle.

        The download is a process of its own, which can be stopped.
        """
        if self.ask(entry) or entry.source is None or self.has(entry):
            return self.obstacle(entry)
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
            self._fail(source, f"it was stopped after {max(seconds, 0):.0f} s", _SILENCE)
            return self.obstacle(entry)
        if done.returncode:
            self._fail(source, done.stdout.strip()[:200] or "it broke off", 1)
        else:
            self.used_mib += size_mib
            self._strikes[_host(source)] = 0
            self._fetched.add(source)
        return self.obstacle(entry)

    def has(self, entry: SearchEntry) -> bool:
        return entry.on_disk or entry.source in self._fetched

    def _fail(self, source: str, cause: str, strikes: int) -> None:
        self._failures[source] = f"It could not be downloaded: {cause.rstrip('. ')}."
        self._strikes[_host(source)] += strikes


def is_offline() -> bool:
    from huggingface_hub import constants

    return bool(constants.HF_HUB_OFFLINE)


def _host(source: str) -> str:
    return urlsplit(source).netloc if sources.is_url(source) else "the Hugging Face hub"


def _size_bytes(source: str) -> int:
    if sources.is_url(source):
        with urlopen(Request(source, method="HEAD"), timeout=_ASKING_SECONDS) as response:
            size = response.headers.get("Content-Length")
    else:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url
        from huggingface_hub.errors import EntryNotFoundError

        first, second = (hf_hub_url(sources.hub_id_in(source), n) for n in sources.HUB_FILES)
        try:
            size = get_hf_file_metadata(first, timeout=_ASKING_SECONDS).size
        except EntryNotFoundError:
            size = get_hf_file_metadata(second, timeout=_ASKING_SECONDS).size
    if size is None:
        raise ValueError("its size is not stated, so the cap could not be kept")
    return int(size)


if __name__ == "__main__":
    try:
        sources.fetch(sys.argv[1], Layout.find())
    except sources.DownloadError as failure:
        print(failure.cause)
        sys.exit(1)
