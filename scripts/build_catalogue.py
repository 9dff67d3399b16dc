"""Rebuild the catalogue of checkpoints from the installed timm and torchvision. Nothing is fetched.

    python scripts/build_catalogue.py results-imagenet.csv

The table is `results/results-imagenet.csv` of huggingface/pytorch-image-models (Ross Wightman,
Apache-2.0). torchvision's accuracies come with the package. All counts are our own.
"""

import argparse
import csv
import math
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import timm
import torch
import torchvision

from featherbench.core.errors import cause_of
from featherbench.core.shape import InputShape
from featherbench.core.system import usable_cores
from featherbench.models.checkpoints import CATALOGUE_FILE, COLUMNS, Counts
from featherbench.search.counts import count

NOT_STATED = "not stated"
# Where timm's label is that of the code, and the family's own file gives the weights another.
FAMILY_LICENCES = {"gcvit": "cc-by-nc-sa-4.0"}


class Listed(NamedTuple):
    model: str
    family: str
    source: str
    licence: str
    top1: float | None
    side: int


def in_timm(results: Path) -> Iterator[Listed]:
    with results.open(encoding="utf-8", newline="") as file:
        top1 = {(r["model"], int(r["img_size"])): float(r["top1"]) for r in csv.DictReader(file)}
    for name in timm.list_pretrained():
        config = timm.get_pretrained_cfg(name)
        family = timm.models.model_entrypoint(name).__module__.rpartition(".")[2]
        source, side = config.hf_hub_id or config.url, config.input_size[1]
        licence = FAMILY_LICENCES.get(family) or (config.license or NOT_STATED).lower()
        if source:
            yield Listed(f"timm/{name}", family, source, licence, top1.get((name, side)), side)


def in_torchvision() -> Iterator[Listed]:
    for name in torchvision.models.list_models(torchvision.models):
        family = torchvision.models.get_model_builder(name).__module__.rpartition(".")[2]
        for weights in torchvision.models.get_model_weights(name):
            top1 = weights.meta["_metrics"]["ImageNet-1K"]["acc@1"]
            if math.isnan(top1):  # VGG16's features, whose other layers hold NaN.
                continue
            # Only SWAG's checkpoints state a licence of their own, as a link.
            licence = "cc-by-nc-4.0" if "license" in weights.meta else "bsd-3-clause"
            side = weights.transforms().crop_size[0]
            model = f"torchvision/{name}.{weights.name}"
            yield Listed(model, family, weights.url, licence, top1, side)


def counted(architecture: str, side: int) -> Counts | None:
    torch.set_num_threads(1)
    for device in ("meta", "cpu"):
        try:
            with torch.device(device):
                return count(architecture, InputShape.of(side))
        except Exception as error:
            print(f"{architecture} on {device}: {cause_of(error)}", file=sys.stderr, flush=True)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    listed = [*in_timm(parser.parse_args().results), *in_torchvision()]
    keys = [(each.model.partition(".")[0], each.side) for each in listed]
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        pending = {key: pool.submit(counted, *key) for key in dict.fromkeys(keys)}
    rows = [
        (
            *each._replace(source="" if each.source == each.model else each.source)[:-1],
            *astuple(own),
        )
        for each, key in zip(listed, keys, strict=True)
        if (own := pending[key].result())
    ]
    with CATALOGUE_FILE.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([COLUMNS, *rows])
    print(f"Wrote {len(rows)} of {len(listed)} checkpoints to {CATALOGUE_FILE}.")


if __name__ == "__main__":
    main()
