"""Restating finished stages for today's commands and files, in ``dvc.lock`` and the run cache.

An entry is translated from what it recorded, never from the workspace. So a stage that was stale
stays stale. An entry that cannot be translated keeps its old command, which makes it stale too.
The stages after training are quick, and simply run again.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, get_args

from ruamel.yaml import YAML, YAMLError

from featherbench.core.config import BUILT_IN, Compute, Config, DatasetConfig, SplitConfig
from featherbench.core.dvc_adapter import Entry, file_entry
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import json_sha256, read_or_empty, write_text
from featherbench.core.layout import Layout, Place
from featherbench.core.records import Record
from featherbench.core.shape import ImageSize
from featherbench.data.split import Ledger
from featherbench.data.store import (
    INFO_FILE,
    DatasetInfo,
    open_store,
    read_examples,
    write_examples,
)
from featherbench.models.records import ModelInput
from featherbench.pipeline.resolve import BehaviourInput, PrecisionInput
from featherbench.pipeline.upgrade.datasets import (
    ConvertedStore,
    convert_store,
    has_copies_across,
    seeded_ledger,
)
from featherbench.pipeline.upgrade.outputs import Outputs, copy
from featherbench.pipeline.upgrade.probabilities import add_probabilities, lacks_probabilities
from featherbench.pipeline.upgrade.user_models import with_imports_hashed
from featherbench.pipeline.upgrade.yaml_files import new_command, stage_of
from featherbench.runs.records import RUN_FILE, load_run
from featherbench.teacher.identity import TeacherInput

# The stages that are carried over, with the behaviour version that their results are brought up to.
_CARRIED = {
    "prepare": ("preparing", 3),
    "split": ("splitting", 2),
    "teacher": None,
    "train": ("training", 1),
}
# The MD5 of what both releases wrote in data/inputs/code/ for those stages.
_RELEASED_CODE = {
    "1e499ba3388ce15fdc7b33078fa0e461",
    "8dd98827896b542af7b4c2fea1a925f7",
    "9d6fbc1b0dde7ae0e0448b59aabe3a46",
    "570f6067438f0aa41728441501e55505",
    "500c206cdebac88d372e6cea3cf07452",
}


class _StaleError(Exception):
    """An error for an entry that cannot be carried over."""


class _MissingError(_StaleError):
    """An error for an entry that names something in neither the workspace nor the cache."""


def carry_over(layout: Layout, config: Config, outputs: Outputs, outdated: bool) -> Iterator[str]:
    """Bring the study's finished work up to date, and yield a line about each change.

    In a study that a teammate has upgraded, only this clone's run cache is left to do.
    """
    lock_file, project = layout.root / "dvc.lock", outputs.project
    lock = _read_lock(lock_file)
    locked = {name: e for name, e in lock.get("stages", {}).items() if _is_carried(e)}
    cached = [each for each in (project.cached_runs() if project else ()) if _is_carried(each[0])]
    # The old entries stay in the run cache, for the commits that have the old dvc.yaml.
    memo, seen = layout.scratch / "upgraded", json_sha256([entry for entry, _ in cached])
    if not outdated and (not (locked or cached) or read_or_empty(memo) == seen):
        return

    translator = _Translator(layout, config, outputs)
    translator.convert_datasets(list(locked.values()))
    restated, missing = {}, []
    for name, entry in locked.items():
        try:
            restated[name] = translator.restate(entry)
        except _MissingError:
            missing.append(name)
        except _StaleError:
            continue
    if missing and outdated and project and project.has_remote:
        raise FeatherbenchError(
            f"dvc.lock names results that are not here, such as those of {missing[0]}. Run "
            "`dvc pull --run-cache`, and then upgrade. If they are lost, delete dvc.lock first."
        )
    translator.convert_other_runs()
    runs = []
    for entry, time in sorted(cached, key=lambda each: stage_of(each[0]["cmd"]) != "prepare"):
        with suppress(_StaleError):
            runs.append((translator.restate(entry), time))

    for name, ledger in translator.ledgers.items() if outdated else ():  # Else git has them.
        ledger.save()
        yield f"ledger/{name}.csv: written from the old split. Commit it."
    outputs.apply()
    _restore_inputs(layout, lock, outputs)
    if project and (added := sum(project.add_cached_run(*run) for run in runs)):
        yield f"DVC's run cache: carried over {added} finished stage(s)."
    if restated:
        lock["stages"].update(restated)
        text = io.StringIO()
        YAML().dump(lock, text)
        write_text(lock_file, text.getvalue())
        yield f"dvc.lock: carried over {len(restated)} finished stage(s)."
    if missing and outdated:
        yield f"dvc.lock: the results of {len(missing)} stage(s) are not here, so those will run."
    yield from translator.lines
    if not translator.unscored:
        write_text(memo, seen)


def _read_lock(file: Path) -> dict[str, Any]:
    try:
        lock = YAML().load(file) if file.exists() else None
    except YAMLError:
        raise FeatherbenchError(
            f"{file} is not valid YAML. Resolve any merge conflict in it, or delete it: "
            "`dvc repro` then restores finished runs from the run cache."
        ) from None
    return lock if isinstance(lock, dict) and lock.get("stages") else {}


def _is_carried(entry: Entry) -> bool:
    return stage_of(entry.get("cmd")) in _CARRIED and "deps" in entry and "outs" in entry


def _restore_inputs(layout: Layout, lock: dict[str, Any], outputs: Outputs) -> None:
    """Put ``data/inputs`` back, which DVC deleted if a ``dvc repro`` failed before the upgrade."""
    for output in lock.get("stages", {}).get("resolve", {}).get("outs", ()):
        if not layout.inputs.exists() and (folder := outputs.find(output.get("md5", ""))):
            copy(folder, layout.inputs)


class _Translator:
    """A converter of old results.

    It converts each old store, split, input and run once, and restates the entries that name it.
    """

    def __init__(self, layout: Layout, config: Config, outputs: Outputs) -> None:
        self.layout, self.config, self.outputs = layout, config, outputs
        self.lines: list[str] = []
        self.ledgers: dict[str, Ledger] = {}
        self.unscored: set[str] = set()
        self._stores: dict[str, ConvertedStore] = {}
        self._leaky_splits: set[str] = set()
        self._old_runs: dict[str, tuple[Path, Path]] = {}
        for file in layout.inputs.rglob("*.json"):
            outputs.add_from_workspace(file)
        for place in get_args(Place):
            for file in sorted((layout.root / "data" / place).rglob(RUN_FILE)):
                with suppress(FeatherbenchError):
                    self._add_run(file.parent, place)

    def convert_datasets(self, locked: list[Entry]) -> None:
        """Convert the study's own datasets. A fault in their photos stops the upgrade."""
        for name in self.config.study.datasets:
            self._convert_dataset(name, locked)

    def convert_other_runs(self) -> None:
        """Convert the runs in the workspace that no entry has led to, on the stores beside them."""
        for md5, (checkpoint, store) in self._old_runs.items():
            with suppress(_StaleError):
                self._convert_run(md5, checkpoint, store)

    def restate(self, old: Entry) -> Entry:
        """Return an entry as today's stage would have recorded it."""
        entry, stage = deepcopy(old), str(stage_of(old["cmd"]))
        entry["cmd"] = new_command(old["cmd"])
        code = [each for each in entry["deps"] if "inputs/code/" in each["path"]]
        if not _RELEASED_CODE.issuperset(_hashes(code)):
            raise _StaleError
        self._convert_files(entry, stage)
        up = "../" if stage == "train" else "data/"
        deps = [each for each in entry["deps"] if each not in code]
        if behaviour := _CARRIED[stage]:
            text = BehaviourInput(version=behaviour[1]).text
            deps.append(file_entry(f"{up}inputs/code/{behaviour[0]}.json", text))
        for values in entry.get("params", {}).values() if stage == "train" else ():
            if "recipe" in values:
                values["recipe"] = values["recipe"] or {}
                values["recipe"].pop("shortcuts", None)
                values["recipe"].setdefault("refresh_batch_norm", False)
            if "compute" in values:
                precision = (values.pop("compute") or {}).get("precision", Compute().precision)
                text = PrecisionInput(precision=precision).text
                deps = [each for each in deps if each["path"] != f"{up}inputs/precision.json"]
                deps.append(file_entry(f"{up}inputs/precision.json", text))
        for each in (*deps, *entry["outs"]):
            if new := self.outputs.replacement(each.get("md5", "")):
                each.update(self.outputs.entries[new])
        entry["deps"] = sorted(deps, key=lambda each: each["path"])
        return entry

    def _add_run(self, folder: Path, place: Place) -> None:
        key = load_run(folder).key
        checkpoint = self.layout.checkpoint(key, place)
        if lacks_probabilities(folder) and checkpoint.exists():
            self.outputs.add_from_workspace(checkpoint)
            md5 = self.outputs.add_from_workspace(folder)
            self._old_runs[md5] = checkpoint, self.layout.dataset(key.dataset)

    def _convert_files(self, entry: Entry, stage: str) -> None:
        store = _hash_in(entry, "datasets")
        try:
            converted = self._store(store, _param(entry, "image_size"))
            if stage == "prepare":
                info = DatasetInfo.load(converted / INFO_FILE)
                (source,) = (d for d in entry["deps"] if "inputs/datasets/" in d["path"])
                source.update(file_entry(source["path"], info.asked.text))
                return
            split = _hash_in(entry, "splits")
            self._convert_split(split, store)
            if stage == "split" and split in self._leaky_splits:
                raise _StaleError
            for each in entry["deps"]:
                if each["path"].endswith("inputs/teacher.json"):
                    self._convert_input(each["md5"], TeacherInput)
                elif "inputs/models/" in each["path"]:
                    self._convert_input(each["md5"], ModelInput)
            if stage == "train":
                run, checkpoint = (
                    next(md5 for md5 in _hashes(entry["outs"]) if md5.endswith(".dir") == is_folder)
                    for is_folder in (True, False)
                )
                if (folder := self.outputs.find(run)) and lacks_probabilities(folder):
                    self._convert_run(run, self._find(checkpoint), converted)
        except FeatherbenchError:
            raise _StaleError from None

    def _convert_dataset(self, name: str, locked: list[Entry]) -> None:
        """Convert a dataset as the lock file has it, or else as the workspace does."""
        layout, outputs = self.layout, self.outputs
        store, split = (
            outputs.add_from_workspace(path) if path.exists() else ""
            for path in (layout.dataset(name), layout.split(name))
        )
        size, drawn_by = self.config.image_size, self.config.split
        for entry in locked:
            paths = {PurePosixPath(output["path"]).name for output in entry["outs"]}
            if stage_of(entry["cmd"]) == "prepare" and name in paths:
                store, size = _hash_in(entry, "datasets"), _param(entry, "image_size")
            elif stage_of(entry["cmd"]) == "split" and f"{name}.csv" in paths:
                split = _hash_in(entry, "splits")
                drawn_by = SplitConfig.model_validate(_param(entry, "split") or {})
        try:
            self._store(store, size)
        except _StaleError:
            return
        except FeatherbenchError as error:
            raise FeatherbenchError(
                f"{name}: {error}\nNothing was changed. See to that, and upgrade again."
            ) from None
        converted = self._stores[store]
        if converted.finding:
            self.lines.append(f"{name}: {converted.finding}")
        if not (file := outputs.find(split)):
            return
        if (
            DatasetInfo.load(converted.folder / INFO_FILE).source.path
            and not layout.ledger(name).exists()
        ):
            sides = read_examples(file)
            self.ledgers[name] = seeded_ledger(layout, converted.folder, sides, drawn_by)
        with suppress(_StaleError):
            self._convert_split(split, store)
        if split in self._leaky_splits:
            self.lines.append(
                f"{name}: copies of a photo lie on two sides of its split. They will go to "
                "training, or leave it if the source holds one out, and its runs will train again."
            )

    def _store(self, md5: str, size: ImageSize | None = None) -> Path:
        """Convert a store, given the ``size`` that it was prepared for. Return its new folder."""
        if md5 not in self._stores:
            old = self._find(md5)
            if size is None:
                raise _StaleError
            source = DatasetInfo.load(old / INFO_FILE).source
            dataset = self.config.datasets.get(source.name, DatasetConfig(path=source.path))
            work = self.outputs.new_folder()
            self._stores[md5] = convert_store(old, work, size, dataset, self.layout)
            self.outputs.replace(md5, self._stores[md5].folder)
        return self._stores[md5].folder

    def _convert_split(self, md5: str, store_md5: str) -> None:
        """Keep each image on its side, and give it the group that it has now."""
        folder = self._store(store_md5)
        if self.outputs.replacement(md5):
            return
        store, sides = open_store(folder), read_examples(self._find(md5))
        if [example.id for example in sides] != store.ids:
            raise _StaleError
        # A built-in dataset keeps its official test set, and has no ledger to mend the rest by.
        if store.info.name not in BUILT_IN and has_copies_across(store, sides):
            self._leaky_splits.add(md5)
        file = self.outputs.new_folder() / "split.csv"
        pairs = zip(store.examples, sides, strict=True)
        write_examples(file, (replace(example, split=old.split) for example, old in pairs))
        self.outputs.replace(md5, file)

    def _convert_input(self, md5: str, kind: type[Record]) -> None:
        """Write a stage's input in full. Earlier releases left out some fields at their default."""
        if not self.outputs.replacement(md5):
            record, file = kind.load(self._find(md5)), self.outputs.new_folder() / "input.json"
            if isinstance(record, ModelInput):
                record.recipe.pop("shortcuts", None)
            with_imports_hashed(record).save(file)
            self.outputs.replace(md5, file)

    def _convert_run(self, md5: str, checkpoint: Path, store: Path) -> None:
        if md5 in self.unscored:
            raise _StaleError
        if self.outputs.replacement(md5):
            return
        old, folder = self._find(md5), self.outputs.new_folder()
        key = load_run(old).key
        note(f"Scoring {key} again, for the probabilities that it did not keep.")
        try:
            add_probabilities(old, checkpoint, open_store(store), folder)
        except FeatherbenchError as error:
            self.unscored.add(md5)
            self.lines.append(
                f"{key} could not be scored again: {error}\n  See to that and upgrade again, or "
                "else `dvc repro` trains it anew if the study lists it."
            )
            raise _StaleError from None
        self.outputs.replace(md5, folder)

    def _find(self, md5: str) -> Path:
        if not (path := self.outputs.find(md5)):
            raise _MissingError
        return path


def _hashes(files: list[dict[str, Any]]) -> list[str]:
    return [each.get("md5", "") for each in files]


def _hash_in(entry: Entry, folder: str) -> str:
    """Find the hash of what an entry reads or writes in a folder of ``data/``."""
    for each in (*entry["deps"], *entry["outs"]):
        parts = PurePosixPath(each["path"]).parts
        if len(parts) == 3 and parts[1] == folder and "md5" in each:
            return str(each["md5"])
    raise _StaleError


def _param(entry: Entry, key: str) -> Any:
    return next((values[key] for values in entry.get("params", {}).values() if key in values), None)
