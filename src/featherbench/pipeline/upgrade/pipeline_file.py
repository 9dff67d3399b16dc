"""Giving our stages in ``dvc.yaml`` this release's dependencies. All else in it is the user's."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedMap, CommentedSeq, YAMLError

from featherbench.core.errors import FeatherbenchError
from featherbench.pipeline.editing import remove_item, round_trip_yaml
from featherbench.pipeline.settings import PIPELINE_FILE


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
