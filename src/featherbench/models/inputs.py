"""Settling a model before it trains: that it exists, takes the image size and has its weights.

The checks need torch, which is slow to import, so what has passed is remembered on disk.
"""

from contextlib import suppress
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import file_sha256, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.shape import InputShape
from featherbench.core.versions import layer_sha256, library_versions
from featherbench.models import sources
from featherbench.models.records import ModelInput, Normalization, Weights
from featherbench.models.user import module_sha256

_TRIAL_CLASSES = 7


class _Checked(Record):
    library: str
    architecture: str
    own_source: str | None
    normalization: Normalization
    fitting_weights: list[str]


def describe_model(name: str, shape: InputShape, layout: Layout) -> ModelInput:
    """Describe a model that starts from random weights."""
    checked = _check(name, shape, layout)
    return ModelInput(
        model=name,
        library=checked.library,
        architecture=checked.architecture,
        module_sha256=module_sha256(name),
    )


def own_source(name: str, shape: InputShape, layout: Layout) -> str | None:
    """Find where a model's own ImageNet checkpoint comes from. Nothing is downloaded."""
    return _check(name, shape, layout).own_source


def describe_pretrained(
    name: str, shape: InputShape, layout: Layout, source: str | None, own_normalization: bool
) -> ModelInput:
    """Describe a model that starts from ``source``, or else from its own ImageNet checkpoint."""
    checked = _check(name, shape, layout)
    source = source or checked.own_source
    if source is None:
        raise FeatherbenchError(
            f'"{name}" has no pretrained checkpoint. Name one under `weights:`, '
            "or train it under a scratch schedule."
        )
    path = sources.fetch(source, layout)
    weights = Weights(source=source, sha256=file_sha256(path))
    if sources.is_url(source) and not weights.sha256.startswith(
        sources.promised_hash(source) or ""
    ):
        note(f"warning: {path} differs from the file published at {source}. Delete it to get that.")
    if weights.sha256 not in checked.fitting_weights:
        from featherbench.models.weights import build_pretrained

        build_pretrained(name, _TRIAL_CLASSES, shape, source, path)
        fitting = {"fitting_weights": [*checked.fitting_weights, weights.sha256]}
        checked.model_copy(update=fitting).save(_memo(name, shape, layout))

    normalization = checked.normalization if own_normalization else Normalization()
    if own_normalization and source != checked.own_source and sources.is_hub_id(source, layout):
        normalization = sources.hub_normalization(source) or normalization
    return describe_model(name, shape, layout).model_copy(
        update={"weights": weights, "normalization": normalization}
    )


def _memo(name: str, shape: InputShape, layout: Layout) -> Path:
    key = [name, shape.size, module_sha256(name), library_versions(), layer_sha256("models")]
    return layout.scratch / "checked" / f"{json_sha256(key)}.json"


def _check(name: str, shape: InputShape, layout: Layout) -> _Checked:
    memo = _memo(name, shape, layout)
    with suppress(FeatherbenchError):
        return _Checked.load(memo)

    from featherbench.models.build import architecture_of, build_model, check_training
    from featherbench.models.weights import own_checkpoint

    architecture = architecture_of(name)
    check_training(build_model(name, _TRIAL_CLASSES, shape), name, _TRIAL_CLASSES, shape)
    own_source, normalization = own_checkpoint(architecture)
    checked = _Checked(
        library=architecture.library,
        architecture=architecture.name,
        own_source=own_source,
        normalization=normalization,
        fitting_weights=[],
    )
    checked.save(memo)
    return checked
