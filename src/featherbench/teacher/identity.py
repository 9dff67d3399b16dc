"""Settling which network teaches: its weights, and the pixels that it expects."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from featherbench.core.config import DEFAULT_TEACHER, Config, TeacherConfig
from featherbench.core.errors import FeatherbenchError, refusing
from featherbench.core.extras import install_advice
from featherbench.core.files import file_sha256
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.shape import InputShape
from featherbench.core.study import HUB_PREFIXES
from featherbench.models import sources
from featherbench.models.inputs import describe_pretrained
from featherbench.models.records import Normalization, Teacher, Teaching, Weights

_USUAL_SIDE = 224
# The default teacher takes half of the time here, for about a point of its score.
_DEFAULT_TEACHERS_SIDE = 168
_ADVICE = "Check the name and the connection, or set teacher.model to a folder that holds it."


class TeacherInput(Record):
    """What the ``teacher`` stage depends on. A study with no teacher has no ``teaching``.

    ``asked`` is what ``params.yaml`` said, by which a change is seen without fetching anything.
    """

    asked: tuple[str, int | None, str | None] | None = None
    teaching: Teaching | None = None


def describe_teacher(config: Config | None, layout: Layout) -> Teacher:
    """Fetch a study's teacher, or outside a study the default one. It is not run."""
    wanted = config.teacher if config else TeacherConfig()
    name, side = wanted.model or DEFAULT_TEACHER, wanted.image_size
    if not _is_for_transformers(name, layout):
        if sources.HUB_ID.fullmatch(name) and not name.startswith(("timm/", "torchvision/")):
            name = HUB_PREFIXES[0] + name
        _, source = (config and config.weights_of(name)) or (None, None)
        found = describe_pretrained(name, InputShape.of(side or _USUAL_SIDE), layout, source, True)
        assert found.weights
        return Teacher(
            model=name,
            library=found.library,
            weights=found.weights,
            normalization=found.normalization,
            image_size=side or _USUAL_SIDE,
        )

    if name != DEFAULT_TEACHER:
        require_transformers(name)
    weights = Weights(source=name, sha256=file_sha256(file_of(name, sources.HUB_FILES, layout)))
    stated = _image_settings(name, layout)
    with refusing(f"the image processor of {name} is not an image encoder's", _ADVICE):
        scaling = Normalization(mean=(0, 0, 0), std=(1, 1, 1))
        if stated.get("do_normalize", True):
            scaling = Normalization(mean=stated["image_mean"], std=stated["image_std"])
        return Teacher(
            model=name,
            library="transformers",  # The format of the weights, whatever runs them.
            weights=weights,
            normalization=scaling,
            image_size=side or _own_side(name, stated),
        )


def require_transformers(name: str) -> None:
    if not find_spec("transformers"):
        raise FeatherbenchError(
            f"the teacher {name} needs the transformers package. {install_advice('teacher')} "
            f"Or set teacher.model to {DEFAULT_TEACHER} or a timm checkpoint, which need none."
        )


def file_of(name: str, names: tuple[str, ...], layout: Layout) -> Path:
    """Return the first of these files in a folder, or in a repository on the hub."""
    if not (folder := layout.user_path(name)).is_dir():
        return sources.fetch_from_hub(name, names, _ADVICE)
    for each in names:
        if (folder / each).is_file():
            return folder / each
    raise FeatherbenchError(
        f"{folder} has no {names[0]}. Give a folder that save_pretrained wrote, for both the model "
        "and its image processor."
    )


def _is_for_transformers(name: str, layout: Layout) -> bool:
    if name == DEFAULT_TEACHER or layout.user_path(name).is_dir():
        return True
    if name.startswith(("timm/", "torchvision/")) or not sources.HUB_ID.fullmatch(name):
        return False
    return "architecture" not in _settings(name, ("config.json",), layout)  # That key is timm's.


def _settings(name: str, files: tuple[str, ...], layout: Layout) -> dict[str, Any]:
    path = file_of(name, files, layout)
    with refusing(f"{path.name} of {name} cannot be read", _ADVICE):
        return dict(json.loads(path.read_bytes()))


def _image_settings(name: str, layout: Layout) -> dict[str, Any]:
    """Read the image processor's settings, which may lie within a whole processor's."""
    own, whole = "preprocessor_config.json", "processor_config.json"
    # Saving over an earlier folder leaves its own file behind, out of date.
    first = whole if (layout.user_path(name) / whole).is_file() else own
    stated = _settings(name, (first, whole), layout)
    return dict(stated.get("image_processor") or _settings(name, (own,), layout))


def _own_side(name: str, stated: dict[str, Any]) -> int:
    if name == DEFAULT_TEACHER:
        return _DEFAULT_TEACHERS_SIDE
    size = (stated.get("do_center_crop") and stated.get("crop_size")) or stated.get("size")
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge")
    return int(size or _USUAL_SIDE)
