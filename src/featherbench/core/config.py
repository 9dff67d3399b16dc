"""The sections of ``params.yaml``, and ``Config``, which holds them all."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    StrictBool,
    StrictFloat,
    StrictInt,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from featherbench.core.errors import FeatherbenchError, suggest
from featherbench.core.files import read_or_empty
from featherbench.core.migrations import UPGRADE_FIRST, is_outdated
from featherbench.core.params import Section, explain, missing_keys, read_params
from featherbench.core.requirements import RequireConfig
from featherbench.core.resources import (
    Limits,
    Runtime,
    resource,
    why_no_form,
)
from featherbench.core.shape import LARGEST_SIDE, SMALLEST_SIDE, Fit, ImageSize, InputShape
from featherbench.core.study import (
    Count,
    Distinct,
    Lineup,
    ModelName,
    Name,
    RunKey,
    Schedule,
    Score,
    Seed,
    Variant,
)

BUILT_IN = ("fashion_sample", "cifar10", "cifar100", "tiny_imagenet")

Fraction = Annotated[float, Field(gt=0, lt=1)]
Text = Annotated[str, Field(min_length=1)]
Role = Literal["path", "label", "split", "group"]

DEFAULT_TEACHER = "facebook/dinov2-small"

Positive = Annotated[StrictFloat, Field(gt=0)]
NonNegative = Annotated[StrictFloat, Field(ge=0)]
Share = Annotated[StrictFloat, Field(ge=0, le=1)]
PositiveShare = Annotated[StrictFloat, Field(gt=0, le=1)]
Decay = Annotated[StrictFloat, Field(ge=0, lt=1)]

Warmup = Annotated[StrictInt, Field(ge=0)]

ResourceName = Annotated[str, AfterValidator(lambda name: resource(name).name)]


class DatasetConfig(Section):
    path: Text | None = None
    labels: Text | None = None
    columns: dict[Role, Text] = Field(default_factory=dict)
    skip_unreadable: StrictBool = False
    black_level: float = 0.0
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
    official: StrictBool = False


class TeacherConfig(Section):
    """The teacher's settings.

    With no ``model``, a study has the default teacher if a recipe distils, and else none.
    """

    model: Annotated[str, Field(min_length=1)] | None = None
    image_size: Annotated[StrictInt, Field(ge=SMALLEST_SIDE, le=LARGEST_SIDE)] | None = None
    most_unlabelled: Count | None = None


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"give the lower bound first, as in [{bounds[1]}, {bounds[0]}].")
    return bounds


AUTO = "auto"


class Augment(Section):
    """How training images are varied. The keys that are given as ``auto`` are ``unsettled``."""

    crop_scale: Annotated[tuple[PositiveShare, PositiveShare], AfterValidator(_ascending)] = (
        0.8,
        1.0,
    )
    crop_ratio: Annotated[tuple[Positive, Positive], AfterValidator(_ascending)] = (0.9, 1.1)
    flip: Share = 0.5
    vertical_flip: Share = 0.0
    quarter_turn: Share = 0.0
    brightness: Share = 0.15
    contrast: Share = 0.15
    saturation: Share = 0.15
    hue: Annotated[StrictFloat, Field(ge=0, le=0.5)] = 0.05
    _unsettled: frozenset[str] = PrivateAttr(frozenset())

    @model_validator(mode="wrap")
    @classmethod
    def _reads_auto(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, Mapping):
            return validate(given)
        keys = frozenset(key for key in cls.model_fields if str(given.get(key)).lower() == AUTO)
        augment = validate({key: value for key, value in given.items() if key not in keys})
        augment._unsettled = keys
        return augment

    @model_serializer(mode="wrap")
    def _writes_auto(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return dict(serialize(self)) | dict.fromkeys(sorted(self._unsettled), AUTO)

    @property
    def unsettled(self) -> frozenset[str]:
        return self._unsettled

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
    oversample: bool = False
    # Batch norm cannot train on one image once a network has shrunk it to one pixel.
    batch_size: Annotated[StrictInt, Field(ge=2)] = 32
    eval_batch_size: Count = 64
    refresh_batch_norm: bool = True
    normalization: Literal["imagenet", "checkpoint"] = "imagenet"
    warmup: Decay | None = None
    fine_tune: bool = False
    live_batch_norm: bool = False
    frozen: Share = 0.0
    probe_only: bool = False
    squeezenet_bias: StrictFloat = 10.0
    distil: bool = False
    steps: Count | None = None
    refit_steps: Count | None = None
    augment: Augment = Augment()

    @property
    def balances(self) -> bool:
        """Whether each class counts alike in training, whatever its size."""
        return self.class_weights or self.oversample

    def changed(self, values: Mapping[str, Any]) -> Self:
        """Return this recipe with a variant's values.

        Those under ``augment`` replace only their own.
        """
        merged = self.model_dump() | dict(values)
        if isinstance(augment := values.get("augment"), dict):
            merged["augment"] = self.augment.model_dump() | augment
        return self.model_validate(merged)


class Duration(Section):
    """A run's length. With no ``patience`` it never stops early, and keeps its last epoch."""

    epochs: Count
    patience: Count | None
    min_steps: Count | None = None


class Schedules(Section):
    pretrained: Duration = Duration(epochs=20, patience=5)
    scratch: Duration = Duration(epochs=20, patience=5)
    scratch_long: Duration = Duration(epochs=100, patience=15)


class Compute(Section):
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"


class ProfileConfig(Section):
    """How costs are measured. The defaults are the published protocol."""

    num_classes: Count | None = None
    threads: Distinct[Count] = Field(default=[1, 4], min_length=1)
    warmup: Warmup = 30
    rounds: Count = 3
    passes: Count = 100
    gpu_warmup: Warmup = 50
    gpu_passes: Count = 500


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


class SearchConfig(Section):
    models: list[str] = Field(default=["*"])
    exclude: list[str] = Field(default_factory=list)
    candidates: Distinct[ModelName] = Field(default_factory=list)
    sizes: Distinct[ImageSize] = Field(default_factory=list)
    cuts: Distinct[Count] = Field(default=[1])
    schedule: Schedule = "pretrained"
    non_commercial: StrictBool = False
    download_mib: Annotated[StrictFloat, Field(ge=0)] = 1000
    train_images: Annotated[StrictInt, Field(ge=2)] = 2000
    finalists: Count = 3

    @property
    def named(self) -> list[str]:
        """The patterns that are whole names."""
        return [pattern for pattern in self.models if set(pattern).isdisjoint("*?[")]


class Config(Section):
    """The whole of ``params.yaml``. A command or stage loads it once, and passes it down."""

    model: ModelName
    schedule: Schedule
    reference: ModelName
    image_size: ImageSize
    image_fit: Fit = "stretch"
    score: Score = "top1"
    study: Lineup
    variants: dict[Name, Variant] = Field(default_factory=dict)
    search: SearchConfig = SearchConfig()
    weights: dict[str, str] = Field(default_factory=dict)
    datasets: dict[Name, DatasetConfig] = Field(default_factory=dict)
    split: SplitConfig = SplitConfig()
    teacher: TeacherConfig = TeacherConfig()
    recipe: Recipe = Recipe()
    schedules: Schedules = Schedules()
    compute: Compute = Compute()
    profile: ProfileConfig = ProfileConfig()
    runtimes: Distinct[Runtime] = Field(default=["onnx"], min_length=1)
    targets: dict[Name, str] = Field(default_factory=dict)
    analysis: AnalysisConfig = AnalysisConfig()
    require: RequireConfig = RequireConfig()
    budgets: dict[str, Limits] = Field(default_factory=dict)

    @classmethod
    def load(cls, root: Path) -> Self:
        """Read a study's file, and check that it has every key that ``dvc.yaml`` names."""
        content = read_params(root / "params.yaml")
        if is_outdated(content, read_or_empty(root / "dvc.yaml")):
            raise FeatherbenchError(UPGRADE_FIRST)
        config = cls.parse(content)
        if keys := missing_keys(root, content):
            raise FeatherbenchError("params.yaml: " + "\n  ".join(map(config._how_to_add, keys)))
        return config

    @classmethod
    def parse(cls, content: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise FeatherbenchError(f"params.yaml: {explain(cls, error)}") from None

    @property
    def shape(self) -> InputShape:
        """The shape at which photos are stored, and the input of a model with none of its own."""
        return InputShape.of(self.image_size, self.image_fit)

    @property
    def focus_models(self) -> list[str]:
        return list(dict.fromkeys([self.model, self.reference]))

    @property
    def focus_runs(self) -> list[RunKey]:
        return self.study.runs_of(self.focus_models, self.schedule)

    @property
    def has_students(self) -> bool:
        return any(self.recipe_of(name).distil for name in self.study.models + self.focus_models)

    @property
    def has_teacher(self) -> bool:
        return bool(self.teacher.model) or self.has_students

    def network_of(self, name: str) -> str:
        """Return what is built for a name in the study: a variant's, or else the name itself."""
        return self.variants[name].network if name in self.variants else name

    def shape_of(self, name: str) -> InputShape:
        own = self.variants[name].image_size if name in self.variants else None
        return InputShape.of(own or self.image_size, self.image_fit)

    def recipe_of(self, name: str) -> Recipe:
        return self.recipe.changed(self.variants[name].recipe if name in self.variants else {})

    def runtimes_of(self, name: str) -> list[Runtime]:
        """Return the study's runtimes in which a model is ranked."""
        own = self.variants[name].runtimes if name in self.variants else None
        return [runtime for runtime in self.runtimes if own is None or runtime in own]

    def weights_of(self, name: str) -> tuple[str, str] | None:
        """Return the key that sets a model's starting weights, with its value.

        A variant's come first.
        """
        variant = self.variants.get(name)
        if variant and variant.weights:
            return f"variants.{name}.weights", variant.weights
        listed = (
            each for each in (name, variant.model if variant else name) if self.weights.get(each)
        )
        return next(((f"weights.{each}", self.weights[each]) for each in listed), None)

    def dataset(self, name: str) -> DatasetConfig:
        """Return the settings of a dataset that ``study.datasets`` names.

        A built-in one needs none.
        """
        if name not in self.datasets and name not in BUILT_IN:
            raise FeatherbenchError(
                f'params.yaml: study.datasets: no dataset "{name}".'
                f"{suggest(name, [*self.datasets, *BUILT_IN])} "
                f"For your own images, set datasets.{name}.path."
            )
        return self.datasets.get(name, DatasetConfig())

    def with_variants(self, variants: dict[str, Variant]) -> Self:
        return self.model_copy(update={"variants": self.variants | variants})

    @model_validator(mode="before")
    @classmethod
    def _null_sections_are_empty(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields = cls.model_fields.items()
        sections = {key for key, field in fields if _is_section(field.annotation)}
        return {k: {} if v is None and k in sections else v for k, v in given.items()}

    @field_validator("runtimes", mode="before")
    @classmethod
    def _int8_exists(cls, given: object) -> object:
        for name in map(str, given if isinstance(given, list) else []):
            if reason := why_no_form(name):
                raise ValueError(reason)
        return given

    @model_validator(mode="after")
    def _variants_have_recipes(self) -> Self:
        for name in self.variants:
            try:
                self.recipe_of(name)
            except ValidationError as error:
                raise ValueError(explain(Recipe, error, "variants", name, "recipe")) from None
        return self

    @model_validator(mode="after")
    def _variants_have_runtimes(self) -> Self:
        for name in self.study.models:
            if not self.runtimes_of(name):
                raise ValueError(
                    f"variants.{name}.runtimes: none of these is among the study's runtimes. Add "
                    "one there, or delete this key."
                )
        return self

    @model_validator(mode="after")
    def _trains_something(self) -> Self:
        if not self.study.models:
            raise ValueError(
                "study: pretrained, scratch and scratch_long are all empty. List a model."
            )
        return self

    def _how_to_add(self, key: str) -> str:
        *sections, last = key.split(".")
        value: Any = self.model_dump(mode="json")
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        line = f"`{last}: {json.dumps(value)}`" if value is not None else "it"
        place = f" under {'.'.join(sections)}" if sections else ""
        return f"{key}: this key is required, since dvc.yaml names it. Add {line}{place}."


def _is_section(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    return isinstance(kind, type) and issubclass(kind, dict | BaseModel)
