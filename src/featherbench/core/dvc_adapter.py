"""Questions to DVC, and changes to its records, for which it has no public API.

Everything used here is private to DVC. ``tests/core/test_dvc_adapter.py`` sets it against what the
``dvc`` command does, so run that before you widen DVC's range of versions.
"""

import hashlib
import logging
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any

from dvc.config import Config as DvcConfig
from dvc.dependency import ParamsDependency
from dvc.dirs import site_cache_dir
from dvc.dvcfile import load_file
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.stage import PipelineStage, create_stage
from dvc.stage.cache import _can_hash, _get_cache_hash
from dvc.stage.loader import StageLoader
from dvc.stage.serialize import to_single_stage_lockfile
from dvc.utils.serialize import dump_yaml, load_yaml
from dvc_data.hashfile.build import build
from dvc_data.hashfile.hash import file_md5
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.transfer import transfer
from dvc_data.hashfile.tree import Tree
from dvc_objects.fs.local import localfs

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import atomic_file

# A stage as the lock file and the run cache write it: cmd, deps, params and outs.
Entry = dict[str, Any]

_LOGGERS = ("dvc", "dvc_data", "dvc_objects")


@contextmanager
def open_project(root: Path, *, lock: bool = False) -> Iterator["Project"]:
    """Open a study's DVC repository, quietly.

    Take the ``lock`` to change the workspace or the lock file, and for ``Stage.would_run``.
    """
    try:
        with quiet_dvc(), Repo(str(root)) as repo, repo.lock if lock else nullcontext():
            yield Project(repo, root)
    except DvcException as error:
        cause = f": {error.__cause__}" if error.__cause__ else ""
        raise FeatherbenchError(f"DVC cannot use this study: {error}{cause}") from None


@contextmanager
def quiet_dvc() -> Iterator[None]:
    """Silence DVC's messages and its progress bars, which follow the levels of its loggers."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def ensure_site_cache(root: Path, otherwise: Path) -> None:
    """Give DVC another folder for its indexes if it cannot write its own, as in some containers."""
    usual = Path(site_cache_dir(), "repo").absolute()
    if not os.access(next(filter(Path.exists, (usual, *usual.parents))), os.W_OK):
        with DvcConfig(str(root / ".dvc")).edit("local") as config:
            config["core"]["site_cache_dir"] = str(otherwise)


def file_entry(path: str, text: str) -> dict[str, Any]:
    """Name a file with this text as an entry does."""
    content = text.encode()
    md5 = hashlib.md5(content, usedforsecurity=False).hexdigest()
    return {"path": path, "hash": "md5", "md5": md5, "size": len(content)}


def content_entry(path: Path) -> dict[str, Any]:
    """Hash a file or folder as an entry names it, which needs no project."""
    if path.is_file():
        return {"md5": file_md5(str(path), localfs), "size": path.stat().st_size}
    files, tree = [file for file in path.rglob("*") if file.is_file()], Tree()
    for file in files:
        tree.add(file.relative_to(path).parts, None, HashInfo("md5", file_md5(str(file), localfs)))
    tree.digest()
    size = sum(file.stat().st_size for file in files)
    return {"md5": tree.oid, "size": size, "nfiles": len(files)}


class Stage:
    """A stage of ``dvc.yaml`` with its entry in the lock file, such as ``scratch@KEY``."""

    def __init__(self, stage: Any) -> None:
        self._stage = stage
        self.name: str = stage.name
        self.group, _, self.item = self.name.partition("@")

    @property
    def has_outputs(self) -> bool:
        return any(output.exists for output in self._stage.outs)

    @property
    def is_recorded(self) -> bool:
        return all(output.hash_info for output in self._stage.outs)

    @property
    def is_lost(self) -> bool:
        """Whether the lock file names outputs that the cache lacks."""
        return self.is_recorded and not self._stage.outs_cached()

    def changed_params(self) -> list[str]:
        files = (each for each in self._stage.deps if isinstance(each, ParamsDependency))
        found = (status for file in files for status in file.status().values())
        return [key for status in found for key in (status if isinstance(status, dict) else ["?"])]

    def changed_files(self, texts: Mapping[Path, str]) -> list[Path]:
        """List the dependencies and outputs that are not as recorded.

        ``texts`` stand in place of files.
        """
        changed = []
        for file in (*self._stage.deps, *self._stage.outs):
            if isinstance(file, ParamsDependency):
                continue
            if (path := Path(file.fs_path)) in texts:
                differs = file.hash_info.value != file_entry("", texts[path])["md5"]
            else:
                differs = bool(file.workspace_status())
            if differs:
                changed.append(path)
        return changed

    def cached_files(self) -> dict[str, Path]:
        """Return where the cache keeps each file of the stage's one folder.

        The result is empty if any is missing.
        """
        if not self.is_recorded or self.is_lost:
            return {}
        folder = self._stage.outs[0]
        return {
            "/".join(parts): Path(folder.cache.oid_to_path(content.value))
            for parts, _, content in folder.get_obj()
        }

    def would_run(self) -> bool:
        """Say whether ``dvc repro`` would run the stage, as it is stale and not restorable."""
        stage = self._stage
        if not stage.changed():
            return False
        if self.is_recorded and not (stage.changed_stage() or stage.changed_deps()):
            return self.is_lost
        return self._cached_run() is None

    def inputs(self) -> Entry:
        """Return the stage's entry with its current dependencies, for ``Project.cache_run``."""
        self._stage.save_deps()
        return deepcopy(to_single_stage_lockfile(self._stage))

    @property
    def is_cached(self) -> bool:
        """Whether the run cache holds outputs for the dependencies as they are now."""
        return self._cached_run() is not None

    def restore(self) -> bool:
        """Check the outputs out of the run cache, if it has them. Then use ``Project.record``."""
        if (entry := self._cached_run()) is None:
            return False
        self._stage.remove_outs()
        StageLoader.fill_from_lock(self._stage, entry)
        self._stage.ignore_outs()
        self._stage.checkout(force=True)
        return True

    def _cached_run(self) -> Entry | None:
        stage, runs = self._stage, self._stage.repo.stage_cache
        if not all(dependency.exists for dependency in stage.deps) or not _can_hash(stage):
            return None
        stage.save_deps()
        entry: Entry | None = runs._load(stage)
        if entry is None:
            return None
        # The run cache's own way to do this works only with the study as the current folder.
        paths = [output["path"] for output in entry["outs"]]
        twin = create_stage(
            PipelineStage, stage.repo, stage.path, cmd=stage.cmd, wdir=stage.wdir, outs=paths
        )
        StageLoader.fill_from_lock(twin, entry)
        return entry if twin.outs_cached() else None


class Project:
    """A study's own ``dvc.yaml``. Other pipelines and ``.dvc`` files are never read."""

    def __init__(self, repo: Any, root: Path) -> None:
        self._repo = repo
        self._file = load_file(repo, str(root / "dvc.yaml"))
        self._runs = Path(repo.stage_cache.cache_dir)

    def stage(self, name: str) -> Stage | None:
        return Stage(self._file.stages[name]) if name in self._file.stages else None

    def stages(self, groups: Collection[str] | None = None) -> list[Stage]:
        names = [n for n in self._file.stages if groups is None or n.partition("@")[0] in groups]
        return [Stage(self._file.stages[name]) for name in names]

    def record(self, stages: list[Stage]) -> None:
        """Write the lock file once. ``dvc repro`` rewrites all of it after each stage."""
        self._file.dump_stages([stage._stage for stage in stages], update_pipeline=False)

    def cache_run(self, inputs: Entry, folder: Path) -> None:
        """Enter a run that was made elsewhere. ``folder`` stands for its working directory."""
        paths = (output["path"] for output in inputs["outs"])
        outputs = [{"path": path, **self.add_to_cache(folder / path)} for path in paths]
        self.add_cached_run(inputs | {"outs": outputs})

    def add_to_cache(self, path: Path) -> dict[str, Any]:
        """Copy a file or folder into the cache, and return how an entry names its content."""
        cache = self._repo.cache.local
        staged, meta, content = build(cache, str(path), cache.fs, "md5")
        transfer(staged, cache, {content.hash_info}, shallow=False)
        sizes = {"size": meta.size} | ({"nfiles": meta.nfiles} if meta.nfiles else {})
        return {"hash": "md5", "md5": content.oid, **sizes}

    def cached(self, md5: str) -> dict[str, Path]:
        """Find a folder's files in the cache, or a lone file as "". Empty if any is missing."""
        cache = self._repo.cache.local
        if not md5 or not (path := Path(cache.oid_to_path(md5))).is_file():
            return {}
        if not md5.endswith(".dir"):
            return {"": path}
        files = {
            "/".join(parts): Path(cache.oid_to_path(content.value))
            for parts, _, content in Tree.load(cache, HashInfo("md5", md5))
        }
        return files if all(map(Path.is_file, files.values())) else {}

    @property
    def has_remote(self) -> bool:
        return bool(self._repo.config["remote"])

    def cached_runs(self) -> Iterator[tuple[Entry, float]]:
        """Yield each entry of the run cache with its time. Of those alike, DVC takes the newest."""
        for file in sorted(self._runs.glob("*/*/*")):
            try:
                entry = load_yaml(file)
            except DvcException:
                continue
            if "outs" in entry:
                yield entry, file.stat().st_mtime

    def add_cached_run(self, entry: Entry, time: float | None = None) -> bool:
        """Return whether the entry is new."""
        key = _get_cache_hash(dict(entry), key=True)
        file = self._runs / key[:2] / key / _get_cache_hash(entry)
        if file.exists():
            return False
        with atomic_file(file) as partial:
            dump_yaml(partial, entry)
            os.utime(partial, (time, time) if time else None)
        return True
