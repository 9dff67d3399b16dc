"""Tiny studies whose teacher is a small network with random weights."""

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

from tests.tiny import NETS

TAUGHT = {
    "teacher.model": "tiny_nets:wide",
    "teacher.image_size": 16,
    "weights": {"tiny_nets:wide": "teacher.safetensors"},
    "variants": {"pupil": {"model": "tiny_nets:small", "recipe": {"distil": True}}},
    "study.scratch": ["pupil", "tiny_nets:small"],
    "datasets": {"toy": {"path": "images", "unlabelled": "more"}},
}
COLOURS = [(204, 61, 61), (61, 204, 61), (61, 61, 204)]


def write_teacher(root):
    nets = {}
    exec(NETS, nets)
    torch.manual_seed(0)
    root.mkdir(parents=True, exist_ok=True)
    save_file(nets["wide"](3).state_dict(), root / "teacher.safetensors")


def write_more(folder, count=24):
    """Photo i has the colour of class i mod 3."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    for index in range(count):
        pixels = rng.normal(COLOURS[index % 3], 25, (20, 20, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{index:04}.png")


def furnished(root, count=24):
    write_teacher(root)
    write_more(root / "more", count)
    return root
