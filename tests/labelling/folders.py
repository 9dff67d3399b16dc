"""Folders of small photos with no labels, and a tiny teacher for them."""

import csv

import numpy as np
from PIL import Image

from featherbench.labelling.edits import Change
from featherbench.labelling.start import open_labeller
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


def opened(root, table="labels.csv", **options):
    labeller = open_labeller(root / "photos", root / table, **options)
    labeller.intake.read_all()
    return labeller


def paths_of(sheet):
    return [tile.path for section in sheet.sections for tile in section.photos]


def label_sheets(labeller, truth, count):
    """Label so many sheets rightly, and return them."""
    sheets = []
    for _ in range(count):
        sheets.append(labeller.sheet("next"))
        labeller.apply([Change(path, "", truth[path]) for path in paths_of(sheets[-1])])
    return sheets


def fill_in(table, truth):
    rows = [row | {"label": row["label"] or truth[path]} for path, row in rows_of(table).items()]
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def rows_of(table):
    with table.open(newline="", encoding="utf-8") as file:
        return {row["path"]: row for row in csv.DictReader(file)}
