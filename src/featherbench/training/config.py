"""The ``recipe``, ``schedules`` and ``compute`` sections. The defaults are the paper's."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictFloat, StrictInt, ValidationError, model_validator

from featherbench.core.params import Section, explain
from featherbench.core.study import Count, VariantParams


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"give the lower bound first, as in [{bounds[1]}, {bounds[0]}].")
    return bounds


Positive = Annotated[StrictFloat, Field(gt=0)]
NonNegative = Annotated[StrictFloat, Field(ge=0)]
Share = Annotated[StrictFloat, Field(ge=0, le=1)]
PositiveShare = Annotated[StrictFloat, Field(gt=0, le=1)]
Decay = Annotated[StrictFloat, Field(ge=0, lt=1)]


class Augment(Section):
    crop_scale: Annotated[tuple[PositiveShare, PositiveShare], AfterValidator(_ascending)] = (
        0.8,
        1.0,
    )
    crop_ratio: Annotated[tuple[Positive, Positive], AfterValidator(_ascending)] = (0.9, 1.1)
    flip: Share = 0.5
    brightness: Share = 0.15
    contrast: Share = 0.15
    saturation: Share = 0.15
    hue: Annotated[StrictFloat, Field(ge=0, le=0.5)] = 0.05

    @property
    def jitters(self) -> bool:
        return any((self.brightness, self.contrast, self.saturation, self.hue))


class Recipe(Section):
    lr: Positive = 3e-4
    min_lr: NonNegative = 3e-6
    weight_decay: NonNegative = 1e-4
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    eps: Positive = 1e-8
    clip_norm: Positive = 1.0
    label_smoothing: Decay = 0.1
    class_weights: bool = False
    # Batch norm cannot train on one image once a network has shrunk it to one pixel.
    batch_size: Annotated[StrictInt, Field(ge=2)] = 32
    eval_batch_size: Count = 64
    refresh_batch_norm: bool = False
    normalization: Literal["imagenet", "checkpoint"] = "imagenet"
    warmup: Decay | None = None
    fine_tune: bool = False
    frozen: Share = 0.0
    squeezenet_bias: StrictFloat = 10.0
    shortcuts: bool = False
    distil: bool = False
    augment: Augment = Augment()

    def changed(self, values: Mapping[str, Any]) -> Self:
        """This recipe with a variant's values. Those under ``augment`` replace only their own."""
        merged = self.model_dump() | dict(values)
        if isinstance(augment := values.get("augment"), dict):
            merged["augment"] = self.augment.model_dump() | augment
        return self.model_validate(merged)


class Duration(Section):
    epochs: Count
    patience: Count


class Schedules(Section):
    pretrained: Duration = Duration(epochs=20, patience=5)
    scratch: Duration = Duration(epochs=20, patience=5)
    scratch_long: Duration = Duration(epochs=100, patience=15)


class Compute(Section):
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"


class TrainingParams(VariantParams):
    recipe: Recipe
    schedules: Schedules
    compute: Compute = Compute()

    @model_validator(mode="after")
    def _variants_have_recipes(self) -> Self:
        for name in self.variants:
            try:
                self.recipe_of(name)
            except ValidationError as error:
                raise ValueError(explain(Recipe, error, "variants", name, "recipe")) from None
        return self

    def recipe_of(self, name: str) -> Recipe:
        return self.recipe.changed(self.variants[name].recipe if name in self.variants else {})
