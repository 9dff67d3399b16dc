"""The ``search`` section of ``params.yaml``, and all else that a search reads there."""

from typing import Annotated, Self

from pydantic import Field, StrictBool, StrictFloat, StrictInt

from featherbench.core.params import NullIsEmpty, Section
from featherbench.core.shape import ImageSize
from featherbench.core.study import Count, Distinct, ModelName, Schedule, StudyParams, Variant
from featherbench.data.config import DataParams
from featherbench.deploy.config import DeployParams
from featherbench.models.config import ModelParams
from featherbench.profiling.config import ProfileParams
from featherbench.training.config import TrainingParams


class SearchConfig(Section):
    models: list[str] = Field(default=["*"])
    exclude: list[str] = Field(default_factory=list)
    candidates: Distinct[ModelName] = Field(default_factory=list)
    sizes: Distinct[ImageSize] = Field(default_factory=list)
    schedule: Schedule = "pretrained"
    non_commercial: StrictBool = False
    download_mib: Annotated[StrictFloat, Field(ge=0)] = 1000
    train_images: Annotated[StrictInt, Field(ge=2)] = 2000
    finalists: Count = 3

    @property
    def named(self) -> list[str]:
        """The patterns that are whole names."""
        return [pattern for pattern in self.models if set(pattern).isdisjoint("*?[")]


class SearchParams(
    StudyParams, DataParams, ModelParams, TrainingParams, ProfileParams, DeployParams
):
    search: Annotated[SearchConfig, NullIsEmpty] = SearchConfig()

    def with_variants(self, variants: dict[str, Variant]) -> Self:
        return self.model_copy(update={"variants": self.variants | variants})
