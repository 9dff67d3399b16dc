"""What ``data/inputs/`` should hold now, as far as that is known without fetching anything."""

from pathlib import Path
from typing import Any

from featherbench.core.code import source_marks
from featherbench.core.errors import naming, note
from featherbench.core.layout import Layout
from featherbench.core.records import Record, added
from featherbench.core.shape import ImageSize
from featherbench.core.versions import behaviour_marks
from featherbench.data.inputs import (
    Locations,
    describe_dataset,
    fingerprint_unlabelled,
    last_record,
)
from featherbench.models.records import Teaching
from featherbench.models.user import module_sha256
from featherbench.pipeline.settings import Settings
from featherbench.profiling.machine import describe_machine
from featherbench.runs.require import RequireConfig
from featherbench.teacher.config import DEFAULT_TEACHER
from featherbench.teacher.identity import TeacherInput, describe_teacher


class CodeInput(Record):
    sha256: str


class PrecisionInput(Record):
    """The one key of ``compute`` that a run's result depends on."""

    precision: str


class RequireInput(Record):
    """A stage cannot name a key that an older ``params.yaml`` lacks, so it depends on this."""

    require: RequireConfig


class ProfiledModels(Record):
    """The models of one profile, each with the hash of its module if it is the user's own.

    ``variants`` gives the model and the input size of those that are variants.
    """

    models: dict[str, str | None]
    variants: dict[str, tuple[str, ImageSize]] = added({})


def shared_inputs(settings: Settings, layout: Layout) -> dict[Path, Record]:
    """Every input but those of single models, of the teacher and of targets."""
    marks = behaviour_marks() | source_marks()
    inputs: dict[Path, Record] = {
        layout.code_input(name): CodeInput(sha256=mark) for name, mark in marks.items()
    }
    inputs[layout.machine_input] = describe_machine()
    inputs[layout.precision_input] = PrecisionInput(precision=settings.compute.precision)
    inputs[layout.require_input] = RequireInput(require=settings.require)
    datasets = {name: settings.dataset(name) for name in settings.study.datasets}
    inputs[layout.locations_input] = Locations(paths={n: c.path for n, c in datasets.items()})
    for name, config in datasets.items():
        described = describe_dataset(name, config, layout, settings.image_fit, settings.data_rules)
        inputs[layout.dataset_input(name)] = described
    for place, models in (("study", settings.study.models), ("focus", settings.focus_models)):
        inputs[layout.inputs / "profiled" / f"{place}.json"] = ProfiledModels(
            models={name: module_sha256(settings.network_of(name)) for name in sorted(models)},
            variants={
                name: (settings.network_of(name), settings.shape_of(name).size)
                for name in sorted(settings.variants.keys() & set(models))
            },
        )
    return inputs


def teacher_input(settings: Settings, layout: Layout, fetch: bool = True) -> TeacherInput:
    """Without ``fetch``, a published teacher is the last one of its name, or else is left unset."""
    if not settings.has_teacher:
        return TeacherInput()
    name = settings.teacher.model or DEFAULT_TEACHER
    _, source = settings.weights_of(name) or (None, None)
    asked = name, settings.teacher.image_size, source
    last = last_record(TeacherInput, layout, "resolve", layout.teacher_input) or TeacherInput()
    further = _unlabelled(settings, layout, last.teaching.unlabelled if last.teaching else {})
    if fetch or layout.user_path(source or name).exists():
        with naming("params.yaml: teacher"):
            teacher = describe_teacher(settings, layout)
    elif last.teaching and last.asked == asked:
        teacher = last.teaching.teacher
    else:
        return TeacherInput(asked=asked)
    most = settings.teacher.most_unlabelled if further else None
    teaching = Teaching(teacher=teacher, unlabelled=further, most_unlabelled=most)
    return TeacherInput(asked=asked, teaching=teaching)


def _unlabelled(settings: Settings, layout: Layout, last: dict[str, str]) -> dict[str, str]:
    fingerprints = {}
    for name in settings.study.datasets:
        path = settings.dataset(name).unlabelled
        if path and name in last and not layout.has_source(path):
            # A teammate who pulled the runs can go on without the photos.
            note(f"{path} is not here, so the unlabelled photos are taken to be as they last were.")
            fingerprints[name] = last[name]
        elif path:
            with naming(f"params.yaml: datasets.{name}.unlabelled"):
                fingerprints[name] = fingerprint_unlabelled(layout.user_path(path), layout)
    return fingerprints


def own_settings(name: str, settings: Settings, teaching: Teaching | None) -> dict[str, Any]:
    """The fields of a ``ModelInput`` that follow from ``params.yaml`` and a user's module."""
    variant, network = settings.variants.get(name), settings.network_of(name)
    size = settings.shape_of(name).size
    return {
        "model": network,
        "module_sha256": module_sha256(network),
        "image_size": None if size == settings.image_size else size,
        "recipe": _sorted(variant.recipe) if variant else {},
        "teaching": teaching if settings.recipe_of(name).distil else None,
    }


def _sorted(values: dict[str, Any]) -> dict[str, Any]:
    """The order in which keys were typed must not retrain a variant."""
    return {k: _sorted(v) if isinstance(v, dict) else v for k, v in sorted(values.items())}
