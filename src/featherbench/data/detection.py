"""Recognizing the labels of a detection set, which are boxes or outlines and not one class."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from featherbench.data.listing import example_id, plain, sample
from featherbench.data.tree import Tree

ADVICE = (
    "featherbench trains classifiers, which give a whole image one class. Put each image, or a "
    "crop of each object, in a folder for its class, or add a table with the columns path and "
    "label."
)

_NUMBER = r"[ \t,]+-?\d[\d.e+-]*"
# What marks each format.
_FORMATS = {
    ".txt": re.compile(rf"\A\s*(?:\d+|[A-Za-z_]+)(?:{_NUMBER}){{4,}}\s*$", re.MULTILINE),
    ".xml": re.compile(r"<(?:annotation|bndbox|box|polygon)\b"),
    ".json": re.compile(
        r'"(?:bbox|box2d|segmentation|iscrowd|shapes|shape_attributes|coordinates|geometryType'
        r'|rectanglelabels|polygonlabels)"\s*:'
    ),
    ".jsonl": re.compile(r'"bbox(?:es)?"\s*:'),
    ".labels": re.compile(r'"boundingBoxes"\s*:\s*(?:\{|\[\s*\{)'),
    ".csv": re.compile(r"\A.*\b(?:x_?min|bbox\w*|x1)\b", re.IGNORECASE),
}
_END_BYTES = 2**18


@dataclass(frozen=True)
class Boxes:
    """A file of boxes or outlines, and the classes that the set gives them, where it says."""

    file: str
    classes: list[str]

    def __str__(self) -> str:
        return f'the labels in "{self.file}" are boxes or outlines for a detector'

    def contradict(self, folders: list[str]) -> bool:
        """Say whether the boxes have several classes, and no folder is named for any."""
        pairs = ((plain(a), plain(b)) for a in self.classes for b in folders)
        return len(self.classes) > 1 and not any(a in b or b in a for a, b in pairs)


def find_boxes(top: Tree) -> Boxes | None:
    """Look in a few files of each kind for YOLO's, KITTI's, VOC's, COCO's and like formats."""
    files = top.other_files
    for suffix, mark in _FORMATS.items():
        chosen = sample([file for file in files if file.suffix.lower() == suffix], 12)
        if found := {file: text for file in chosen if mark.search(text := _text(file))}:
            classes = {name for text in found.values() for name in _classes_in(text)}
            classes.update(name for file in files for name in _yolo_classes(file))
            return Boxes(example_id(next(iter(found)), top.path), sorted(classes))
    return None


def _text(file: Path) -> str:
    """Return a file's text, or the two ends of a long one: COCO lists its images first."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                start = stream.read(_END_BYTES)
                stream.seek(max(len(start), file.stat().st_size - _END_BYTES))
                return (start + stream.read()).decode(errors="replace")
    return ""


def _classes_in(text: str) -> Iterator[str]:
    yield from re.findall(r"<object>\s*<name>([^<]+)</name>", text)
    if found := re.search(r'"categories"\s*:\s*', text):
        with suppress(ValueError, LookupError, TypeError):
            categories, _ = json.JSONDecoder().raw_decode(text, found.end())
            yield from (str(each["name"]) for each in categories)


def _yolo_classes(file: Path) -> Iterator[str]:
    if file.name in ("classes.txt", "obj.names"):
        yield from filter(None, map(str.strip, _text(file).splitlines()))
    elif file.name in ("data.yaml", "dataset.yaml"):
        with suppress(YAMLError, LookupError, TypeError):
            names = YAML(typ="safe").load(_text(file))["names"]
            yield from map(str, names.values() if isinstance(names, dict) else names)
