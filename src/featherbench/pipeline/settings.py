"""The whole of ``params.yaml``, checked against every layer's model."""

from pathlib import Path
from typing import Self

from pydantic import ConfigDict, model_validator

from featherbench.analysis.config import AnalysisParams
from featherbench.core.layout import Layout
from featherbench.models.catalogue import CATALOGUE
from featherbench.models.user import is_user_model
from featherbench.profiling.process import subjects_of
from featherbench.profiling.records import Profile
from featherbench.profiling.targets import load_target
from featherbench.runs.require import RequireParams
from featherbench.search.config import SearchParams
from featherbench.teacher.config import TeacherParams

# What `init` writes as dvc.yaml. Under that name, DVC would take it for a second pipeline here.
PIPELINE_FILE = Path(__file__).with_name("stages.yaml")
OLD_PIPELINE = (
    "This study's dvc.yaml is from an earlier release, in which another device retrains every run. "
    "`featherbench upgrade` mends that, and retrains nothing."
)


class Settings(SearchParams, TeacherParams, RequireParams, AnalysisParams):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="after")
    def _trains_something(self) -> Self:
        if not self.study.models:
            raise ValueError(
                "study: pretrained, scratch and scratch_long are all empty. List a model."
            )
        return self

    @model_validator(mode="after")
    def _variants_hide_no_model(self) -> Self:
        networks = {variant.model for variant in self.variants.values()}
        for name in self.variants:
            if name in CATALOGUE or name in networks or is_user_model(name):
                raise ValueError(
                    f'variants.{name}: "{name}" stands for a model, so cannot name a variant too. '
                    "Give the variant a name of its own, with no colon, and set its `model` to a "
                    "model and not to another variant."
                )
        return self

    @property
    def has_teacher(self) -> bool:
        taught = (self.recipe_of(name).distil for name in self.study.models + self.focus_models)
        return bool(self.teacher.model) or any(taught)

    def read_target(self, name: str, layout: Layout) -> Profile:
        """A target's file as it is now, matched to this study's models and their sizes."""
        path = layout.user_path(self.targets[name])
        return load_target(name, path, self.image_size, subjects_of(self, self.study.models))
