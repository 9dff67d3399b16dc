"""The ``profile`` and ``targets`` sections of ``params.yaml``."""

from typing import Annotated

from pydantic import Field, StrictInt

from featherbench.core.params import Params, Section
from featherbench.core.study import Count, Distinct, Name

Warmup = Annotated[StrictInt, Field(ge=0)]


class ProfileConfig(Section):
    """How costs are measured. The defaults are the published protocol."""

    num_classes: Count | None = None
    threads: Distinct[Count] = Field(default=[1, 4], min_length=1)
    warmup: Warmup = 30
    rounds: Count = 3
    passes: Count = 100
    gpu_warmup: Warmup = 50
    gpu_passes: Count = 500


class ProfileParams(Params):
    profile: ProfileConfig = ProfileConfig()
    targets: dict[Name, str] = Field(default_factory=dict)
