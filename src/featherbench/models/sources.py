"""Where starting weights come from: a file, the Hugging Face hub, or a library's URL."""

import json
import os
import re
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.models.records import Normalization

_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def is_hub_id(source: str, layout: Layout) -> bool:
    return (
        re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) is not None
        and not source.lower().endswith(_FILE_SUFFIXES)
        and not layout.user_path(source).exists()
    )


def fetch(source: str, layout: Layout) -> Path:
    """The local file for a source. Only what is not yet in its library's cache is downloaded."""
    if is_url(source):
        return _fetch_url(source)
    if is_hub_id(source, layout):
        return _fetch_from_hub(source, _HUB_FILES)
    path = layout.user_path(source)
    if not path.is_file():
        raise FeatherbenchError(
            f"there is no weights file {path}. Give a file, or a hub id such as "
            "timm/resnet18.a1_in1k."
        )
    return path


def hub_normalization(hub_id: str) -> Normalization | None:
    """The mean and deviation that a timm-style repository states for its checkpoint."""
    try:
        config = json.loads(_fetch_from_hub(hub_id, ("config.json",)).read_bytes())
    except ValueError:  # Ours included: the repository has no such file, or cannot be reached.
        config = {}
    config = config.get("pretrained_cfg", config)
    if "mean" in config and "std" in config:
        return Normalization(mean=config["mean"], std=config["std"])
    note(f"note: no mean and deviation could be had from {hub_id}; using the model's usual ones.")
    return None


def promised_hash(url: str) -> str | None:
    """The start of a file's SHA-256, which torch's convention puts in its name."""
    found = re.search(r"-([a-f0-9]{8,})\.\w+$", url)
    return found[1] if found else None


def torch_checkpoints() -> Path:
    """The folder that ``torch.hub`` downloads to, found without the cost of importing torch."""
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")) / "torch"
    return Path(os.environ.get("TORCH_HOME", default)).expanduser() / "hub" / "checkpoints"


def _fetch_url(url: str) -> Path:
    path = torch_checkpoints() / url.rpartition("/")[2]
    if not path.is_file():
        from torch.hub import download_url_to_file

        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            download_url_to_file(url, str(path), promised_hash(url), progress=os.isatty(2))
        except (OSError, RuntimeError) as error:
            raise FeatherbenchError(
                f"{url} could not be downloaded: {error}. Download it yourself to {path}, "
                "or name another checkpoint under `weights:` in params.yaml."
            ) from None
    return path


def _fetch_from_hub(hub_id: str, names: tuple[str, ...]) -> Path:
    from huggingface_hub import try_to_load_from_cache

    # The cache comes first: a study must not retrain because the hub's copy moved on.
    for name in names:
        if isinstance(cached := try_to_load_from_cache(hub_id, name), str):
            return Path(cached)

    from huggingface_hub import hf_hub_download

    failures = []
    for name in names:
        try:
            return Path(hf_hub_download(hub_id, name))
        except Exception as error:  # Which classes it raises depends on its HTTP library.
            failures.append(str(error).strip().partition("\n")[0])
    raise FeatherbenchError(
        f"{names[0]} of {hub_id} could not be downloaded: {failures[0]} Get it from "
        f"https://huggingface.co/{hub_id}, and name the file under `weights:` in params.yaml."
    )
