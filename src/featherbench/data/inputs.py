"""A quick fingerprint of a dataset's source, which tells DVC when to prepare it again."""

import json
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, note, suggest
from featherbench.core.files import file_sha256, json_sha256, write_json
from featherbench.core.layout import Layout
from featherbench.core.terminal import progress
from featherbench.data.archives import is_archive
from featherbench.data.cifar import find_cifar
from featherbench.data.config import BUILT_IN, DatasetConfig
from featherbench.data.downloads import DOWNLOADS
from featherbench.data.fashion import SAMPLE_FILE
from featherbench.data.sources import dataset_root, list_source
from featherbench.data.store import INFO_FILE, DatasetInfo, DatasetInput

__all__ = ["DatasetInput", "describe_dataset"]


def describe_dataset(name: str, config: DatasetConfig, layout: Layout) -> DatasetInput:
    """Fingerprint the source by its content, without downloading, unpacking or decoding."""
    if config.path is None:
        fingerprint = _built_in_fingerprint(name)
    elif (path := layout.user_path(config.path)).exists():
        cache = layout.scratch / "hashes" / f"{json_sha256(name)[:16]}.json"
        fingerprint = _fingerprint(path, cache)
    else:
        return _as_prepared(name, config, layout)
    return DatasetInput(
        name=name, path=config.path, skip_unreadable=config.skip_unreadable, fingerprint=fingerprint
    )


def _built_in_fingerprint(name: str) -> str:
    if name not in BUILT_IN:
        raise FeatherbenchError(
            f'params.yaml: datasets.{name}.path is not set, and "{name}" is not built in.'
            f"{suggest(name, BUILT_IN)} Set it to a folder, an archive or a table."
        )
    return DOWNLOADS[name].md5 if name in DOWNLOADS else file_sha256(SAMPLE_FILE)


def _as_prepared(name: str, config: DatasetConfig, layout: Layout) -> DatasetInput:
    """A teammate who pulled the store can go on without the original images."""
    stored = layout.dataset(name) / INFO_FILE
    if stored.is_file() and (source := DatasetInfo.load(stored).source).path == config.path:
        note(f"{config.path} is not here, so {name} is used as it was last prepared.")
        return source
    raise FeatherbenchError(
        f"params.yaml: datasets.{name}.path: {config.path} does not exist. Correct it (a relative "
        f"path starts from {layout.workspace}), or run `dvc pull` for the prepared dataset."
    )


def _fingerprint(path: Path, cache: Path) -> str:
    if is_archive(path):
        return _hashes([path], cache)[0]
    if path.is_dir() and (cifar := find_cifar(root := dataset_root(path))):
        return json_sha256(_hashes([root / name for name in cifar.md5], cache))
    items = list_source(path).items
    hashes = _hashes([content for _, content in items if isinstance(content, Path)], cache)
    return json_sha256([[astuple(example) for example, _ in items], hashes])


def _hashes(files: list[Path], cache: Path) -> list[str]:
    """Hash the files that changed since the last call. One that cannot be read hashes as ""."""
    known: dict[str, str] = {}
    with suppress(OSError, ValueError):  # A lost cache costs only time.
        known = json.loads(cache.read_bytes())
    current, hashes = {}, []
    with progress("Checking the images for changes", len(files)) as advance:
        for file in files:
            try:
                stat = file.stat()
                # ctime catches a replacement that kept the old size and mtime, as `cp -p` can.
                key = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {file!a}"
                current[key] = known.get(key) or (file_sha256(file) if file.is_file() else "")
                hashes.append(current[key])
            except OSError:
                hashes.append("")
            advance(1)
    if current != known:
        write_json(cache, current)
    return hashes
