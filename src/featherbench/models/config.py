"""The ``weights`` section of ``params.yaml``."""

from typing import Annotated

from pydantic import Field

from featherbench.core.params import NullIsEmpty
from featherbench.core.study import VariantParams


class ModelParams(VariantParams):
    weights: Annotated[dict[str, str], NullIsEmpty] = Field(default_factory=dict)

    def weights_of(self, name: str) -> tuple[str, str] | None:
        """The key that sets a model's starting weights, with its value. A variant's come first."""
        variant = self.variants.get(name)
        if variant and variant.weights:
            return f"variants.{name}.weights", variant.weights
        listed = (each for each in (name, self.network_of(name)) if self.weights.get(each))
        return next(((f"weights.{each}", self.weights[each]) for each in listed), None)
