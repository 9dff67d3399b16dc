"""What is settled about a model before it trains."""

from typing import Any

from pydantic import BaseModel

from featherbench.core.records import Record, added
from featherbench.core.shape import ImageSize

Rgb = tuple[float, float, float]


class Normalization(BaseModel, frozen=True):
    """Applied to pixels in 0..1 as ``(pixel - mean) / std``. The defaults are ImageNet's."""

    mean: Rgb = (0.485, 0.456, 0.406)
    std: Rgb = (0.229, 0.224, 0.225)


class Weights(BaseModel, frozen=True):
    """Starting weights. ``source`` is a URL, a hub id, or a path as ``params.yaml`` gives it."""

    source: str
    sha256: str


class ModelInput(Record):
    """One model under one schedule. Its training stages are stale when this changes.

    For a variant, ``model`` is the one that is built, and ``image_size`` and ``recipe`` hold what
    it sets itself.
    """

    model: str
    library: str
    architecture: str
    module_sha256: str | None = None
    weights: Weights | None = None
    normalization: Normalization = Normalization()
    image_size: ImageSize | None = added(None)
    recipe: dict[str, Any] = added({})
