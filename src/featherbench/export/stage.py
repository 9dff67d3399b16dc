"""The ``runtime`` stage: every run exported, scored and timed, through a cache."""

import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, get_args

from featherbench.core.config import Config, ProfileConfig
from featherbench.core.errors import cause_of, note, some
from featherbench.core.files import atomic_folder, file_sha256, json_sha256
from featherbench.core.layout import Layout, Place
from featherbench.core.records import Record
from featherbench.core.resources import EAGER, INT8, RUNTIME_LABELS, Runtime
from featherbench.core.study import RunKey
from featherbench.core.versions import source_marks
from featherbench.export.timing import (
    blank_row,
    latency_rows,
    static_rows,
    unmeasured,
    yardstick_ms,
)
from featherbench.export.trained import Trained
from featherbench.inference.records import (
    HEAT_MAPS_FILE,
    RUNTIME_FILE,
    RuntimeResults,
    RuntimeRun,
    drifted,
    runtime_run_folder,
    save_heat_maps,
)
from featherbench.inference.runtimes import check_installed, session_of, versions_of
from featherbench.profiling.machine import describe_machine
from featherbench.profiling.pooling import pooled
from featherbench.profiling.records import Machine, Measurement, Profile
from featherbench.profiling.stage import profile
from featherbench.runs.predictions import probabilities_file
from featherbench.runs.records import (
    RUN_FILE,
    HeldOut,
    load_predictions,
    load_run,
    predictions_file,
)

UNUSED_DAYS = 14

_CONVERSION_FILE = "conversion.json"
_TIMING_FILE = "timing.json"


class _Cached(Record):
    REMEDY: ClassVar[str] = "Delete its folder, which is only a cache."


class Conversion(_Cached):
    """``counts`` is as in ``convert.Written``."""

    run: RuntimeRun
    counts: list[dict[str, Any]] = []  # noqa: RUF012


class Timing(_Cached):
    protocol: ProfileConfig
    yardstick_ms: float
    rows: list[Measurement]


@dataclass(frozen=True)
class RuntimeCache:
    layout: Layout
    runtime: str
    machine: Machine

    def converted(
        self, key: RunKey, with_files: bool, place: Place = "study"
    ) -> tuple[Conversion, Path]:
        """The folder holds the predictions, and the files if they were ever asked for."""
        tools = versions_of(self.runtime), self.machine.text
        folder = self._home / _identity(self.layout, key, place, *tools)
        if (folder / _CONVERSION_FILE).exists():
            folder.touch()
            found = Conversion.load(folder / _CONVERSION_FILE)
            has_files = all((folder / name).exists() for name in session_of(self.runtime).FILES)
            if has_files or found.run.failure or not with_files:
                return found, folder
        with atomic_folder(folder) as partial:
            found = _convert(Trained.open(self.layout, key, place), self.runtime, partial)
            found.save(partial / _CONVERSION_FILE)
            for name in session_of(self.runtime).FILES:
                if found.run.failure or not with_files:
                    (partial / name).unlink(missing_ok=True)
        return found, folder

    def timed(
        self,
        folders: Mapping[Path, Measurement],
        config: ProfileConfig,
        network_of: Callable[[str], str],
    ) -> tuple[dict[Path, list[Measurement]], float]:
        """Each folder's latencies, and the yardstick that they are comparable with.

        A timing is taken again if the machine was of another speed then. So is a noisy one, when
        there is nothing new, since that is how a user asks for better timings.
        """
        now_ms = yardstick_ms()
        files = {folder: folder / _TIMING_FILE for folder in folders}
        earlier = {folder: Timing.load(file) for folder, file in files.items() if file.exists()}
        earlier = {folder: each for folder, each in earlier.items() if each.protocol == config}
        nothing_new = len(earlier) == len(folders)
        reported = pooled((row for each in earlier.values() for row in each.rows), network_of)
        noisy = {row.model for row in reported if row.noisy and nothing_new}
        rows = {
            folder: each.rows
            for folder, each in earlier.items()
            if not drifted(each.yardstick_ms, now_ms) and folders[folder].model not in noisy
        }
        if again := some(folders[folder].model for folder in earlier if folder not in rows):
            note(f"Timing {again} again, since the machine was noisy or of another speed then.")
        wanted = {folder: row for folder, row in folders.items() if folder not in rows}
        for folder, own in latency_rows(wanted, config, self.machine).items():
            rows[folder] = own
            Timing(protocol=config, yardstick_ms=now_ms, rows=own).save(files[folder])
        return rows, now_ms

    def prune(self) -> None:
        _prune(self._home)

    @property
    def _home(self) -> Path:
        return self.layout.scratch / "runtimes" / self.runtime


def heat_maps_file(layout: Layout, key: RunKey) -> Path:
    """They are made in PyTorch, so all runtimes share them."""
    folder = layout.scratch / "heat_maps" / _identity(layout, key, "study")
    if not (folder / HEAT_MAPS_FILE).exists():
        from featherbench.export.heat_maps import heat_maps

        _prune(folder.parent)
        trained = Trained.open(layout, key)
        test = load_predictions(layout.run(key), "test", trained.run.classes)
        save_heat_maps(folder, heat_maps(trained, test))
    folder.touch()
    return folder / HEAT_MAPS_FILE


def _prune(home: Path) -> None:
    for folder in home.glob("*"):
        if time.time() - folder.stat().st_mtime > UNUSED_DAYS * 24 * 3600:
            shutil.rmtree(folder, ignore_errors=True)


def _identity(layout: Layout, key: RunKey, place: Place, *tools: object) -> str:
    """A run's record holds the fingerprint of its pixels, and of a user's own module."""
    files = (layout.run(key, place) / RUN_FILE, layout.checkpoint(key, place))
    return json_sha256(
        [file_sha256(*files, layout.split(key.dataset)), source_marks()["export"], *tools]
    )


def _convert(trained: Trained, runtime: str, folder: Path) -> Conversion:
    # These import torch, which a stage with nothing to convert has no use for.
    from featherbench.export.checked import agreement, export_fp32, export_int8
    from featherbench.export.convert import ExportError

    key, int8 = trained.run.key, runtime.endswith(INT8)
    with TemporaryDirectory() as scratch:
        try:
            checked = export_fp32(trained, runtime, Path(scratch) if int8 else folder)
            if int8:
                checked = export_int8(trained, runtime, checked, Path(scratch), folder)
        except ExportError as error:
            return Conversion(run=RuntimeRun(**key._asdict(), failure=str(error)))
    checked.val.save(predictions_file(folder, "val"))
    checked.test.save(predictions_file(folder, "test"))
    note(
        f"{key}: top-1 {checked.test.scores.top1:.2f} in {RUNTIME_LABELS[runtime]}, "
        f"{trained.run.test.top1:.2f} in PyTorch"
    )
    scored = RuntimeRun(
        **key._asdict(),
        val=checked.val.scores,
        test=checked.test.scores,
        agreement=agreement(checked.test, checked.torch_test),
        int8=checked.int8,
    )
    return Conversion(run=scored, counts=checked.written.counts)


def study_runtime(layout: Layout, runtime: Runtime) -> None:
    check_installed(runtime)
    results = RuntimeResults(runtime=runtime) if runtime == EAGER else _study(layout, runtime)
    results.save(layout.runtime(runtime) / RUNTIME_FILE)
    for key in Config.load(layout.root).study.runs:
        try:
            maps = heat_maps_file(layout, key)
        except Exception as error:  # A user's model may have no gradient, and a study goes on.
            note(f"note: the mistakes of {key} get no heat maps: {cause_of(error)}.")
            continue
        folder = runtime_run_folder(layout, runtime, key)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(maps, folder)


def _study(layout: Layout, runtime: Runtime) -> RuntimeResults:
    params, config = Config.load(layout.root), Config.load(layout.root).profile
    cache = RuntimeCache(layout, runtime, describe_machine())
    trained = [load_run(layout.run(key)) for key in params.study.runs]
    trained.sort(key=lambda run: -len(run.classes))
    runs: dict[RunKey, RuntimeRun] = {}
    to_time: dict[Path, Measurement] = {}
    rows: list[Measurement] = []
    for model in params.study.models:
        # A model's runs share their graph, apart from the head. The largest head is timed.
        first = True
        for run in (run for run in trained if run.model == model):
            conversion, folder = cache.converted(run.key, with_files=first)
            runs[run.key], row = conversion.run, blank_row(run, runtime, cache.machine)
            if failure := conversion.run.failure:
                label = RUNTIME_LABELS[runtime]
                note(f"warning: {run.key} cannot be exported as {label}. {failure}")
                continue
            _copy_predictions(folder, runtime_run_folder(layout, runtime, run.key))
            if first:
                to_time[folder], first = row, False
                rows += static_rows(row, folder, conversion.counts)
        if first:
            rows += unmeasured(row, f"cannot be exported. {failure}", config)
    latencies, yardstick_ms = cache.timed(to_time, config, params.network_of)
    cache.prune()
    return RuntimeResults(
        runtime=runtime,
        runs=[runs[key] for key in params.study.runs],
        profile=Profile(
            image_size=params.image_size,
            machine=cache.machine,
            protocol=config,
            measurements=rows + [row for folder in to_time for row in latencies[folder]],
        ),
        yardstick_ms=yardstick_ms,
    )


def _copy_predictions(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split in get_args(HeldOut):
        shutil.copy(predictions_file(source, split), folder)
        shutil.copy(probabilities_file(predictions_file(source, split)), folder)


def profile_focus(layout: Layout) -> None:
    profile(layout, "focus")
