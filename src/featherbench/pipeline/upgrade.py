"""Bringing a study that an earlier release made up to date, without retraining any of it.

An entry is translated from what it recorded, never from the workspace. So a run that was stale
stays stale, and uncommitted edits play no part.
"""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedMap, CommentedSeq, YAMLError

from featherbench.core.config import Compute
from featherbench.core.dvc_adapter import Entry, file_entry, open_project
from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import json_text, write_text
from featherbench.core.layout import Layout
from featherbench.core.params import read_params
from featherbench.pipeline.editing import remove_item, round_trip_yaml, yaml_text
from featherbench.pipeline.project import PIPELINE_FILE, back_up, preset_text
from featherbench.pipeline.resolve import PrecisionInput
from featherbench.report.dvc_plots import template_files


def read_pipeline(path: Path) -> CommentedMap:
    try:
        pipeline = round_trip_yaml().load(path)
    except FileNotFoundError:
        raise FeatherbenchError(f"{path} does not exist, so this is no study to upgrade.") from None
    except YAMLError as error:
        raise FeatherbenchError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(pipeline, CommentedMap) or not _ours(pipeline):
        raise FeatherbenchError(f"{path} has no featherbench stage, so is no study to upgrade.")
    return pipeline


def stage_bodies(pipeline: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each stage's keys by its name, those of a ``foreach`` included."""
    stages = pipeline.get("stages")
    named = stages.items() if isinstance(stages, dict) else ()
    return {name: stage.get("do", stage) for name, stage in named if isinstance(stage, dict)}


def params_lists(body: dict[str, Any]) -> list[CommentedSeq | None]:
    """The lists in which a stage names keys of ``params.yaml``. ``None`` stands for all keys."""
    listed = body.get("params") or CommentedSeq()
    files = [item for entry in listed if isinstance(entry, dict) for item in entry.items()]
    return [listed, *(keys or None for file, keys in files if Path(file).name == "params.yaml")]


def update_stages(pipeline: CommentedMap) -> list[str]:
    """Edit the stages in place, and say how. Stages that share an anchor change together."""
    current = stage_bodies(YAML(typ="safe", pure=True).load(PIPELINE_FILE))
    edits = _add_teacher(pipeline["stages"])
    for name, body in _ours(pipeline).items():
        if name not in current or not (deps := body.get("deps")):
            continue
        wanted = current[name].get("deps", [])
        for position, path in enumerate(wanted):
            if path not in deps:
                after = deps.index(wanted[position - 1]) + 1 if position else 0
                deps.insert(min(after, len(deps) - 1), path)
                edits.append(f"{name} now depends on {path}.")
        if retired := [path for path in deps if "inputs/code/" in path and path not in wanted]:
            for path in retired:
                remove_item(deps, path)
            edits.append(f"{name} has one fingerprint of the code in place of {len(retired) + 1}.")
        for keys in params_lists(body):
            if keys and "compute" in keys and "training.stage" in body["cmd"]:
                remove_item(keys, "compute")
                edits.append(f"{name} no longer depends on the device, or on all of compute.")
    return edits


def _add_teacher(stages: CommentedMap) -> list[str]:
    if "teacher" in stages or "split" not in stages:
        return []
    stage = round_trip_yaml().load(PIPELINE_FILE)["stages"]["teacher"]
    stages.insert(list(stages).index("split") + 1, "teacher", stage)
    return ["added the teacher stage, which does nothing until a teacher is set."]


def _ours(pipeline: CommentedMap) -> dict[str, dict[str, Any]]:
    bodies = stage_bodies(pipeline)
    return {name: body for name, body in bodies.items() if "featherbench." in str(body.get("cmd"))}


# Each key since the first release, with the value that behaves as its absence does.
NEW_KEYS = {
    "image_fit": "stretch",
    "variants": "{}",
    "search": "{}",
    "data_rules": "1",
    "teacher": "{}",
    "require": "{}",
    "split.folds": "null",
    "recipe.distil": "false",
    "recipe.squeezenet_bias": "10",
    "recipe.frozen": "0",
    "recipe.fine_tune": "false",
    "recipe.warmup": "null",
}


def with_new_keys(path: Path, pipeline: dict[str, Any]) -> tuple[str, list[str]]:
    """The file's new text, and a line about each key that was added to it."""
    read_params(path)
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        raise FeatherbenchError(f"{path} is not UTF-8, which DVC needs. Save it so.") from None
    added = []
    for dotted, value in NEW_KEYS.items():
        *section, key = dotted.split(".")
        params = round_trip_yaml().load(text)
        holder = params.get(section[0]) if section else params
        shown = re.search(rf"^\s*# *{key}:", text, re.MULTILINE)
        if not isinstance(holder, CommentedMap) or key in holder or shown:
            continue
        line = f"{f'{key}: {value}':<{26 - 2 * len(section)}} {_comment(key)}"
        place = params.lc.key(section[0])[0] + 1 if section else None
        indent = " " * (
            holder.lc.col if holder and not holder.fa.flow_style() else 2 * len(section)
        )
        with_value = _insert(text, place, indent + line)
        if _is_hashed(dotted, pipeline) or not _parses(with_value):
            text = _insert(text, place, f"{indent}# {line}")
            added.append(f"added {dotted} as a comment, since a value there would rerun stages.")
        else:
            text = with_value
            added.append(f"added {dotted}: {value}, which changes no result.")
    return text, added


def _comment(key: str) -> str:
    return re.findall(rf"^ *{key}:.*?(# .*)$", preset_text("custom"), re.MULTILINE)[0]


def _insert(text: str, place: int | None, line: str) -> str:
    """Put a line after so many others, or at the end, with the file's own line ending."""
    ending = "\r\n" if "\r\n" in text else "\n"
    lines = text.removesuffix(ending).split(ending)
    lines.insert(len(lines) if place is None else place, line)
    return ending.join(lines) + ending


def _is_hashed(dotted: str, pipeline: dict[str, Any]) -> bool:
    """Whether a stage depends on a section above this key. DVC hashes a section whole."""
    lists = [keys for body in stage_bodies(pipeline).values() for keys in params_lists(body)]
    return any(keys is None or any(dotted.startswith(f"{k}.") for k in keys) for keys in lists)


def _parses(text: str) -> bool:
    """A line cannot be added to a file that is written as one pair of braces."""
    with suppress(YAMLError):
        round_trip_yaml().load(text)
        return True
    return False


_PARAMS, _PRECISION = "../../params.yaml", "../inputs/precision.json"


def carry_over(root: Path, pipeline: dict[str, Any]) -> Iterator[str]:
    file, yaml = root / "dvc.lock", YAML()
    try:
        lock = yaml.load(file) if file.exists() else None
    except YAMLError:
        raise FeatherbenchError(
            f"{file} is not valid YAML. Resolve any merge conflict in it, or delete it: "
            "`dvc repro` then restores finished runs from the run cache."
        ) from None
    bodies = stage_bodies(pipeline)
    updated = {name for name, body in bodies.items() if _PRECISION in (body.get("deps") or ())}
    entries = (lock.get("stages") if isinstance(lock, dict) else None) or {}
    in_lock = sum(_restate(e) for name, e in entries.items() if name.partition("@")[0] in updated)

    if any((folder / ".dvc").is_dir() for folder in (root, *root.parents)):
        with open_project(root, lock=True) as project:
            # The old entries stay, for the commits and experiments that have the old dvc.yaml.
            runs = [(entry, time) for entry, time in project.cached_runs() if _restate(entry)]
            if copied := sum(project.add_cached_run(entry, time) for entry, time in runs):
                yield f"DVC's run cache: carried over {copied} finished run(s)."
    if in_lock:
        text = io.StringIO()
        yaml.dump(lock, text)
        write_text(file, text.getvalue())
        yield f"dvc.lock: carried over {in_lock} training stage(s)."


def _restate(entry: Entry) -> bool:
    """Swap the ``compute`` section for the file that holds its precision, if it is not done."""
    params = entry.get("params", {}).get(_PARAMS, {})
    if "compute" not in params or "deps" not in entry:
        return False
    if any(dependency["path"] == _PRECISION for dependency in entry["deps"]):
        return False
    precision = (params["compute"] or {}).get("precision", Compute().precision)
    if "featherbench.training.stage" in entry["cmd"]:
        del params["compute"]
    added = file_entry(_PRECISION, PrecisionInput(precision=precision).text)
    entry["deps"] = sorted([*entry["deps"], added], key=lambda dependency: dependency["path"])
    return True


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
