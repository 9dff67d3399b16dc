"""The one export: a run is converted once for a runtime, and everything else copies that.

The ``runtime`` stage keeps what it ranked in its DVC output, and ``export_run`` looks there first.
torch is imported only when there is something to convert.
"""

import shutil
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar, Self, cast, get_args

from pydantic import Field

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import file_sha256
from featherbench.core.layout import Layout, Place
from featherbench.core.records import Record
from featherbench.core.resources import RUNTIME_LABELS, Exported, fp32_form, is_quantized
from featherbench.core.study import RunKey
from featherbench.core.terminal import detail, spending
from featherbench.export.cache import cached, tools_of
from featherbench.export.classifier import loaded_mib
from featherbench.export.errors import ExportError, as_export_error
from featherbench.export.quantize import quantize_as, quantize_run
from featherbench.export.timing import Timing, Workload, static_rows, time_exports
from featherbench.export.trained import Trained, agreement
from featherbench.inference.predict import files_sha256
from featherbench.inference.records import Int8Choice, runtime_run_folder
from featherbench.inference.runtimes import open_for_scoring, session_of, versions_of
from featherbench.inference.session import Session
from featherbench.profiling.records import CountFields, Profile
from featherbench.runs.predictions import Predictions, probabilities_file
from featherbench.runs.records import (
    RUN_FILE,
    VALIDATED,
    HeldOut,
    Run,
    load_predictions,
    load_run,
    predictions_file,
)

EXPORT_FILE = "export.json"

_FAILURE_FILE = "failure.txt"
_TORCH_FOLDER = "torch"
_FP32_FOLDER = "fp32"


class ExportRecord(Record):
    """How an export was made. ``run_sha256`` is of the run's record, checkpoint and split.

    ``fused``, ``logit_error``, ``varies`` and ``counts`` are of the FP32 files, also for int8.
    ``varies`` says whether images get different logits, without which the error proves nothing.
    ``costs`` is set once the files have been timed.
    """

    REMEDY: ClassVar[str] = "Delete its folder, and run `dvc repro` or `dvc pull`."

    runtime: Exported
    run_sha256: str
    model_sha256: str
    versions: dict[str, str]
    fused: bool
    logit_error: float
    varies: bool
    file_mib: float | None = None
    counts: list[CountFields] = Field(default_factory=list)
    int8: Int8Choice | None = None
    costs: Profile | None = None


@dataclass(frozen=True)
class ExportedModel:
    """A run's files in a runtime, with their predictions. Nothing may write to ``folder``."""

    run: Run
    folder: Path
    record: ExportRecord
    fp32: "ExportedModel | None" = None

    @classmethod
    def load(cls, run: Run, folder: Path) -> Self:
        record = ExportRecord.load(folder / EXPORT_FILE)
        return cls(
            run, folder, record, cls.load(run, folder / _FP32_FOLDER) if record.int8 else None
        )

    @cached_property
    def val(self) -> Predictions:
        return load_predictions(self.folder, "val", self.run.classes)

    @cached_property
    def test(self) -> Predictions:
        return load_predictions(self.folder, "test", self.run.classes)

    @cached_property
    def torch_test(self) -> Predictions:
        """The checkpoint's predictions in PyTorch, for the same inputs as ``test``."""
        if self.fp32:
            return self.fp32.torch_test
        return load_predictions(self.folder / _TORCH_FOLDER, "test", self.run.classes)

    @property
    def agreement(self) -> float:
        """The percentage of test images that get the same answer as in PyTorch."""
        return agreement(self.test, self.torch_test)

    @property
    def costs(self) -> Profile:
        """The size, counts and latencies, with their machine and protocol. See ``with_costs``."""
        assert self.record.costs, "This export has not been timed."
        return self.record.costs

    @property
    def workload(self) -> Workload:
        run, choice = self.run, self.record.int8
        own = Workload.of(run.network, run.shape, len(run.classes), self.record.runtime)
        return own._replace(float_blocks=choice.float_blocks if choice else None)

    def open(self) -> Session:
        """Load the files for ``Trained.outputs``."""
        return open_for_scoring(self.record.runtime, self.folder)

    def copy_files(self, folder: Path) -> None:
        """Copy the model's files alone, and refuse any but the ones that were checked."""
        runtime = self.record.runtime
        names = session_of(runtime).FILES
        present = all((self.folder / name).is_file() for name in names)
        if not present or files_sha256(self.folder, runtime) != self.record.model_sha256:
            raise FeatherbenchError(
                f"The exported model in {self.folder} is missing or damaged. Delete that folder, "
                "and run `dvc repro` or `dvc pull`."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            shutil.copyfile(self.folder / name, folder / name)

    def timed_by(self, timing: Timing, workload: Workload | None = None) -> Self:
        """Return this export with its own size, and its latencies or those of another workload."""
        name, record = self.run.model, self.record
        rows = static_rows(name, self.workload, record.file_mib, record.counts, timing.machine)
        costs = Profile(
            image_size=self.run.image_size,
            machine=timing.machine,
            protocol=timing.protocol,
            measurements=rows + timing.rows(name, workload or self.workload),
        )
        return replace(self, record=self.record.model_copy(update={"costs": costs}))

    def save(self, folder: Path) -> None:
        """Copy the whole export, for ``load``."""
        self.copy_files(folder)
        self._save_results(folder)

    def _save_results(self, folder: Path) -> None:
        self.record.save(folder / EXPORT_FILE)
        for split in get_args(HeldOut):
            _copy_predictions(self.folder, folder, split)
        if self.fp32:
            self.fp32._save_results(folder / _FP32_FOLDER)
        else:
            _copy_predictions(self.folder / _TORCH_FOLDER, folder / _TORCH_FOLDER, "test")


def export_run(
    layout: Layout,
    key: RunKey,
    runtime: Exported,
    place: Place = "study",
    *,
    ranked: bool = True,
    validated: bool = False,
) -> ExportedModel:
    """Return a run's export: the one that the study ranked, else a cached one, else a new one.

    Without ``ranked`` the study's is passed over, since it may be of other tools than today's. An
    int8 export has the results of the FP32 one that it derives from, but not its files.
    With ``validated``, a refitted run is exported as it was before its refit. The export from after
    it has that one's validation answers, and its blocks in float.
    Raise ``ExportError`` if the run cannot be exported faithfully.
    """
    run, source = load_run(layout.run(key, place)), run_sha256(layout, key, place)
    kept = runtime_run_folder(layout, runtime, key)
    if validated := validated and bool(run.refit_seconds):
        run, kept = load_run(layout.run(key, place) / VALIDATED), kept / VALIDATED
    if ranked and (kept / EXPORT_FILE).exists():
        exported = ExportedModel.load(run, kept)
        if exported.record.run_sha256 == source:
            return exported
    export = partial(export_run, layout, key, place=place, ranked=ranked)
    fp32 = export(fp32_runtime(runtime), validated=validated) if is_quantized(runtime) else None
    before = export(runtime, validated=True) if run.refit_seconds else None

    def fill(folder: Path) -> None:
        trained = Trained.open(layout, key, place)
        _fill(trained.validated if validated else trained, runtime, source, fp32, before, folder)

    identity = [source, validated, tools_of(runtime), fp32 and fp32.record.model_sha256]
    folder = cached(layout, "exports", identity, fill)
    if (folder / _FAILURE_FILE).exists():
        raise ExportError((folder / _FAILURE_FILE).read_text(encoding="utf-8"))
    return ExportedModel(run, folder, ExportRecord.load(folder / EXPORT_FILE), fp32)


def with_costs(layout: Layout, config: Config, exported: ExportedModel) -> ExportedModel:
    """Return an export with ``costs``: the study's if it was ranked, or else timed now."""
    if exported.record.costs:
        return exported
    fp32 = exported.fp32
    folders = {each.workload: each.folder for each in (fp32, exported) if each}
    timing = time_exports(layout, folders, config.profile)
    return replace(exported.timed_by(timing), fp32=fp32 and fp32.timed_by(timing))


def fp32_runtime(runtime: Exported) -> Exported:
    return cast(Exported, fp32_form(runtime))


def run_sha256(layout: Layout, key: RunKey, place: Place = "study") -> str:
    """Hash all that makes a run. Its record covers its pixels, and a user's own module."""
    files = layout.run(key, place) / RUN_FILE, layout.checkpoint(key, place)
    if missing := [file for file in (*files, layout.split(key.dataset)) if not file.exists()]:
        raise FeatherbenchError(f"{missing[0]} does not exist. Run `dvc repro` or `dvc pull`.")
    return file_sha256(*files, layout.split(key.dataset))


@spending("export")
def _fill(
    trained: Trained,
    runtime: Exported,
    source: str,
    fp32: ExportedModel | None,
    before_refit: ExportedModel | None,
    folder: Path,
) -> None:
    try:
        if fp32:
            record, test = _quantize(trained, runtime, fp32, before_refit, folder)
        else:
            record, test = _convert(trained, runtime, source, folder)
    except ExportError as error:
        for name in session_of(runtime).FILES:
            (folder / name).unlink(missing_ok=True)
        (folder / _FAILURE_FILE).write_text(str(error), encoding="utf-8")
        return
    if before_refit:
        _copy_predictions(before_refit.folder, folder, "val")
    test.save(predictions_file(folder, "test"))
    record.save(folder / EXPORT_FILE)
    which = " after its refit" if before_refit else ""
    detail(
        f"{trained.run.key}{which}: top-1 {test.scores.top1:.2f} in {RUNTIME_LABELS[runtime]}, "
        f"{trained.run.test.top1:.2f} in PyTorch"
    )


def _convert(
    trained: Trained, runtime: Exported, source: str, folder: Path
) -> tuple[ExportRecord, Predictions]:
    from featherbench.export.convert import check_parity, write_fp32
    from featherbench.models.build import load_trained

    run = trained.run
    model = load_trained(run.network, len(run.classes), run.shape, trained.checkpoint)
    written = write_fp32(runtime, model, next(trained.batches(trained.rows["train"], 2)), folder)
    with as_export_error("Checking the exported file"):
        session = open_for_scoring(runtime, folder)
        parity = check_parity(trained.logits, trained.rows["test"], model, session)
        if not run.refit_seconds:
            trained.predict(session, "val").save(predictions_file(folder, "val"))
    reference = trained.predictions("test", parity.reference)
    reference.save(predictions_file(folder / _TORCH_FOLDER, "test"))
    record = ExportRecord(
        runtime=runtime,
        run_sha256=source,
        model_sha256=files_sha256(folder, runtime),
        versions=versions_of(runtime),
        fused=written.fused,
        logit_error=parity.error,
        varies=parity.varies,
        file_mib=loaded_mib(runtime, folder, session, run.shape),
        counts=written.counts,
    )
    return record, trained.predictions("test", parity.exported)


def _quantize(
    trained: Trained,
    runtime: Exported,
    fp32: ExportedModel,
    before_refit: ExportedModel | None,
    folder: Path,
) -> tuple[ExportRecord, Predictions]:
    if choice := before_refit and before_refit.record.int8:
        quantize_as(choice, trained, runtime, fp32.folder, folder)
    else:
        choice, val = quantize_run(trained, runtime, fp32.folder, fp32.val, folder)
        val.save(predictions_file(folder, "val"))
    with as_export_error("Checking the int8 file"):
        test = trained.predict(session := open_for_scoring(runtime, folder), "test")
    own = {"runtime": runtime, "model_sha256": files_sha256(folder, runtime), "int8": choice}
    size = loaded_mib(runtime, folder, session, trained.run.shape)
    changed = own | {"versions": versions_of(runtime), "file_mib": size, "costs": None}
    return fp32.record.model_copy(update=changed), test


def _copy_predictions(source: Path, folder: Path, split: HeldOut) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    table = predictions_file(source, split)
    for file in (table, probabilities_file(table)):
        shutil.copyfile(file, folder / file.name)
