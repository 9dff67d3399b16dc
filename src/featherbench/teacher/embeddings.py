"""The teacher's embeddings of a set of photos, cached so that none is embedded twice."""

import hashlib
import random
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pooch
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from featherbench.core import versions
from featherbench.core.config import DEFAULT_TEACHER, Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import atomic_folder, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.shape import InputShape, Levels
from featherbench.core.terminal import detail, progress, spending
from featherbench.data.archives import require_file
from featherbench.data.duplicates import SIDE, signature
from featherbench.data.images import UnreadableImageError, load_pixels, resize, upright_rgb
from featherbench.data.listing import Content
from featherbench.data.related import capture_time
from featherbench.data.scan import levels_of
from featherbench.data.sources import labelled_in_unlabelled, open_dataset, open_unlabelled
from featherbench.data.store import Store
from featherbench.models.records import Teacher, Teaching

if TYPE_CHECKING:
    from featherbench.teacher.encoder import Encoder


Photos = Sequence[tuple[str, Content]]

_BATCH = 32
_TRIED = 16
_INDEX, _FEATURES = "index.json", "features.sqlite"
_LOCK_SECONDS = 60


def outside_studies() -> Layout:
    """Return where ``inspect`` keeps its embeddings when it runs in no study."""
    return Layout(Path(pooch.os_cache("featherbench")))


class FeatureCache:
    """A cache of the teacher's embeddings, by image. It also reads those that ``inspect`` made.

    ``embedded`` counts the images that the teacher had to be run on.
    """

    def __init__(
        self,
        teacher: Teacher,
        layout: Layout,
        device: str = "auto",
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.check = check
        self.teacher, self.layout, self.device, self.embedded = teacher, layout, device, 0
        named = teacher.model_dump(mode="json", exclude_none=True)
        named["weights"] = teacher.weights.sha256
        if teacher.library == "transformers" and teacher.model != DEFAULT_TEACHER:
            named["patches_only"] = True  # A cache from before may have averaged registers too.
        place = Path("teacher", json_sha256(named)[:16])
        self.folder, self._inspected = layout.scratch / place, outside_studies().scratch / place

    @cached_property
    def encoder(self) -> "Encoder":
        from featherbench.teacher.encoder import Encoder

        return Encoder(self.teacher, self.layout, self.device)

    def of(self, images: Sequence[NDArray[np.uint8]]) -> NDArray[np.float32]:
        """Return a row of embeddings for each image. The images are at the teacher's size."""
        keys = [hashlib.sha256(image.tobytes()).digest() for image in images]
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / _FEATURES
        query = f"SELECT * FROM features WHERE key IN ({','.join('?' * len(keys))})"
        known: dict[bytes, bytes] = {}
        read_only = f"{(self._inspected / _FEATURES).absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(read_only, uri=True)) as inspected:
            known.update(inspected.execute(query, keys))
        try:
            with closing(sqlite3.connect(file, _LOCK_SECONDS)) as cache:
                cache.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value)")
                known.update(cache.execute(query, keys))
                if new := {
                    k: image for k, image in zip(keys, images, strict=True) if k not in known
                }:
                    self.check()
                    if not self.embedded:
                        detail(
                            f"Embedding images with {self.teacher.model}. Each is done only once."
                        )
                    rows = dict(zip(new, map(bytes, self.encoder([*new.values()])), strict=True))
                    cache.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows.items())
                    cache.commit()
                    known |= rows
                    self.embedded += len(rows)
        except sqlite3.Error as error:
            raise FeatherbenchError(
                f"the teacher's cache {file} cannot be used: {error}. Free some disk space, or "
                "delete the file."
            ) from None
        return np.stack([np.frombuffer(known[key], np.float32) for key in keys])


class _Index(Record):
    ids: list[str]
    unreadable: list[str]
    times: list[int | None]


@dataclass(frozen=True)
class Embeddings:
    """The embeddings of a set of photos.

    Each array has a row for each of ``ids``. Only unlabelled photos have ``pixels``.
    """

    folder: Path
    ids: list[str]
    unreadable: list[str]
    times: list[int | None]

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
class EmbeddingCache:
    """Photos that are read and embedded when first asked for. ``key`` stands for their content.

    It is read anew when the way of reading changes. Only pixels that differ are embedded again.
    """

    features: FeatureCache
    key: list[Any]
    photos: Callable[[], AbstractContextManager[Photos]]
    levels: Levels | None
    stored: InputShape | None = None

    @cached_property
    def folder(self) -> Path:
        key = [*self.key, self.levels] if self.levels else self.key
        return self.features.folder / "albums" / json_sha256([*key, versions.PREPARING])[:16]

    @spending("teacher")
    def open(self) -> Embeddings:
        folder = self.folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):  # Queued experiments may run side by side.
            if not (folder / _INDEX).exists():
                with self.photos() as photos, atomic_folder(folder) as partial:
                    made = embed(self.features, photos, partial, self.stored, self.levels)
                    _Index(ids=made.ids, unreadable=made.unreadable, times=made.times).save(
                        partial / _INDEX
                    )
        return Embeddings(folder, **dict(_Index.load(folder / _INDEX)))

    def drop_others(self) -> None:
        """Delete the pixels of other sets of unlabelled photos. Their embeddings stay."""
        for album in [index.parent for index in self.folder.parent.glob(f"*/{_INDEX}")]:
            if album != self.folder and (album / "pixels").stat().st_size:
                shutil.rmtree(album)

    @spending("teacher")
    def estimate(self) -> tuple[int, float]:
        """Return the number of photos, and the seconds that ``open`` would take, from a few."""
        if (self.folder / _INDEX).exists():
            return len(self.open().ids), 0
        side = self.features.teacher.image_size
        self.features.encoder([np.zeros((side, side, 3), np.uint8)])  # The first pass is slow.
        with self.photos() as photos, TemporaryDirectory() as folder:
            # Drawn anew each time, since the last estimate's photos are in the cache now.
            drawn, started = random.sample(photos, min(len(photos), _TRIED)), time.perf_counter()
            embed(self.features, drawn, Path(folder), self.stored, self.levels)
            return len(photos), (time.perf_counter() - started) * len(photos) / len(drawn)


def labelled_cache(features: FeatureCache, store: Store) -> EmbeddingCache:
    """Return the embedding cache of a store's images.

    They are read from their source, since the store may hold them smaller.
    """
    layout, name = features.layout, store.info.name

    @contextmanager
    def photos() -> Iterator[Photos]:
        path = Config.load(layout.root).dataset(name).path
        _require(layout, path, f"datasets.{name}.path")
        with open_dataset(layout, name, path) as listing:
            listed = {example.id: content for example, content in listing.items}
            if not listed.keys() >= set(store.ids):
                raise FeatherbenchError(f"The images of {name} have changed. Run `dvc repro`.")
            yield [(each, listed[each]) for each in store.ids]

    source = store.info.source
    return EmbeddingCache(features, [source.fingerprint, store.ids], photos, levels_of(source))


def unlabelled_cache(
    features: FeatureCache, store: Store, teaching: Teaching
) -> EmbeddingCache | None:
    """Return the embedding cache of a dataset's unlabelled photos.

    They are also kept at the size of its store. The dataset's own files are not among them, so
    there may be none.
    """
    layout, info = features.layout, store.info
    if info.name not in teaching.unlabelled:
        return None
    shape = InputShape(info.height, info.width, info.source.image_fit)
    levels = levels_of(info.source)
    labelled, others = labelled_in_unlabelled(layout, info.name)
    if labelled and not any(_is_readable(file, replace(shape, levels=levels)) for file in others):
        return None

    @contextmanager
    def photos() -> Iterator[Photos]:
        path = Config.load(layout.root).dataset(info.name).unlabelled
        _require(layout, path, f"datasets.{info.name}.unlabelled")
        with open_unlabelled(layout.user_path(path or ""), layout.scratch) as files:
            # With one order for the whole folder, further labels change little of what is drawn.
            order = np.random.default_rng(0).permutation(len(files))
            drawn = [at for at in order if files[at][0] not in labelled]
            yield [files[at] for at in sorted(drawn[: teaching.most_unlabelled])]

    key = [teaching.unlabelled[info.name], teaching.most_unlabelled, shape.fields]
    key += [json_sha256(sorted(labelled))] if labelled else []
    return EmbeddingCache(features, key, photos, levels, shape)


def embed(
    features: FeatureCache,
    photos: Photos,
    folder: Path,
    stored: InputShape | None = None,
    levels: Levels | None = None,
) -> Embeddings:
    """Write to ``folder``, a batch at a time. With ``stored``, keep the pixels in that shape."""
    shape = InputShape.of(features.teacher.image_size, levels=levels)
    if stored:
        stored = replace(stored, levels=levels)
        require_file(folder, len(photos) * int(np.prod(stored.chw)), "The unlabelled photos")
    ids, unreadable, times = [], [], []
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
                times.append(capture_time(content))
                batch.append(image)
                signatures.write(signature(image).tobytes())
                if stored:
                    pixels.write(_pixels_of(content, stored).tobytes())
            if batch:
                rows.write(features.of(batch).tobytes())
            advance(_BATCH)
    if not ids:
        raise FeatherbenchError(f"The teacher can read none of its photos, such as {photos[0][0]}.")
    return Embeddings(folder, ids, unreadable, times)


def _pixels_of(content: Content, shape: InputShape) -> NDArray[np.uint8]:
    if isinstance(content, Path):
        return load_pixels(content, shape)
    return resize(upright_rgb(Image.fromarray(content), shape.levels), shape)


def _is_readable(file: Path, shape: InputShape) -> bool:
    with suppress(UnreadableImageError):
        load_pixels(file, shape)
        return True
    return False


def _require(layout: Layout, path: str | None, key: str) -> None:
    if path and not layout.has_source(path):
        raise FeatherbenchError(
            f"params.yaml: {key}: {path} does not exist, or is empty, and the teacher needs the "
            "photos themselves. Bring them here, or correct the path."
        )
