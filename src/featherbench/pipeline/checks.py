"""Setting ``params.yaml`` against the photos, before anything trains."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.shape import InputShape
from featherbench.data.inputs import last_record
from featherbench.data.refit import can_be_cut
from featherbench.data.resolution import loses_pixels
from featherbench.data.sources import open_dataset
from featherbench.data.store import INFO_FILE, DatasetInfo, DatasetInput

Inputs = Mapping[Path, Record]


def check_datasets(config: Config, layout: Layout, inputs: Inputs) -> None:
    """Refuse a requirement or a variant that the datasets among ``inputs`` cannot serve."""
    check_required_classes(config, layout, inputs)
    for dataset in config.study.datasets:
        source = _source(dataset, layout, inputs)
        for name in dict.fromkeys(config.study.models + config.focus_models):
            shape, key = config.shape_of(name), f"variants.{name}.image_size"
            _check_resolution(key, shape, source, config, layout)


def _source(dataset: str, layout: Layout, inputs: Inputs) -> DatasetInput:
    return cast(DatasetInput, inputs[layout.dataset_input(dataset)])


def check_required_classes(config: Config, layout: Layout, inputs: Inputs) -> None:
    """Refuse a requirement on a class that none of the study's datasets has."""
    if config.require.recall or config.require.precision:
        sources = (_source(name, layout, inputs) for name in config.study.datasets)
        classes = {name for source in sources for name in _classes(source, config, layout)}
        config.require.checked(sorted(classes))


def _classes(source: DatasetInput, config: Config, layout: Layout) -> list[str]:
    """Return the classes of a dataset's store, or of its listing if the store is out of date."""
    file = layout.dataset(source.name) / INFO_FILE
    stored = last_record(DatasetInfo, layout, f"prepare@{source.name}", file)
    if stored and stored.source.fingerprint == source.fingerprint:
        return stored.classes
    with open_dataset(layout, source.name, config.dataset(source.name).path) as listing:
        return [example.label for example, _ in listing.items]


def _check_resolution(
    key: str, shape: InputShape, source: DatasetInput, config: Config, layout: Layout
) -> None:
    """Refuse a variant that needs more detail than the store, from which it is cut, holds."""
    stored, path = config.shape, config.dataset(source.name).path
    if stored.covers(shape.height, shape.width) or not can_be_cut(shape, stored):
        return
    problem = f"{key} is {shape.pixels}, and {source.name} is stored at {stored.pixels} px"
    if path and not layout.has_source(path):
        note(f"warning: {problem}. If its images were larger, the variant lacks their detail.")
    elif loses_pixels(layout, source, path, stored):
        raise FeatherbenchError(
            f"params.yaml: {problem}, so the variant would see enlarged thumbnails. Set "
            "image_size to the largest size that you want, which trains every run again, and "
            "give the smaller sizes to variants."
        )
