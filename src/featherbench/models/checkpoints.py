"""Published checkpoints: the list from ``scripts/build_catalogue.py``, and hub repositories."""

import csv
import json
import math
import re
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, refusing, some
from featherbench.models.catalogue import Architecture, Repository
from featherbench.models.records import Normalization
from featherbench.models.sources import HUB_ID, fetch_from_hub, hub_id_in

CATALOGUE_FILE = Path(__file__).with_name("checkpoints.csv")
SMALL_SIDE = 64
FEWEST_CLASSES = 2

# timm.create_model takes these for itself, and would open the files and URLs that they name.
_LOADING = re.compile(r"pretrained.*|checkpoint_path|cache_dir|model_name")


@dataclass(frozen=True)
class Counts:
    """The counts of a fused network with two classes, at its native ``side``.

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
        """Estimate the GMACs for an input of this area.

        The estimate is a power of the area, through both counts. Attention makes that power more
        than 1.
        """
        power = 1.0
        if self.small_gmacs and self.side != SMALL_SIDE:
            power = math.log(self.gmacs / self.small_gmacs, (self.side / SMALL_SIDE) ** 2)
        if pixels < SMALL_SIDE**2 and self.small_gmacs:
            return self.small_gmacs * (pixels / SMALL_SIDE**2) ** max(power, 1)
        return float(self.gmacs * (pixels / self.side**2) ** power)


@dataclass(frozen=True)
class Checkpoint:
    """A published checkpoint.

    ``model`` is its name in ``params.yaml``, and ``top1`` its published ImageNet accuracy.
    """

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
    """Read the list of published checkpoints."""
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
    """Return the licence that timm or torchvision states for the weights at a hub id or URL."""
    return next((each.licence for each in published() if each.source == hub_id_in(source)), None)


def binds_derived_models(licence: str) -> bool:
    """Say whether a model trained from such weights must be passed on under their terms."""
    return licence in ("dinov3-license", "gemma") or "-sa-" in licence


def hub_architecture(hub_id: str) -> Architecture:
    """Read a hub repository's ``config.json``, which must name an architecture of timm's."""
    import timm

    if not HUB_ID.fullmatch(hub_id):
        raise FeatherbenchError(f'"{hub_id}" is not a hub id. Write hf-hub:ORG/NAME.')
    path = fetch_from_hub(hub_id, ("config.json",), "Check the name and the connection.")
    advice = "Name a repository that timm saved, or build the model as module:function."
    with refusing(f"config.json of {hub_id} is not in timm's format", advice):
        config = json.loads(path.read_bytes())
        name, arguments = config["architecture"], dict(config.get("model_args") or {})
        stated = config.get("pretrained_cfg", config)
        normalization = Normalization(**{k: stated[k] for k in ("mean", "std") if k in stated})
        known = timm.is_model(name) and re.fullmatch(r"[\w.]+", name)
    if not known:
        raise FeatherbenchError(
            f'{hub_id} needs the architecture "{name}", which timm {timm.__version__} lacks, and '
            "code from the hub is never run. Upgrade timm, or build the model as module:function."
        )
    if loading := [key for key in arguments if _LOADING.fullmatch(key)]:
        raise FeatherbenchError(
            f"config.json of {hub_id} sets {some(loading)} in model_args, which would load other "
            f"files. {advice}"
        )
    arguments.pop("num_classes", None)
    repository = Repository(hub_id, arguments, normalization)
    return Architecture("timm", name.partition(".")[0], repository=repository)
