"""The ``analysis`` and ``budgets`` sections of ``params.yaml``."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, model_validator

from featherbench.core.params import Params, Section
from featherbench.core.study import Distinct, ModelName, Schedule
from featherbench.profiling.resources import resource

ResourceName = Annotated[str, AfterValidator(lambda name: resource(name).name)]
Limits = dict[ResourceName, Annotated[float, Field(gt=0, strict=True)]]


class Pair(Section):
    """A minus B. Without a ``schedule``, under every schedule that trains both."""

    a: ModelName
    b: ModelName
    schedule: Schedule | None = None

    @model_validator(mode="after")
    def _two_models(self) -> Self:
        if self.a == self.b:
            raise ValueError(f'a and b are both "{self.a}". Name two different models.')
        return self


class AnalysisConfig(Section):
    pairs: list[Pair] = Field(default_factory=list)
    all_pairs: bool = False
    replicates: Annotated[StrictInt, Field(ge=100, le=1_000_000)] = 50_000
    joint: Distinct[ResourceName] = Field(default_factory=list)
    choose_on: Literal["val", "test"] = "val"
    published: bool = False


class AnalysisParams(Params):
    analysis: AnalysisConfig = AnalysisConfig()
    budgets: dict[str, Limits] = Field(default_factory=dict)
