"""What a search found, as ``search.json`` keeps it for git and the report."""

from typing import ClassVar, Literal

from pydantic import BaseModel

from featherbench.core.records import Record
from featherbench.core.shape import ImageSize
from featherbench.core.study import Schedule, Score

Step = Literal["catalogue", "timing", "probe", "race"]

_STEPS: dict[Step, str] = {
    "catalogue": "Catalogue: {kept:,} of {tried:,} pairs of model and size could fit.",
    "timing": "Timing: {kept:,} of the {tried:,} that were measured fit.",
    "probe": "Linear probe: {kept:,} of {tried:,} went on to short trainings.",
    "race": "Race: of the {tried:,} that trained, {kept:,} reached the final.",
}


class Tried(BaseModel):
    """A model at one size, under the name that it has as a variant.

    ``timings`` holds its measured costs in each runtime that was tried, and ``runtime`` is the one
    that fits, or comes nearest. ``fits`` is unset where there was no limit to time it for.
    ``scores`` are on validation images, one for each epoch. ``out`` says why it got no further
    than ``step``.
    """

    name: str
    model: str
    cut: int | None = None
    image_size: ImageSize
    listed_as: str
    licence: str | None
    imagenet_top1: float | None
    gmacs: float
    step: Step = "timing"
    timings: dict[str, dict[str, float]] = {}
    runtime: str | None = None
    fits: bool | None = None
    probe: float | None = None
    scores: list[float] = []
    epoch_seconds: float | None = None
    out: str | None = None

    @property
    def costs(self) -> dict[str, float]:
        return self.timings.get(self.runtime or "", {})


class Tally(BaseModel, frozen=True):
    step: Step
    tried: int
    kept: int

    @property
    def text(self) -> str:
        return _STEPS[self.step].format(**dict(self))


class Search(Record):
    """The record of a search. ``axis`` is the cost that the report draws.

    ``ruled_out`` and ``untried`` count the candidates that were never built, by that cost as it was
    estimated, to two digits. ``earlier_images`` is set if the search was made before the dataset
    changed, when it had so many images. All its scores are of those.
    """

    REMEDY: ClassVar[str] = "Run `featherbench search` again, or delete the file."

    dataset: str
    schedule: Schedule
    score: Score
    epochs: int
    limits: dict[str, float]
    seconds: float
    downloaded_mib: float
    steps: list[Tally]
    finalists: list[Tried]
    others: list[Tried]
    axis: str
    ruled_out: dict[float, int]
    untried: dict[float, int]
    earlier_images: int | None = None

    @property
    def caveats(self) -> list[str]:
        """What must be said beside its scores."""
        if not (count := self.earlier_images):
            return []
        return [f"The search's scores are of the dataset as it was, with {count:,} images."]


class SearchInput(Record):
    """The report's copy. A stage's dependency must exist, even where there was no search."""

    search: Search | None = None
