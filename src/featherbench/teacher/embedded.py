"""A set of photos as the teacher sees them, in mapped files that every run shares."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from featherbench.core import versions
from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import atomic_folder, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.shape import InputShape, Levels
from featherbench.core.terminal import progress
from featherbench.data.config import DataParams
from featherbench.data.copies import SIDE, signature
from featherbench.data.disk import require_file
from featherbench.data.images import UnreadableImageError, load_pixels, resize, upright_rgb
from featherbench.data.listing import Content
from featherbench.data.ranges import levels_of
from featherbench.data.sources import open_dataset, open_unlabelled
from featherbench.data.store import Store
from featherbench.models.records import Teaching
from featherbench.teacher.features import Features

Photos = Sequence[tuple[str, Content]]

_BATCH = 32
_TRIED = 16
_INDEX = "index.json"


class _Index(Record):
    ids: list[str]
    unreadable: list[str]


@dataclass(frozen=True)
class Embedded:
    """Each array has a row for each of ``ids``. Only unlabelled photos have ``pixels``."""

    folder: Path
    ids: list[str]
    unreadable: list[str]

    @property
    def features(self) -> NDArray[np.float32]:
        return np.memmap(self.folder / "features", np.float32, "r").reshape(len(self.ids), -1)

    @property
    def signatures(self) -> NDArray[np.uint8]:
        return np.memmap(self.folder / "signatures", np.uint8, "r").reshape(-1, SIDE, SIDE, 3)

    @property
    def pixels(self) -> Path:
        return self.folder / "pixels"


@dataclass(frozen=True)
class Album:
    """Photos that are read and embedded when first asked for. ``key`` stands for their content.

    It is read anew when the way of reading changes. Only pixels that differ are embedded again.
    """

    features: Features
    key: list[Any]
    photos: Callable[[], AbstractContextManager[Photos]]
    present: Callable[[], bool]
    levels: Levels | None
    stored: InputShape | None = None

    @cached_property
    def folder(self) -> Path:
        key = [*self.key, self.levels] if self.levels else self.key
        keys = [key, *([*key, version] for version in range(2, versions.PREPARING + 1))]
        folders = [self.features.folder / "albums" / json_sha256(each)[:16] for each in keys]
        made = [folder for folder in folders if (folder / _INDEX).exists()]
        # Without its photos, a study goes on with them as they were last read, as its store does.
        return made[-1] if made and not self.present() else folders[-1]

    def open(self) -> Embedded:
        folder = self.folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):  # Queued experiments may run side by side.
            if not (folder / _INDEX).exists():
                with self.photos() as photos, atomic_folder(folder) as partial:
                    made = embed(self.features, photos, partial, self.stored, self.levels)
                    _Index(ids=made.ids, unreadable=made.unreadable).save(partial / _INDEX)
        return Embedded(folder, **dict(_Index.load(folder / _INDEX)))

    def estimate(self) -> tuple[int, float]:
        """How many photos there are, and the seconds that ``open`` would take, from a few."""
        if (self.folder / _INDEX).exists():
            return len(self.open().ids), 0
        side = self.features.teacher.image_size
        self.features.encoder([np.zeros((side, side, 3), np.uint8)])  # The first pass is slow.
        with self.photos() as photos, TemporaryDirectory() as folder:
            # Drawn anew each time, since the last estimate's photos are in the cache now.
            drawn, started = random.sample(photos, min(len(photos), _TRIED)), time.perf_counter()
            embed(self.features, drawn, Path(folder), self.stored, self.levels)
            return len(photos), (time.perf_counter() - started) * len(photos) / len(drawn)


def labelled(features: Features, store: Store) -> Album:
    """A store's images. They are read from their source, since the store may hold them smaller."""
    layout, name = features.layout, store.info.name

    @contextmanager
    def photos() -> Iterator[Photos]:
        path = DataParams.load(layout.root).dataset(name).path
        _require(layout, path, f"datasets.{name}.path")
        with open_dataset(layout, name, path) as listing:
            listed = {example.id: content for example, content in listing.items}
            if not listed.keys() >= set(store.ids):
                raise FeatherbenchError(f"The images of {name} have changed. Run `dvc repro`.")
            yield [(each, listed[each]) for each in store.ids]

    def present() -> bool:
        return _is_here(layout, DataParams.load(layout.root).dataset(name).path)

    source = store.info.source
    return Album(features, [source.fingerprint, store.ids], photos, present, levels_of(source))


def unlabelled(features: Features, store: Store, teaching: Teaching) -> Album | None:
    """A dataset's further photos, which are also kept at the size of its store."""
    layout, info = features.layout, store.info
    if info.name not in teaching.unlabelled:
        return None
    shape = InputShape(info.height, info.width, info.source.image_fit)

    @contextmanager
    def photos() -> Iterator[Photos]:
        path = DataParams.load(layout.root).dataset(info.name).unlabelled
        _require(layout, path, f"datasets.{info.name}.unlabelled")
        with open_unlabelled(layout.user_path(path or ""), layout.scratch) as files:
            drawn = np.random.default_rng(0).permutation(len(files))[: teaching.most_unlabelled]
            yield [files[at] for at in np.sort(drawn)]

    def present() -> bool:
        return _is_here(layout, DataParams.load(layout.root).dataset(info.name).unlabelled)

    key = [teaching.unlabelled[info.name], teaching.most_unlabelled, shape.fields]
    return Album(features, key, photos, present, levels_of(info.source), shape)


def embed(
    features: Features,
    photos: Photos,
    folder: Path,
    stored: InputShape | None = None,
    levels: Levels | None = None,
) -> Embedded:
    """Write to ``folder``, a batch at a time. With ``stored``, keep the pixels in that shape."""
    shape = InputShape.of(features.teacher.image_size, levels=levels)
    if stored:
        stored = replace(stored, levels=levels)
        require_file(folder, len(photos) * int(np.prod(stored.chw)), "The unlabelled photos")
    ids, unreadable = [], []
    with ExitStack() as stack:
        advance = stack.enter_context(progress("The teacher is reading", len(photos)))
        rows, signatures, pixels = (
            stack.enter_context((folder / name).open("wb"))
            for name in ("features", "signatures", "pixels")
        )
        for start in range(0, len(photos), _BATCH):
            batch = []
            for name, content in photos[start : start + _BATCH]:
                try:
                    image = _pixels_of(content, shape)
                except UnreadableImageError:
                    unreadable.append(name)
                    continue
                ids.append(name)
                batch.append(image)
                signatures.write(signature(image).tobytes())
                if stored:
                    pixels.write(_pixels_of(content, stored).tobytes())
            if batch:
                rows.write(features.of(batch).tobytes())
            advance(_BATCH)
    if not ids:
        raise FeatherbenchError(f"The teacher can read none of its photos, such as {photos[0][0]}.")
    return Embedded(folder, ids, unreadable)


def _pixels_of(content: Content, shape: InputShape) -> NDArray[np.uint8]:
    if isinstance(content, Path):
        return load_pixels(content, shape)
    return resize(upright_rgb(Image.fromarray(content), shape.levels), shape)


def _is_here(layout: Layout, path: str | None) -> bool:
    return not path or layout.has_source(path)


def _require(layout: Layout, path: str | None, key: str) -> None:
    if not _is_here(layout, path):
        raise FeatherbenchError(
            f"params.yaml: {key}: {path} does not exist, or is empty, and the teacher needs the "
            "photos themselves. Bring them here, or correct the path."
        )
