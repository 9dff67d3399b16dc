"""Stored records: JSON objects that carry the version of their format."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import json_text, write_text
from featherbench.core.migrations import migrate


def check_version(path: Path, found: object, known: int) -> None:
    """Refuse a file whose ``format_version`` is missing, or newer than ``known``."""
    if not isinstance(found, int) or found < 1:
        raise FeatherbenchError(
            f"{path} has no valid format_version, so it is damaged or not a featherbench file."
        )
    if found > known:
        raise FeatherbenchError(
            f"{path} has format version {found}, and this release reads up to version {known}. "
            "Upgrade featherbench to open it."
        )


class Record(BaseModel):
    """A typed JSON file. Raise ``VERSION`` only together with a step in ``migrations.py``."""

    model_config = ConfigDict(frozen=True)

    VERSION: ClassVar[int] = 1
    REMEDY: ClassVar[str] = "Run `dvc repro` or `dvc pull` to get it."

    @property
    def text(self) -> str:
        return json_text({"format_version": self.VERSION, **self.model_dump(mode="json")})

    def save(self, path: Path) -> None:
        write_text(path, self.text)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
        except FileNotFoundError:
            raise FeatherbenchError(f"{path} does not exist. {cls.REMEDY}") from None
        except ValueError as error:
            raise FeatherbenchError(f"{path} is damaged: {error}. {cls.REMEDY}") from None
        found = content.get("format_version") if isinstance(content, dict) else None
        check_version(path, found, cls.VERSION)
        try:
            migrate(cls.__name__, content, content["format_version"], cls.VERSION)
        except (AttributeError, KeyError, TypeError) as error:
            raise FeatherbenchError(f"{path} is damaged: {error!r}. {cls.REMEDY}") from None
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise FeatherbenchError(
                f"{path} is damaged: {where}: {first['msg'].lower()}. {cls.REMEDY}"
            ) from None
