"""The ``teacher`` section of ``params.yaml``."""

from typing import Annotated

from pydantic import Field, StrictInt

from featherbench.core.params import NullIsEmpty, Section
from featherbench.core.shape import LARGEST_SIDE, SMALLEST_SIDE
from featherbench.core.study import Count
from featherbench.models.config import ModelParams

DEFAULT_TEACHER = "facebook/dinov2-small"


class TeacherConfig(Section):
    """With no ``model``, a study has the default teacher if a recipe distils, and else none."""

    model: Annotated[str, Field(min_length=1)] | None = None
    image_size: Annotated[StrictInt, Field(ge=SMALLEST_SIDE, le=LARGEST_SIDE)] | None = None
    most_unlabelled: Count | None = None


class TeacherParams(ModelParams):
    teacher: Annotated[TeacherConfig, NullIsEmpty] = TeacherConfig()
