"""The teacher's features of each image, kept by its pixels so that none is embedded twice."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import json_sha256
from featherbench.core.layout import Layout
from featherbench.models.records import Teacher

if TYPE_CHECKING:
    from featherbench.teacher.encoder import Encoder

_LOCK_SECONDS = 60


class Features:
    """``embedded`` counts the images that the teacher had to be run on."""

    def __init__(self, teacher: Teacher, layout: Layout, device: str = "auto") -> None:
        self.teacher, self.layout, self.device, self.embedded = teacher, layout, device, 0
        named = teacher.model_dump(mode="json") | {"weights": teacher.weights.sha256}
        self.folder = layout.scratch / "teacher" / json_sha256(named)[:16]

    @cached_property
    def encoder(self) -> "Encoder":
        from featherbench.teacher.encoder import Encoder

        return Encoder(self.teacher, self.layout, self.device)

    def of(self, images: Sequence[NDArray[np.uint8]]) -> NDArray[np.float32]:
        """A row for each image. They are at the teacher's size."""
        keys = [hashlib.sha256(image.tobytes()).digest() for image in images]
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / "features.sqlite"
        try:
            with closing(sqlite3.connect(file, _LOCK_SECONDS)) as cache:
                cache.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value)")
                query = f"SELECT * FROM features WHERE key IN ({','.join('?' * len(keys))})"
                known = dict(cache.execute(query, keys))
                if new := {
                    k: image for k, image in zip(keys, images, strict=True) if k not in known
                }:
                    if not self.embedded:
                        note(f"Embedding images with {self.teacher.model}. Each is done only once.")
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
