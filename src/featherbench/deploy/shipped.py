"""A model's files and how to feed them, from a bundle's record or an entry of a kit's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import file_sha256
from featherbench.core.shape import InputShape
from featherbench.deploy.familiar import Familiar
from featherbench.deploy.preprocessing import normalize
from featherbench.deploy.runtimes import is_installed, session_of
from featherbench.deploy.session import Floats, Session
from featherbench.models.records import Rgb

BUNDLE_FILE = "bundle.json"
KIT_FILE = "kit.json"
COPY_AGAIN = "Copy the whole folder again, or write it anew with featherbench."


def files_sha256(folder: Path, runtime: str) -> str:
    return file_sha256(*(folder / name for name in session_of(runtime).FILES))


@dataclass(frozen=True)
class Shipped:
    model: str
    runtime: str
    folder: Path
    sha256: str
    classes: list[str]
    shape: InputShape
    mean: Rgb
    std: Rgb
    rule: Mapping[str, Any] | None
    unfamiliar: Mapping[str, Any] | None

    @classmethod
    def of(cls, model: str, folder: Path, record: Mapping[str, Any]) -> Self:
        steps = record["preprocessing"]
        sizing = steps["image_size"], steps["image_fit"], steps["stored_size"]
        return cls(
            model=model,
            runtime=record["runtime"],
            folder=folder,
            sha256=record["model_sha256"],
            classes=record["classes"],
            shape=InputShape.of(*sizing, levels=steps.get("levels")),
            mean=steps["mean"],
            std=steps["std"],
            rule=record.get("rule"),
            unfamiliar=record.get("unfamiliar"),
        )

    @property
    def lacks(self) -> str | None:
        """What a user of its answers must be told."""
        if self.unfamiliar is None:
            return (
                "This bundle is from an earlier release: its confidence is not calibrated, and "
                "unsure and unfamiliar are always false. Export it again, which trains nothing."
            )
        reason = self.unfamiliar["reason"]
        return f"This bundle never calls an image unfamiliar: {reason}." if reason else None

    @cached_property
    def familiar(self) -> Familiar | None:
        flag = self.unfamiliar
        return Familiar.of(flag["usual"], flag["limit"]) if flag and flag["usual"] else None

    def batch(self, pixels: Sequence[NDArray[np.uint8]]) -> Floats:
        return normalize(pixels, self.mean, self.std)

    def open(self, threads: int = 1, callers: int = 1) -> Session:
        """Load the files, if they are the ones that were checked and fit the record."""
        kind = session_of(self.runtime)
        if not is_installed(kind.PACKAGE):
            raise FeatherbenchError(
                f"{kind.TITLE} is not installed. Run `pip install {kind.PACKAGE}`."
            )
        paths = [self.folder / name for name in kind.FILES]
        if missing := [path for path in paths if not path.is_file()]:
            raise FeatherbenchError(f"{missing[0]} is missing. {COPY_AGAIN}")
        names = " or ".join(map(str, paths))
        if files_sha256(self.folder, self.runtime) != self.sha256:
            raise FeatherbenchError(
                f"{names} is damaged: its checksum is not the recorded one. {COPY_AGAIN}"
            )
        try:
            session = kind(self.folder, threads, callers)
        except Exception as error:  # A runtime's errors share no other type.
            raise FeatherbenchError(
                f"This {kind.TITLE} cannot load {paths[0]}: {error}. The card gives the version "
                "that wrote it."
            ) from None
        misfit = (
            f"{paths[0]} does not take {self.shape.pixels} px images to {len(self.classes)} classes"
        )
        try:
            logits, *features = session.outputs(np.zeros((1, *self.shape.chw), np.float32))
        except Exception as error:
            raise FeatherbenchError(f"{misfit}: {' '.join(str(error).split())}") from None
        if logits.shape != (1, len(self.classes)):
            raise FeatherbenchError(f"The record is damaged: {misfit}. {COPY_AGAIN}")
        if self.familiar and self.familiar.widths != [each.shape[1] for each in features]:
            raise FeatherbenchError(f"The record is of another model's features. {COPY_AGAIN}")
        return session


def read_folder(home: Path) -> tuple[list[Shipped], dict[str, Any]]:
    """The models of a bundle or a kit, and its whole record, with the standard library alone."""
    path = home / (KIT_FILE if (home / KIT_FILE).exists() else BUNDLE_FILE)
    try:
        record = json.loads(path.read_bytes())
        if path.name == KIT_FILE:
            return [
                Shipped.of(e["model"], home / e["folder"], e) for e in record["entries"]
            ], record
        return [Shipped.of(record["provenance"]["model"], home, record)], record
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise FeatherbenchError(f"{path} is missing or damaged: {error}. {COPY_AGAIN}") from None
