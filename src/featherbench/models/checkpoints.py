"""The catalogue of published checkpoints, which ``scripts/build_catalogue.py`` writes."""

import csv
import math
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

from featherbench.models.sources import hub_id_in

CATALOGUE_FILE = Path(__file__).with_name("checkpoints.csv")
SMALL_SIDE = 64
FEWEST_CLASSES = 2


@dataclass(frozen=True)
class Counts:
    """A fused network with two classes, at its native ``side``.

    ``activations`` are the outputs of its ``layers``, the convolutions and linear maps.
    ``small_gmacs`` is the count at ``SMALL_SIDE``, if the network takes that.
    """

    side: int
    params: int
    gmacs: float
    small_gmacs: float | None
    activations: int
    layers: int

    def gmacs_at(self, pixels: int) -> float:
        """A power of the area, through both counts. Attention makes that power more than 1."""
        power = 1.0
        if self.small_gmacs and self.side != SMALL_SIDE:
            power = math.log(self.gmacs / self.small_gmacs, (self.side / SMALL_SIDE) ** 2)
        if pixels < SMALL_SIDE**2 and self.small_gmacs:
            return self.small_gmacs * (pixels / SMALL_SIDE**2) ** max(power, 1)
        return float(self.gmacs * (pixels / self.side**2) ** power)


@dataclass(frozen=True)
class Checkpoint:
    """``model`` is its name in ``params.yaml``, and ``top1`` its published ImageNet accuracy."""

    model: str
    family: str
    source: str
    licence: str
    top1: float | None
    counts: Counts

    @property
    def architecture(self) -> str:
        return self.model.partition(".")[0]


COLUMNS = [field.name for field in (*fields(Checkpoint)[:-1], *fields(Counts))]


@cache
def published() -> list[Checkpoint]:
    with CATALOGUE_FILE.open(encoding="utf-8", newline="") as file:
        return [_checkpoint(*row) for row in list(csv.reader(file))[1:]]


def _checkpoint(model: str, family: str, source: str, licence: str, *numbers: str) -> Checkpoint:
    top1, side, params, gmacs, small, activations, layers = numbers
    small_gmacs = float(small) if small else None
    counts = Counts(
        int(side), int(params), float(gmacs), small_gmacs, int(activations), int(layers)
    )
    return Checkpoint(
        model, family, source or model, licence, float(top1) if top1 else None, counts
    )


def licence_of(source: str) -> str | None:
    """The licence that timm or torchvision states for the weights at a hub id or URL."""
    return next((each.licence for each in published() if each.source == hub_id_in(source)), None)
