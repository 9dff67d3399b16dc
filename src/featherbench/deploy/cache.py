"""A run's conversion, scores, timings and heat maps, kept under a hash of all that made them."""

import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

from featherbench.core.code import source_marks
from featherbench.core.errors import note, some
from featherbench.core.files import atomic_folder, file_sha256, json_sha256
from featherbench.core.layout import Layout, Place
from featherbench.core.records import Record
from featherbench.core.runtimes import INT8, RUNTIME_LABELS
from featherbench.core.study import RunKey
from featherbench.deploy.costs import latency_rows
from featherbench.deploy.records import HEAT_MAPS_FILE, RuntimeRun, drifted, save_heat_maps
from featherbench.deploy.runtimes import session_of, versions_of
from featherbench.deploy.trained import Trained
from featherbench.deploy.yardstick import yardstick_ms
from featherbench.profiling.config import ProfileConfig
from featherbench.profiling.pooling import pooled
from featherbench.profiling.records import Machine, Measurement
from featherbench.runs.records import RUN_FILE, load_predictions, predictions_file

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
        from featherbench.deploy.attribution import heat_maps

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
        [file_sha256(*files, layout.split(key.dataset)), source_marks()["deploy"], *tools]
    )


def _convert(trained: Trained, runtime: str, folder: Path) -> Conversion:
    # These import torch, which a stage with nothing to convert has no use for.
    from featherbench.deploy.checked import agreement, export_fp32, export_int8
    from featherbench.deploy.convert import ExportError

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
