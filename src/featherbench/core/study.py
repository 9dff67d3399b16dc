"""Which runs a study holds, as ``params.yaml`` lists them."""

import re
from collections import Counter
from collections.abc import Hashable
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args

from pydantic import AfterValidator, Field, StrictInt, model_validator

from featherbench.core.errors import some
from featherbench.core.params import NullIsEmpty, Section
from featherbench.core.resources import Runtime
from featherbench.core.shape import ImageSize

Schedule = Literal["pretrained", "scratch", "scratch_long"]
SCHEDULES: tuple[Schedule, ...] = get_args(Schedule)
Score = Literal["top1", "macro_f1", "balanced_accuracy"]

HUB_PREFIXES = ("hf-hub:", "hf_hub:")
_CUT = " cut by "

T = TypeVar("T", bound=Hashable)

Count = Annotated[StrictInt, Field(ge=1)]
Seed = Annotated[StrictInt, Field(ge=0, lt=2**32)]


def _distinct(items: list[T]) -> list[T]:
    if repeated := [item for item, count in Counter(items).items() if count > 1]:
        raise ValueError(f"{some(repeated)} is listed twice. List it once.")
    return items


def _plain(name: str) -> str:
    # Names become file names, DVC stage names and words of a shell command.
    if not name[:1].isalnum() or not all(c.isalnum() or c in "_.:-" for c in name):
        raise ValueError(
            f'"{name}" cannot be a name. Start with a letter or digit, '
            "and use only letters, digits and _ . : -"
        )
    return name


def _model_name(name: str) -> str:
    # The one slash makes a folder. No part starts with a dot, so none can lead out of it.
    if "/" not in name:
        return _plain(name)
    part = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
    if not re.fullmatch(f"(timm|torchvision|({'|'.join(HUB_PREFIXES)}){part})/{part}", name):
        raise ValueError(
            f'"{name}" cannot be a name. With a slash, write timm/NAME, torchvision/NAME or '
            "hf-hub:ORG/NAME. Start ORG and NAME with a letter or digit, and use only letters, "
            "digits and _ . -"
        )
    return name


Distinct = Annotated[list[T], AfterValidator(_distinct)]
Name = Annotated[str, AfterValidator(_plain)]
ModelName = Annotated[str, AfterValidator(_model_name)]


class RunKey(NamedTuple):
    """One training run. Its text is the ``${key}`` of the matrix in ``dvc.yaml``."""

    model: str
    dataset: str
    schedule: Schedule
    seed: int

    def __str__(self) -> str:
        return "-".join(map(str, self))


class Lineup(Section):
    datasets: Distinct[Name] = Field(min_length=1)
    seeds: Distinct[Seed] = Field(min_length=1)
    pretrained: Distinct[ModelName]
    scratch: Distinct[ModelName]
    scratch_long: Distinct[ModelName]

    def models_of(self, schedule: Schedule) -> list[str]:
        return list(getattr(self, schedule))

    @property
    def models(self) -> list[str]:
        """Every model once, in the order of first mention."""
        return list(dict.fromkeys(m for s in SCHEDULES for m in self.models_of(s)))

    def runs_of(self, models: list[str], schedule: Schedule) -> list[RunKey]:
        return [
            RunKey(model, dataset, schedule, seed)
            for model, dataset, seed in product(models, self.datasets, self.seeds)
        ]

    @property
    def runs(self) -> list[RunKey]:
        return [run for s in SCHEDULES for run in self.runs_of(self.models_of(s), s)]


def split_cut(network: str) -> tuple[str, int]:
    """Return the model that a network is made from, and how many of its stages are cut."""
    model, _, stages = network.partition(_CUT)
    return model, int(stages or 0)


class Variant(Section):
    """A model under a name of its own. ``recipe`` holds only what differs from the study's.

    ``runtimes`` narrows the study's to those that this variant is exported to and ranked in.
    ``cut`` is the number of stages, from the last, that the network is cut back by.
    """

    model: ModelName
    image_size: ImageSize | None = None
    cut: Count | None = None
    weights: Annotated[str, Field(min_length=1)] | None = None
    runtimes: Annotated[Distinct[Runtime], Field(min_length=1)] | None = None
    recipe: Annotated[dict[str, Any], NullIsEmpty] = Field(default_factory=dict)

    @property
    def network(self) -> str:
        """The name that it is built by, which ``split_cut`` takes apart."""
        return f"{self.model}{_CUT}{self.cut}" if self.cut else self.model

    @model_validator(mode="before")
    @classmethod
    def _only_its_own_keys(cls, given: Any) -> Any:
        """Refuse keys that are the same for every model.

        By spelling alone, these would be taken for slips of other keys.
        """
        recipe = given.get("recipe") if isinstance(given, dict) else None
        for keys in (each for each in (given, recipe) if isinstance(each, dict)):
            if shared := keys.keys() & {"image_fit", "epochs", "patience"}:
                raise ValueError(
                    f"{some(sorted(shared))} is the same for every model. Set image_fit at the top "
                    "of the file, and a run's length under schedules or as recipe.steps."
                )
        return given
