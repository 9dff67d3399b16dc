"""The ``weights`` section of ``params.yaml``."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from featherbench.core.params import Params


class ModelParams(Params):
    # A `weights:` line whose entries were all deleted is YAML's null.
    weights: Annotated[dict[str, str], BeforeValidator(lambda given: given or {})] = Field(
        default_factory=dict
    )
