"""Where starting weights come from: a file, the Hugging Face hub, or a library's URL."""

import hashlib
import json
import os
import re
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.core.study import HUB_PREFIXES
from featherbench.models.records import Normalization

HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")

_TORCHVISION = "https://download.pytorch.org/"
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")
HUB_FILES = ("model.safetensors", "pytorch_model.bin")


class DownloadError(FeatherbenchError):
    """A file could not be had from its host. ``cause`` is what the host or the library said."""

    def __init__(self, what: str, cause: str, advice: str) -> None:
        super().__init__(f"{what} could not be downloaded: {cause} {advice}")
        self.cause = cause


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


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
    try:
        config = json.loads(fetch_from_hub(hub_id_in(hub_id), ("config.json",)).read_bytes())
    except ValueError:  # Ours included: the repository has no such file, or cannot be reached.
        config = {}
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


def _file_name(url: str) -> str:
    name = re.split(r"[/\\]", re.split(r"[?#]", url)[0])[-1]
    return name if name.strip(".") else "weights"


def _url_file(url: str) -> Path:
    # A name with no hash in it does not tell one URL's file from another's.
    own = "" if promised_hash(url) else hashlib.sha256(url.encode()).hexdigest()[:16]
    return torch_checkpoints() / own / _file_name(url)


def _fetch_url(url: str) -> Path:
    path, by_name = _url_file(url), torch_checkpoints() / _file_name(url)
    if not path.is_file():
        from torch.hub import download_url_to_file

        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            download_url_to_file(url, str(path), promised_hash(url), progress=os.isatty(2))
        except (OSError, RuntimeError, ValueError, HTTPException) as error:
            unproven = f" If {by_name} came from this URL, copy it there."
            if not by_name.is_file():
                unproven = ""
            advice = (
                f"Download it yourself to {path}, or name another checkpoint under `weights:` in "
                f"params.yaml.{unproven}"
            )
            raise DownloadError(url, f"{error}.", advice) from None
    return path


def _cached(hub_id: str, names: tuple[str, ...]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for name in names:
        with suppress(ValueError):  # A malformed id, which the download reports.
            if isinstance(cached := try_to_load_from_cache(hub_id, name), str):
                return Path(cached)
    return None


def fetch_from_hub(hub_id: str, names: tuple[str, ...], advice: str = "") -> Path:
    """Fetch the first of these files that a repository has.

    ``advice`` ends the error if it has none.
    """
    # The cache comes first: a study must not retrain because the hub's copy moved on.
    if cached := _cached(hub_id, names):
        return cached

    from huggingface_hub import hf_hub_download

    failures = []
    for name in names:
        try:
            return Path(hf_hub_download(hub_id, name))
        except Exception as error:  # Which classes it raises depends on its HTTP library.
            failures.append(str(error).strip().partition("\n")[0])
    raise DownloadError(f"{names[0]} of {hub_id}", failures[0], advice)
