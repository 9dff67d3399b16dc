"""The official archives, downloaded once and checked."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from featherbench.core.errors import FeatherbenchError
from featherbench.core.terminal import progress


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


@dataclass
class _Bar:
    """The part of tqdm's interface that pooch drives. It sets ``total`` to the size in bytes."""

    advance: Callable[[float], None]
    total: int = 0

    def update(self, size_bytes: int) -> None:
        self.advance(size_bytes / self.total if self.total else 0)

    def reset(self) -> None:
        pass

    close = reset


def download(name: str, folder: Path) -> Path:
    """Return the archive in ``folder``, fetching it unless a copy there has the right checksum."""
    import pooch

    official = DOWNLOADS[name]
    file_name = official.url.rpartition("/")[2]
    try:
        with progress(f"Downloading {file_name}", 1) as advance:
            downloader = pooch.HTTPDownloader(progressbar=_Bar(advance), chunk_size=2**16)
            pooch.retrieve(
                official.url, f"md5:{official.md5}", file_name, folder, downloader=downloader
            )
    except OSError as error:
        cause = str(error)
    except ValueError:
        cause = "what arrived has the wrong checksum, and was deleted"
    else:
        return folder / file_name
    raise FeatherbenchError(
        f"Cannot download {file_name}: {cause}.\nTo supply it by hand, get {official.url} "
        f"(MD5 {official.md5}) and save it as {folder / file_name}, or set datasets.{name}.path "
        "in params.yaml to the archive or its unpacked folder."
    )
