"""Restating finished runs in the terms of the new ``dvc.yaml``, in the lock file and the run cache.

An entry is translated from what it recorded, never from the workspace. So a run that was stale
stays stale, and uncommitted edits play no part.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from featherbench.core.dvc_adapter import Entry, file_entry, open_project
from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import write_text
from featherbench.pipeline.inputs import PrecisionInput
from featherbench.pipeline.upgrade.pipeline_file import stage_bodies
from featherbench.training.config import Compute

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
