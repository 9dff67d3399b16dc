"""Where starting weights come from: a file, the Hugging Face hub, or a library's URL."""

import hashlib
import json
import os
import re
from contextlib import suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from featherbench.core.errors import FeatherbenchError, cause_of, no_room, note
from featherbench.core.files import file_sha256
from featherbench.core.layout import Layout
from featherbench.core.study import HUB_PREFIXES
from featherbench.core.terminal import progress
from featherbench.models.records import Normalization

HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")

_TORCHVISION = "https://download.pytorch.org/"
_SCHEMES = ("http://", "https://")
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")
HUB_FILES = ("model.safetensors", "pytorch_model.bin")
# The statuses of a host that is busy or down for a moment.
PASSING = (408, 429, *range(500, 600))
_SILENT_SECONDS = 30
_NEEDS_CONFIG = "It says how the weights want their pixels scaled, so try again."
_OFFLINE = "it is not on disk, and HF_HUB_OFFLINE is set."


class DownloadError(FeatherbenchError):
    """A file could not be had from its host.

    ``cause`` is what the host or the library said, and ``status`` the host's, if it answered.
    """

    def __init__(self, what: str, cause: str, advice: str, status: int | None = None) -> None:
        super().__init__(f"{what} could not be downloaded: {cause} {advice}")
        self.cause, self.status = cause, status


class NoSuchFileError(DownloadError):
    """A repository on the hub was reached, and lacks the file."""


def is_url(source: str) -> bool:
    return source.startswith(_SCHEMES)


def is_hub_id(source: str, layout: Layout) -> bool:
    return source.startswith(HUB_PREFIXES) or (
        HUB_ID.fullmatch(source) is not None
        # Some of timm's checkpoints have the tag "pt".
        and (source.startswith("timm/") or not source.lower().endswith(_FILE_SUFFIXES))
        and not layout.user_path(source).exists()
    )


def hub_id_in(source: str) -> str:
    return source.partition(":")[2] if source.startswith(HUB_PREFIXES) else source


def fetch(source: str, layout: Layout) -> Path:
    """Return the local file for a source.

    Only what is not yet in its library's cache is downloaded.
    """
    if is_url(source):
        return _fetch_url(source)
    if is_hub_id(source, layout):
        hub_id = hub_id_in(source)
        advice = (
            f"Get it from https://huggingface.co/{hub_id}, and name the file under `weights:` in "
            "params.yaml."
        )
        return fetch_from_hub(hub_id, HUB_FILES, advice)
    path = layout.user_path(source)
    if not path.is_file():
        raise FeatherbenchError(
            f"there is no weights file {path}. Give a file, or a hub id such as "
            "timm/resnet18.a1_in1k."
        )
    return path


def is_on_disk(source: str, layout: Layout) -> bool:
    """Say whether ``fetch`` would ask no host for anything."""
    if is_url(source):
        return _url_file(source).is_file()
    return not is_hub_id(source, layout) or _cached(hub_id_in(source), HUB_FILES) is not None


def hub_normalization(hub_id: str) -> Normalization | None:
    """Return the mean and deviation that a timm-style repository states for its checkpoint."""
    hub_id, config = hub_id_in(hub_id), {}
    try:
        config = json.loads(fetch_from_hub(hub_id, ("config.json",), _NEEDS_CONFIG).read_bytes())
    except (NoSuchFileError, json.JSONDecodeError):
        pass
    except DownloadError:
        if hub_id.startswith("timm/"):
            import timm

            with suppress(RuntimeError):  # This timm does not list the tag.
                if listed := timm.get_pretrained_cfg(hub_id.removeprefix("timm/")):
                    config = listed.to_dict()
        if not (config or is_offline() or _known_absent(hub_id, "config.json")):
            raise
    config = config.get("pretrained_cfg", config)
    if "mean" in config and "std" in config:
        return Normalization(mean=config["mean"], std=config["std"])
    note(f"note: no mean and deviation could be had from {hub_id}; using the model's usual ones.")
    return None


def promised_hash(url: str) -> str | None:
    """Return the start of a file's SHA-256, which torch's convention puts in its name."""
    found = re.search(r"-([a-f0-9]{8,})\.\w+$", _file_name(url))
    # Elsewhere, digits alone are far more often a date or a step.
    return found[1] if found and (url.startswith(_TORCHVISION) or not found[1].isdigit()) else None


def torch_checkpoints() -> Path:
    """Return the folder that ``torch.hub`` downloads to, without the cost of importing torch."""
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")) / "torch"
    return Path(os.environ.get("TORCH_HOME", default)).expanduser() / "hub" / "checkpoints"


def _spare_cache() -> Path:
    """Return where downloads go when a library's cache cannot be written, as in some containers."""
    try:
        return Layout.find().scratch / "downloads"
    except FeatherbenchError:
        return Layout(Path.cwd()).scratch / "downloads"


def _can_write(folder: Path) -> bool:
    there = (each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
    return os.access(next(there, folder), os.W_OK)


def _file_name(url: str) -> str:
    name = re.split(r"[/\\]", re.split(r"[?#]", url)[0])[-1]
    return name if name.strip(".") else "weights"


def _url_file(url: str) -> Path:
    # A name with no hash in it does not tell one URL's file from another's.
    own = "" if promised_hash(url) else hashlib.sha256(url.encode()).hexdigest()[:16]
    usual = torch_checkpoints() / own / _file_name(url)
    if os.access(usual, os.R_OK) or _can_write(usual.parent):
        return usual
    return _spare_cache() / own / usual.name


def is_offline() -> bool:
    """Say whether ``HF_HUB_OFFLINE`` is set, under which no host at all is asked for weights."""
    from huggingface_hub import constants

    return bool(constants.HF_HUB_OFFLINE)


def response_to(error: BaseException | None) -> Any:
    """Return the HTTP response behind an error, if a host gave one."""
    while error and getattr(error, "response", None) is None:
        error = error.__cause__
    return getattr(error, "response", None)


def _fetch_url(url: str) -> Path:
    path, by_name = _url_file(url), torch_checkpoints() / _file_name(url)
    if path.is_file():
        return path
    unproven = (
        f" If {by_name} came from this URL, copy it there." if os.access(by_name, os.R_OK) else ""
    )
    advice = (
        f"Download it yourself to {path}, or name another checkpoint under `weights:` in "
        f"params.yaml.{unproven}"
    )
    if is_offline():
        raise DownloadError(url, _OFFLINE, advice)

    # torch.hub's urlopen has no certificates under python.org's build for macOS.
    import requests
    from requests.adapters import HTTPAdapter, Retry

    patience = Retry(3, 0, status_forcelist=PASSING, backoff_factor=1, raise_on_status=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with requests.Session() as session, TemporaryDirectory(dir=path.parent) as scratch:
        for scheme in _SCHEMES:
            session.mount(scheme, HTTPAdapter(max_retries=patience))
        arriving = Path(scratch, path.name)
        try:
            response = session.get(url, stream=True, timeout=_SILENT_SECONDS)
            response.raise_for_status()
            size = int(response.headers.get("Content-Length", 0))
            with arriving.open("wb") as file, progress(f"Getting {path.name}", size) as advance:
                for chunk in response.iter_content(2**20):
                    advance(file.write(chunk))
        except requests.RequestException as error:
            raise DownloadError(url, f"{error}.", advice, _status(error)) from None
        if not file_sha256(arriving).startswith(promised_hash(url) or ""):
            raise DownloadError(url, "its checksum is not the one in its name.", advice, 200)
        arriving.replace(path)
    return path


def _status(error: BaseException) -> int | None:
    return getattr(response_to(error), "status_code", None)


def _hub_caches() -> list[Path]:
    """List the hub's caches to look in. Downloads go to the last."""
    from huggingface_hub import constants

    usual = Path(constants.HF_HUB_CACHE)
    return [usual] if _can_write(usual) else [usual, _spare_cache() / "hub"]


def _cached(hub_id: str, names: tuple[str, ...]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for name, cache in product(names, _hub_caches()):
        with suppress(ValueError, PermissionError):  # The download reports a malformed id.
            if isinstance(cached := try_to_load_from_cache(hub_id, name, cache), str):
                return Path(cached)
    return None


def _known_absent(hub_id: str, name: str) -> bool:
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    return try_to_load_from_cache(hub_id, name, _hub_caches()[-1]) is _CACHED_NO_EXIST


def fetch_from_hub(hub_id: str, names: tuple[str, ...], advice: str = "") -> Path:
    """Fetch the first of these files that a repository has.

    ``advice`` ends the error if it has none.
    """
    # The cache comes first: a study must not retrain because the hub's copy moved on.
    if cached := _cached(hub_id, names):
        return cached

    what = f"{names[0]} of {hub_id}"
    if is_offline():
        raise DownloadError(what, _OFFLINE, advice)

    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    *unwritable, cache = _hub_caches()
    if unwritable:
        os.environ.setdefault("HF_XET_CACHE", str(cache.with_name("xet")))
    for name in names:
        try:
            return Path(hf_hub_download(hub_id, name, cache_dir=cache))
        except Exception as error:  # Which classes it raises depends on its HTTP library.
            if no_room(error):
                raise
            unreached = isinstance(error, LocalEntryNotFoundError)
            if unreached or not isinstance(error, EntryNotFoundError):
                raise DownloadError(what, host_said(error), advice, _status(error)) from None
    raise NoSuchFileError(what, "the repository has no such file.", advice, 404)


def host_said(error: Exception) -> str:
    """Give the cause of a failed request in a sentence or two, with the hub's own reason."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    if (response := response_to(error)) is None:
        return f"{cause_of(error.__cause__ if isinstance(error.__cause__, Exception) else error)}."
    reason = response.headers.get("X-Error-Message", "").rstrip(". ")
    said = f"HTTP {response.status_code}{f' ({reason})' if reason else ''}."
    if isinstance(error, GatedRepoError):
        return f"{said} It is gated: accept its terms on the hub, and run `hf auth login`."
    if isinstance(error, RepositoryNotFoundError):
        return f"{said} The repository does not exist, or is private and needs `hf auth login`."
    return said
