"""The ``runtime`` stage, which exports, scores and times a study's runs, and ``profile focus``."""

import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from featherbench.core.config import Config
from featherbench.core.errors import cause_of, note
from featherbench.core.files import read_or_empty, write_text
from featherbench.core.layout import Layout
from featherbench.core.resources import EAGER, RUNTIME_LABELS, Exported, Runtime
from featherbench.core.study import RunKey
from featherbench.core.terminal import spending
from featherbench.export.cache import cached
from featherbench.export.errors import ExportError
from featherbench.export.exporter import ExportedModel, export_run, run_sha256
from featherbench.export.timing import Timing, Workload, time_exports, unexported_rows
from featherbench.export.trained import Trained
from featherbench.export.untrained import export_untrained
from featherbench.inference.records import (
    HEAT_MAPS_FILE,
    RUNTIME_FILE,
    RuntimeResults,
    RuntimeRun,
    load_runtime,
    runtime_run_folder,
    save_heat_maps,
)
from featherbench.inference.runtimes import check_installed
from featherbench.profiling.machine import describe_machine
from featherbench.profiling.records import Measurement, Profile
from featherbench.profiling.stage import most_classes, profile_eager, subjects_of
from featherbench.runs.records import VALIDATED, Run, load_predictions, load_run

# The stages of one `dvc repro` follow each other within this time.
_HANDOVER_SECONDS = 600


@spending("export")
def study_runtime(layout: Layout, runtime: Runtime) -> None:
    """Write ``data/runtimes/<runtime>``, for the models that are ranked in that runtime."""
    check_installed(runtime)
    config = Config.load(layout.root)
    runs = [load_run(layout.run(key)) for key in config.study.runs]
    shutil.rmtree(layout.runtime(runtime), ignore_errors=True)
    if runtime == "torch":
        results = RuntimeResults(runtime=runtime)
    else:
        results = _Exports(layout, config, runs).rank(runtime)
    results.save(layout.runtime(runtime) / RUNTIME_FILE)
    for run in _best_seeds([run for run in runs if runtime in config.runtimes_of(run.model)]):
        _copy_heat_maps(layout, run, runtime_run_folder(layout, runtime, run.key))


@spending("timing")
def profile_focus(layout: Layout) -> None:
    """Write the costs of the focus model and its reference, with each resource once.

    A model that is not ranked in eager PyTorch has the size and latency of its first exported
    runtime. Where the study has measured the same network, those figures are taken.
    """
    config = Config.load(layout.root)
    names = config.focus_models
    eager = {name: _from_study(layout, config, name, "torch") for name in names}
    if missing := [name for name in names if not eager[name]]:
        measured = profile_eager(layout, config, missing).measurements
        eager |= {name: [row for row in measured if row.model == name] for name in missing}
    ranked = {name: config.runtimes_of(name) for name in names}
    runtimes = {name: own[0] for name, own in ranked.items() if own and EAGER not in own}
    exported = {name: _from_study(layout, config, name, each) for name, each in runtimes.items()}
    if lacking := {name: each for name, each in runtimes.items() if not exported[name]}:
        exported |= _time_untrained(layout, config, lacking)
    rows: list[Measurement] = []
    for name in names:
        own = [row for row in exported.get(name, []) if row.threads or row.resource == "file_mib"]
        rows += {row.resource: row for row in eager[name] + own}.values()
    Profile(
        image_size=config.image_size,
        machine=describe_machine(),
        protocol=config.profile,
        measurements=rows,
    ).save(layout.profile("focus"))


@dataclass(frozen=True)
class _Exports:
    """A study's runs in any runtime, each as its export or as the reason that it has none."""

    layout: Layout
    config: Config
    runs: list[Run]
    _found: dict[tuple[RunKey, Exported], ExportedModel | str] = field(default_factory=dict)

    def rank(self, runtime: Exported) -> RuntimeResults:
        """Export and time the runs, and keep their files in the stage's output."""
        started, config = time.time(), self.config
        runs = [run for run in self.runs if runtime in config.runtimes_of(run.model)]
        exports = {run.key: self._export(run, runtime) for run in runs}
        timing = self._time(runtime, started)
        scored, rows = [], {}
        for run in runs:
            exported, timed = exports[run.key], self._to_time(run.model, runtime)
            if timed:
                rows[run.model] = _dearest(each.timed_by(timing) for each in timed.values())
            if isinstance(exported, str):
                label = RUNTIME_LABELS[runtime]
                note(f"warning: {run.key} cannot be exported as {label}. {exported}")
                scored.append(RuntimeRun(**run.key._asdict(), failure=exported))
                workload = Workload.of(run.network, run.shape, len(run.classes), runtime)
                blank = unexported_rows(
                    run.model, workload, exported, config.profile, timing.machine
                )
                rows.setdefault(run.model, blank)
            else:
                scored.append(self._keep(exported, timing, timed[exported.workload.float_blocks]))
        profile = Profile(
            image_size=config.image_size,
            machine=timing.machine,
            protocol=config.profile,
            measurements=[row for model in config.study.models for row in rows.get(model, [])],
        )
        return RuntimeResults(runtime=runtime, runs=scored, profile=profile)

    def _keep(self, exported: ExportedModel, timing: Timing, timed: ExportedModel) -> RuntimeRun:
        key, record = exported.run.key, exported.record
        kept = {(folder := runtime_run_folder(self.layout, record.runtime, key)): exported}
        if exported.run.refit_seconds:
            kept[folder / VALIDATED] = export_run(
                self.layout, key, record.runtime, ranked=False, validated=True
            )
        for folder, each in kept.items():
            fp32 = each.fp32 and timed.fp32 and each.fp32.timed_by(timing, timed.fp32.workload)
            replace(each.timed_by(timing, timed.workload), fp32=fp32).save(folder)
        return RuntimeRun(
            **key._asdict(),
            val=exported.val.scores,
            test=exported.test.scores,
            agreement=exported.agreement,
            int8=record.int8,
        )

    def _export(self, run: Run, runtime: Exported) -> ExportedModel | str:
        if (run.key, runtime) not in self._found:
            check_installed(runtime)
            try:
                self._found[run.key, runtime] = export_run(
                    self.layout, run.key, runtime, ranked=False
                )
            except ExportError as error:
                self._found[run.key, runtime] = str(error)
        return self._found[run.key, runtime]

    def _to_time(self, model: str, runtime: Exported) -> dict[object, ExportedModel]:
        """Pick the export with the largest head, for each set of blocks that int8 left in float.

        A model's runs share the rest of their graph.
        """
        runs = sorted((r for r in self.runs if r.model == model), key=lambda r: len(r.classes))
        exports = (self._export(run, runtime) for run in runs)
        return {e.workload.float_blocks: e for e in exports if isinstance(e, ExportedModel)}

    def _time(self, stage: Exported, started: float) -> Timing:
        """Time every model in every runtime in the same turns, since they are ranked together.

        Each runtime is a stage of its own, so the first to run times them all for the others. A
        stage takes a timing only once: to run it again is to time again.
        """
        folders: dict[Workload, Path] = {}
        for model in self.config.study.models:
            for runtime in self.config.runtimes_of(model):
                if runtime == "torch":
                    continue
                for exported in self._to_time(model, runtime).values():
                    for each in filter(None, (exported.fp32, exported)):
                        folders.setdefault(each.workload, each.folder)
        taken = self.layout.scratch / "timings" / f".taken_by_{stage}"

        def is_handed_over(earlier: Timing) -> bool:
            recent = started - earlier.ended < _HANDOVER_SECONDS
            return recent and str(earlier.ended) != read_or_empty(taken)

        timing = time_exports(self.layout, folders, self.config.profile, is_handed_over)
        write_text(taken, str(timing.ended))
        return timing


def _dearest(exports: Iterable[ExportedModel]) -> list[Measurement]:
    """Return the highest of each cost, so that a limit holds whichever run ships."""
    rows = zip(*(each.costs.measurements for each in exports), strict=True)
    return [max(own, key=lambda row: row.value or 0) for own in rows]


def _best_seeds(runs: list[Run]) -> Iterable[Run]:
    """Yield the runs that a report can say to ship: those that no other seed beats."""
    for run in runs:
        seeds = (other for other in runs if other.key._replace(seed=run.seed) == run.key)
        if getattr(run.val, run.score) == max(getattr(each.val, run.score) for each in seeds):
            yield run


def _copy_heat_maps(layout: Layout, run: Run, folder: Path) -> None:
    """Make them once, in PyTorch, for all runtimes."""

    def make(new: Path) -> None:
        from featherbench.export.heat_maps import heat_maps

        test = load_predictions(layout.run(run.key), "test", run.classes)
        save_heat_maps(new, heat_maps(Trained.open(layout, run.key), test))

    try:
        maps = cached(layout, "heat_maps", run_sha256(layout, run.key), make) / HEAT_MAPS_FILE
    except Exception as error:  # A user's model may have no gradient, and a study goes on.
        note(f"note: the mistakes of {run.key} get no heat maps: {cause_of(error)}.")
        return
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(maps, folder)


def _from_study(layout: Layout, config: Config, name: str, runtime: Runtime) -> list[Measurement]:
    """Return the study's rows for a model, or for a twin that is ranked in the same way."""
    file = layout.profile() if runtime == EAGER else layout.runtime(runtime) / RUNTIME_FILE
    if not file.exists():
        return []
    profile = Profile.load(file) if runtime == EAGER else load_runtime(layout, runtime).profile
    subjects = subjects_of(config, [name, *config.study.models])
    for twin, subject in subjects.items():
        alike = (runtime in config.runtimes_of(twin)) == (runtime in config.runtimes_of(name))
        rows = [row for row in profile.measurements if row.model == twin] if profile else []
        if rows and alike and twin in config.study.models and subject.key == subjects[name].key:
            return [row.model_copy(update={"model": name}) for row in rows]
    return []


def _time_untrained(
    layout: Layout, config: Config, runtimes: dict[str, Runtime]
) -> dict[str, list[Measurement]]:
    classes, machine = most_classes(layout, config), describe_machine()
    rows, exports = {}, {}
    for name, (network, shape) in subjects_of(config, runtimes).items():
        try:
            exports[name] = export_untrained(layout, network, classes, shape, runtimes[name])
        except ExportError as error:
            workload = Workload.of(network, shape, classes, runtimes[name])
            rows[name] = unexported_rows(name, workload, str(error), config.profile, machine)
    timing = time_exports(layout, {e.workload: e.folder for e in exports.values()}, config.profile)
    for name, each in exports.items():
        rows[name] = each.rows(name, machine) + timing.rows(name, each.workload)
    return rows
