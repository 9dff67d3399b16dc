"""A quick fingerprint of a dataset's source, which tells DVC when to prepare it again."""

import json
from contextlib import suppress
from dataclasses import astuple
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from featherbench.core.config import BUILT_IN, DatasetConfig
from featherbench.core.errors import FeatherbenchError, note, suggest
from featherbench.core.files import file_sha256, json_sha256, write_json
from featherbench.core.layout import LOCAL_PATHS, Layout
from featherbench.core.records import Record
from featherbench.core.shape import Fit
from featherbench.core.terminal import progress
from featherbench.data.archives import is_archive
from featherbench.data.builtin import DOWNLOADS, SAMPLE_FILE, find_cifar
from featherbench.data.images import INSTALL_HEIC
from featherbench.data.listing import Reading
from featherbench.data.sources import dataset_root, list_source, open_unlabelled
from featherbench.data.store import INFO_FILE, DatasetInfo, DatasetInput

R = TypeVar("R", bound=Record)


class Locations(Record):
    """Each dataset's path when it was last resolved. No stage depends on it."""

    paths: dict[str, str | None]


def describe_dataset(
    name: str, config: DatasetConfig, layout: Layout, fit: Fit = "stretch"
) -> DatasetInput:
    """Fingerprint the source by its content, without downloading, unpacking or decoding."""
    stored = last_record(DatasetInfo, layout, f"prepare@{name}", layout.dataset(name) / INFO_FILE)
    if config.path is None:
        source = _source(name, config, _built_in_fingerprint(name), stored, layout)
    elif layout.has_source(config.path):
        path, reading = layout.user_path(config.path), Reading.of(name, config)
        source = _source(name, config, fingerprint_source(path, reading, layout), stored, layout)
    elif stored and layout.user_path(config.path) in _known_places(stored, layout):
        # A teammate who pulled the store can go on without the original images.
        note(f"{config.path} is not here, so {name} is used as it was last prepared.")
        source = stored.source
    else:
        raise FeatherbenchError(
            f"params.yaml: datasets.{name}.path: {config.path} does not exist, or is empty. "
            f"Correct it (a relative path starts from {layout.workspace}), say where it is on this "
            f"machine in {LOCAL_PATHS}, as {json.dumps({config.path: '/the/photos'})}, or run "
            "`dvc pull` for the prepared dataset."
        )
    levels = {"black_level": config.black_level, "white_level": config.white_level}
    return source.model_copy(update={"image_fit": fit, **levels})


def fingerprint_unlabelled(path: Path, layout: Layout) -> str:
    """Fingerprint unlabelled photos by their content and order, wherever they lie."""
    cache = layout.scratch / "hashes" / f"{json_sha256(['unlabelled', str(path)])[:16]}.json"
    if is_archive(path):
        return _hashes([path], cache)[0]
    with open_unlabelled(path) as photos:
        return json_sha256(_hashes([file for _, file in photos], cache))


def _source(
    name: str, config: DatasetConfig, fingerprint: str, stored: DatasetInfo | None, layout: Layout
) -> DatasetInput:
    """Return the record of a store of this content, or a new record.

    It is new where preparing again could give other images.
    """

    def memo(content: str) -> Path:
        return layout.scratch / "prepared" / f"{json_sha256([name, content])[:24]}.json"

    if stored and stored.source.fingerprint != fingerprint:
        # Kept for when an edit is undone, since DVC's run cache still has the runs on this store.
        stored.save(memo(stored.source.fingerprint))
        stored = None
    if not stored:
        with suppress(FeatherbenchError):
            stored = DatasetInfo.load(memo(fingerprint))
    reads_heic = config.skip_unreadable and find_spec("pillow_heif") is not None
    if stored and (config.skip_unreadable or not stored.skipped):
        lacked_heic = INSTALL_HEIC in stored.skipped.values() and not stored.source.reads_heic
        if not (lacked_heic and reads_heic):
            return stored.source
    return DatasetInput(
        name=name,
        path=config.path,
        skip_unreadable=config.skip_unreadable,
        fingerprint=fingerprint,
        reads_heic=reads_heic,
    )


def _known_places(stored: DatasetInfo, layout: Layout) -> list[Path]:
    """Return where a dataset was first read, and where it has moved to."""
    locations = last_record(Locations, layout, "resolve", layout.locations_input)
    moved = locations.paths.get(stored.name) if locations else None
    return [layout.user_path(path) for path in (stored.source.path, moved) if path]


def last_record(kind: type[R], layout: Layout, stage_name: str, file: Path) -> R | None:
    """Load a record that a stage wrote: from disk, or else from DVC's cache by the lock file."""
    with suppress(FeatherbenchError):
        return kind.load(file)
    if (layout.root / "dvc.lock").exists():
        from featherbench.core.dvc_adapter import open_project

        with suppress(FeatherbenchError), open_project(layout.root) as project:
            stage = project.stage(stage_name)
            if stage and (cached := stage.cached_files().get(file.name)):
                return kind.load(cached)
    return None


def _built_in_fingerprint(name: str) -> str:
    if name not in BUILT_IN:
        raise FeatherbenchError(
            f'params.yaml: datasets.{name}.path is not set, and "{name}" is not built in.'
            f"{suggest(name, BUILT_IN)} Set it to a folder, an archive or a table."
        )
    return DOWNLOADS[name].md5 if name in DOWNLOADS else file_sha256(SAMPLE_FILE)


def fingerprint_source(path: Path, reading: Reading, layout: Layout) -> str:
    """Fingerprint a folder, archive or table by its content, and by how it is read."""
    cache = layout.scratch / "hashes" / f"{json_sha256(reading.name)[:16]}.json"
    if is_archive(path):
        (content,) = _hashes([path], cache)
        keys = [reading.labels, sorted(reading.columns.items())]
        return json_sha256([content, keys]) if reading.keys else content
    if path.is_dir() and (cifar := find_cifar(root := dataset_root(path))):
        return json_sha256(_hashes([root / name for name in cifar.md5], cache))
    items = list_source(path, reading).items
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
