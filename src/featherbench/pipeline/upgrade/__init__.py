"""Bringing a study that an earlier release made up to date, without retraining any of it."""

from collections.abc import Iterator

from featherbench.core.files import json_text, write_text
from featherbench.core.layout import Layout
from featherbench.pipeline.editing import yaml_text
from featherbench.pipeline.presets import back_up
from featherbench.pipeline.upgrade.keys import with_new_keys
from featherbench.pipeline.upgrade.lock import carry_over
from featherbench.pipeline.upgrade.pipeline_file import read_pipeline, update_stages
from featherbench.report.dvc_plots import template_files


def upgrade(layout: Layout) -> Iterator[str]:
    """Make each change that is due, and yield a line about it.

    Every file is read before any is written, and an upgrade that is cut short can be run again.
    """
    pipeline_file, params_file = layout.root / "dvc.yaml", layout.root / "params.yaml"
    pipeline = read_pipeline(pipeline_file)
    edits = update_stages(pipeline)
    params, new_keys = with_new_keys(params_file, pipeline)

    yield from carry_over(layout.root, pipeline)
    if edits:
        write_text(pipeline_file, yaml_text(pipeline))
        yield from (f"dvc.yaml: {edit}" for edit in edits)
    if new_keys:
        write_text(params_file, params)
        yield from (f"params.yaml: {line}" for line in new_keys)
    for file, spec in template_files(layout.root).items():
        text = json_text(spec)
        if not file.exists() or file.read_bytes().replace(b"\r\n", b"\n") != text.encode():
            kept = f"; the old one is kept as {back_up(file).name}" if file.exists() else ""
            write_text(file, text)
            yield f"{file.relative_to(layout.root).as_posix()}: written anew{kept}."
