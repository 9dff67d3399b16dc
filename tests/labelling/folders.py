"""Folders of small photos with no labels, and a tiny teacher for them."""

import csv

import numpy as np
from PIL import Image

from featherbench.pipeline.project import preset_text, write_study_files
from tests.teacher.studies import TAUGHT, write_weights
from tests.tiny import NETS, TINY, set_params

COLOURS = {"red": (204, 61, 61), "green": (61, 204, 61), "blue": (61, 61, 204)}


def with_tiny_teacher(root):
    """Make `root` a study with a tiny teacher, which `label` uses when it is run there."""
    write_study_files(root, preset_text("quick"))
    (root / "tiny_nets.py").write_text(NETS)
    write_weights(root / "teacher.safetensors", NETS, "wide")
    set_params(root, TINY | TAUGHT)
    return root


def write_photos(folder, count=240, colours=COLOURS, seed=0):
    """Write unrelated photos in which a colour prevails, and return each file name's class."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, truth = np.random.default_rng(seed), {}
    for index in range(count):
        label, name = list(colours)[index % len(colours)], f"{rng.bytes(6).hex()}.png"
        pixels = rng.normal(colours[label], 45, (6, 6, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).resize((32, 32), Image.Resampling.BICUBIC).save(folder / name)
        truth[name] = label
    return truth


def rows_of(table):
    with table.open(newline="", encoding="utf-8") as file:
        return {row["path"]: row for row in csv.DictReader(file)}
