"""What is settled about a model before it trains."""

from typing import Any

from pydantic import BaseModel, Field

from featherbench.core.records import Record
from featherbench.core.shape import ImageSize

Rgb = tuple[float, float, float]


class Normalization(BaseModel, frozen=True):
    """An input normalization, applied to pixels in 0..1 as ``(pixel - mean) / std``.

    The defaults are ImageNet's.
    """

    mean: Rgb = (0.485, 0.456, 0.406)
    std: Rgb = (0.229, 0.224, 0.225)


class Weights(BaseModel, frozen=True):
    """Starting weights. ``source`` is a URL, a hub id, or a path as ``params.yaml`` gives it."""

    source: str
    sha256: str


class Teacher(BaseModel, frozen=True):
    """A frozen encoder. Photos are stretched to a square of ``image_size`` for it.

    ``module_sha256`` is of its source, if it is the user's own.
    """

    model: str
    library: str
    weights: Weights
    normalization: Normalization
    image_size: int
    module_sha256: str | None = None


class Teaching(BaseModel, frozen=True):
    """The inputs of distillation.

    ``unlabelled`` holds a fingerprint of each dataset's further photos, where it has any.
    """

    teacher: Teacher
    unlabelled: dict[str, str]
    most_unlabelled: int | None


class ModelInput(Record):
    """One model under one schedule. Its training stages are stale when this changes.

    For a variant, ``model`` is the one that is built, and ``image_size`` and ``recipe`` hold what
    it sets itself. Only a model that distils has ``teaching``, so no other follows the teacher.
    """

    model: str
    library: str
    architecture: str
    module_sha256: str | None = None
    weights: Weights | None = None
    normalization: Normalization = Normalization()
    image_size: ImageSize | None = None
    recipe: dict[str, Any] = Field(default_factory=dict)
    teaching: Teaching | None = None
