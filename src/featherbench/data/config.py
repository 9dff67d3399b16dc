"""The ``datasets`` and ``split`` sections of ``params.yaml``."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from featherbench.core.errors import FeatherbenchError, suggest
from featherbench.core.params import Params, Section
from featherbench.core.study import Name, Seed

BUILT_IN = ("fashion_sample", "cifar10", "cifar100", "tiny_imagenet")

Fraction = Annotated[float, Field(gt=0, lt=1)]
Text = Annotated[str, Field(min_length=1)]
Role = Literal["path", "label", "split", "group"]


class DatasetConfig(Section):
    path: Text | None = None
    labels: Text | None = None
    columns: dict[Role, Text] = Field(default_factory=dict)
    skip_unreadable: StrictBool = False
    black_level: float = 0
    white_level: Annotated[float, Field(gt=0)] | None = None
    unlabelled: Text | None = None

    @model_validator(mode="after")
    def _white_above_black(self) -> Self:
        if self.black_level and (self.white_level is None or self.white_level <= self.black_level):
            raise ValueError("black_level needs a white_level above it.")
        return self


class SplitConfig(Section):
    val_fraction: Fraction = 0.1
    test_fraction: Fraction = 0.2
    seed: Seed = 42
    folds: Annotated[StrictInt, Field(ge=2)] | None = None


class DataParams(Params):
    """Under ``data_rules`` 1, sources are read and split as the first release did."""

    data_rules: Literal[1, 2] = 1
    datasets: dict[Name, DatasetConfig] = Field(default_factory=dict)
    split: SplitConfig = SplitConfig()

    def dataset(self, name: str) -> DatasetConfig:
        """The settings of a dataset that ``study.datasets`` names. A built-in one needs none."""
        if name not in self.datasets and name not in BUILT_IN:
            raise FeatherbenchError(
                f'params.yaml: study.datasets: no dataset "{name}".'
                f"{suggest(name, [*self.datasets, *BUILT_IN])} "
                f"For your own images, set datasets.{name}.path."
            )
        return self.datasets.get(name, DatasetConfig())
