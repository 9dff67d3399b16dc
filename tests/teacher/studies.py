"""Tiny studies whose teacher is a small network with random weights."""

import json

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
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
STAGED = """
from torch import nn


def net(num_classes):
    stages = [
        nn.Sequential(nn.Conv2d(size, 2 * size, 3, 2, 1), nn.BatchNorm2d(2 * size), nn.ReLU())
        for size in (3, 6, 12)
    ]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(24, num_classes)]
    return nn.Sequential(*stages, *head)
"""


def write_weights(file, source, name):
    nets = {}
    exec(source, nets)
    torch.manual_seed(0)
    file.parent.mkdir(parents=True, exist_ok=True)
    save_file(nets[name](3).state_dict(), file)


def save_default_teacher(folder, hidden_size=384, num_hidden_layers=12):
    """Write the files of the default teacher's repository, with random weights."""
    import transformers as t

    torch.manual_seed(0)
    size = {"hidden_size": hidden_size, "num_hidden_layers": num_hidden_layers}
    model = t.Dinov2Model(t.Dinov2Config(**size, num_attention_heads=6, image_size=518)).eval()
    with torch.no_grad():
        # Norms and biases start out equal, so a swap of two would not show.
        for tensor in model.parameters():
            tensor += torch.randn_like(tensor) / hidden_size**0.5
    model.save_pretrained(folder)
    stated = {"image_mean": MEAN, "image_std": STD, "do_center_crop": True, "crop_size": 224}
    (folder / "preprocessor_config.json").write_text(json.dumps(stated))
    return model


def with_staged_net(root):
    """A student with feature maps of three sizes, and so with more than one bridge."""
    (root / "staged.py").write_text(STAGED)
    write_weights(root / "staged.safetensors", STAGED, "net")
    return root


def write_more(folder, count=24):
    """Photo i has the colour of class i mod 3."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    for index in range(count):
        pixels = rng.normal(COLOURS[index % 3], 25, (20, 20, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{index:04}.png")


def furnished(root, count=24):
    write_weights(root / "teacher.safetensors", NETS, "wide")
    write_more(root / "more", count)
    return root
