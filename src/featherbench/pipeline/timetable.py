"""Spending what the search leaves of ``auto``'s time: on finalists, a teacher, and then folds.

Each run trains as a trial, against the clock, and enters ``params.yaml`` only once it has finished.
So the study that is left needs no more training, and the time is kept whatever was estimated.
"""

import math
import time
from bisect import bisect
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from featherbench.core.config import DEFAULT_TEACHER, Config
from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.layout import Layout
from featherbench.core.resources import INT8
from featherbench.core.study import RunKey, Variant
from featherbench.core.terminal import detail, seconds_spent, spending
from featherbench.models.records import Teaching
from featherbench.pipeline.editing import (
    STUDENT_SUFFIX,
    add_students,
    editing_params,
    one_line,
    section_of,
)
from featherbench.pipeline.resolve import teacher_input
from featherbench.pipeline.search import listing_models, taken_out
from featherbench.pipeline.stages import repro
from featherbench.runs.records import load_run
from featherbench.runs.search import Search, Tried
from featherbench.search.account import narrowed
from featherbench.search.budget import HEADROOM, threads_in
from featherbench.search.cost_model import CostModel
from featherbench.search.run import SearchResult
from featherbench.search.state import Clock, OutOfTime, SearchData, fault_of
from featherbench.search.trials import Trial
from featherbench.teacher.stage import ProbedTeacher
from featherbench.training.distillation import epoch_images

# With a teacher, finalists after the first may use this share of the spare time.
_FINALISTS_BESIDE_A_TEACHER = 0.6
# Any more of the spare time for the labelled photos could leave none for teaching.
_MOST_FOR_LABELLED = 0.6
# No further run is added once all but training and the teacher would pass this share of the time.
_MOST_OVERHEAD = 0.22
# Where no finalist fits in the time, the best of those within this factor of the quickest trains.
_ABOUT_AS_QUICK = 1.5
_STAGES = 16
_NO_TIME = "The time did not allow its full run. A longer --time would."


@dataclass
class Timetable:
    """The plan for spending a time limit.

    ``seconds`` run from ``started``, on ``time.monotonic``. ``teaching`` is on offer, if set.
    """

    layout: Layout
    data: SearchData
    costs: CostModel
    started: float
    seconds: float
    teaching: Teaching | None
    _image_seconds: dict[str, float] = field(default_factory=dict)
    _exports_seconds: float = 0

    @property
    def spare(self) -> float:
        """The time left, less that for the exports that are due, the report and the bundle."""
        return self.started + self.seconds - time.monotonic() - self._closing_seconds

    def train_finalists(self, result: SearchResult) -> SearchResult:
        """Finish the finalists' runs, the best first. Return those that there was time for."""
        search, config = result.search, Config.load(self.layout.root)
        assert search
        variants = {
            each.name: _in_needed_runtimes(result.variants[each.name], each, search, config)
            for each in search.finalists
        }
        # A user's edits to a variant of that name stand.
        config = config.with_variants(
            {
                name: config.variants.get(name, new).model_copy(update={"runtimes": new.runtimes})
                for name, new in variants.items()
            }
        )
        slowest = max(each.epoch_seconds or 0 for each in search.finalists)
        for each in search.finalists:
            self._image_seconds[each.name] = (
                each.epoch_seconds or slowest
            ) / self.data.trial_images

        trials = {name: self._trials(config, name, search) for name in variants}
        left_for_teacher = (1 - _FINALISTS_BESIDE_A_TEACHER) * self.spare if self.teaching else 0
        kept: list[str] = []
        for name, own in trials.items():
            if self._train(own, leaving=left_for_teacher if kept else 0):
                kept.append(name)
        if not kept:
            costs = {name: self._cost(own) for name, own in trials.items()}
            most = _ABOUT_AS_QUICK * min(costs.values())
            kept = [next(name for name, cost in costs.items() if cost <= most)]
            note("warning: training and exporting even one model takes longer than --time allows.")
            self._train(trials[kept[0]], leaving=-math.inf)
        variants = {name: variants[name] for name in kept}
        return replace(result, search=narrowed(search, kept, _NO_TIME), variants=variants)

    def teach(self, search: Search) -> str:
        """Add taught variants of the finalists, where that is worth it. Say what was decided."""
        config, names = Config.load(self.layout.root), [each.name for each in search.finalists]
        assert self.teaching
        model = self.teaching.teacher.model
        taught = [name for name in config.study.models if config.recipe_of(name).distil]
        if any(name in taught or name + STUDENT_SUFFIX in taught for name in names):
            return f"The teacher {model} teaches {some(taught)}, as params.yaml says."

        if any(name + STUDENT_SUFFIX in taken_out(self.layout, config) for name in names):
            return "Nothing is taught, since you took a taught model out of the study."

        no_time = "Nothing is taught: the time does not allow it. A longer --time would."
        leader = partial(self._student_cost, config, names[0], search)
        if self.spare < self.costs.teacher_start_seconds + leader(0):
            return no_time
        clock = Clock(time.monotonic() + self.spare)
        teacher = ProbedTeacher(
            self.layout, self.data.name, self.teaching, config.compute.device, clock.check
        )
        try:
            if teacher.labelled_cache.estimate()[1] > _MOST_FOR_LABELLED * (self.spare - leader(0)):
                return no_time
            own = getattr(teacher.predictions(config.study.seeds[0], "val").scores, search.score)
        except OutOfTime:
            return no_time
        best = max(max(self._trials(config, name, search)[0].curve().scores) for name in names)
        versus = f"{own:.1f} on validation images, against {best:.1f}"
        with editing_params(self.layout.root) as params:
            section_of(params, "teacher")["model"] = config.teacher.model or model
        if own <= best:
            return f"The teacher {model} is left out: it is no better ({versus})."
        with suppress(OutOfTime):
            if students := self._add_students(config, search, teacher):
                return f"The teacher {model} ({versus}) teaches {students}."
        return no_time

    def add_folds(self) -> None:
        """List a seed for each further fold on which all models can be trained and exported."""
        config = Config.load(self.layout.root)
        study, folds = config.study, config.split.folds
        if not folds or len(study.datasets) > 1 or study.seeds != _in_a_row(study.seeds):
            return
        if len(study.seeds) >= folds or self.spare <= 0:
            return
        self._export_now(config)
        models = dict.fromkeys((run.model, run.schedule) for run in study.runs + config.focus_runs)
        seeds = list(study.seeds)
        teaching = teacher_input(config, self.layout).teaching
        while len(seeds) < folds:
            keys = (RunKey(model, self.data.name, how, seeds[-1] + 1) for model, how in models)
            trials = [Trial(self.layout, config, key, teaching=teaching) for key in keys]
            if not (self._is_worth_exporting(trials) and self._train(trials)):
                break
            seeds.append(seeds[-1] + 1)
        with editing_params(self.layout.root) as params:
            if seeds != study.seeds:
                params["study"]["seeds"] = one_line(seeds)
        more = "" if len(seeds) == folds else " With a longer --time, more are added."
        note(f"The models are ranked on {len(seeds)} of {folds} folds.{more}")

    def _add_students(self, config: Config, search: Search, teacher: ProbedTeacher) -> str | None:
        """Train as many as the time allows, and list them. Return words for what was done."""
        assert self.teaching
        names, cache = [each.name for each in search.finalists], teacher.unlabelled_cache
        count, embedding_seconds = cache.estimate() if cache else (0, 0)

        def cost(used: int) -> float:
            return embedding_seconds * used / count + self._student_cost(
                config, names[0], search, used
            )

        used = max(1, bisect(range(1, count + 1), self.spare, key=cost)) if count else 0
        if used < count:
            self.teaching = self.teaching.model_copy(update={"most_unlabelled": used})
        check, device = teacher.features.check, config.compute.device
        with spending("teacher"):
            used = len(
                ProbedTeacher(self.layout, self.data.name, self.teaching, device, check).kept
            )

        students: list[str] = []
        # Without unlabelled photos teaching gives little, and folds are the better use of time.
        for name in names if used else names[:1]:
            student = {
                name + STUDENT_SUFFIX: config.variants.get(name + STUDENT_SUFFIX)
                or _taught(config, name)
            }
            trials = self._trials(config.with_variants(student), name + STUDENT_SUFFIX, search)
            self._image_seconds[name + STUDENT_SUFFIX] = self._image_seconds[name]
            if students and not self._is_worth_exporting(trials):
                break
            if self._train(trials, unlabelled=used):
                students.append(name)
        if not students:
            return None
        with listing_models(self.layout, search) as params:
            add_students(params, search.schedule, students)
            if self.teaching.most_unlabelled != config.teacher.most_unlabelled:
                params["teacher"]["most_unlabelled"] = self.teaching.most_unlabelled
        return some(students) + (
            f", and reads {used:,} of {count:,} unlabelled photos" if used else ""
        )

    def _export_now(self, config: Config) -> None:
        """Export the runs so far, which shows what each further one will cost."""
        with_overhead = self._overhead_seconds
        repro(self.layout, "The models could not be exported", "runtime", "train_focus")
        for key in config.study.runs + config.focus_runs:
            run = load_run(self.layout.run(key, "study" if key in config.study.runs else "focus"))
            # A student's rate then covers its repeats and its unlabelled photos.
            images = len(run.history) * self.data.train_images
            self._image_seconds[key.model] = run.train_seconds / images
        estimated = sum(self._export_cost(config, key.model) for key in config.study.runs)
        self.costs.correct("export", estimated, self._overhead_seconds - with_overhead)
        self._exports_seconds = 0

    def _train(
        self, trials: list[Trial], leaving: float = 0, unlabelled: int | None = None
    ) -> bool:
        """Train these runs to their ends, unless that would not leave so many spare seconds."""
        if self._cost(trials, unlabelled) > self.spare - leaving:
            return False
        exports = sum(self._export_cost(trial.config, trial.key.model) for trial in trials)
        clock = Clock(time.monotonic() + self.spare - leaving - exports)
        try:
            for trial in trials:
                while not trial.curve().is_finished:
                    trial.train_epoch(clock, detail)
        except OutOfTime:
            return False
        except FeatherbenchError as error:
            if leaving == -math.inf:
                raise
            note(f"warning: {trials[0].key.model}: {fault_of(error)}")
            return False
        self._exports_seconds += exports
        return True

    def _trials(self, config: Config, name: str, search: Search) -> list[Trial]:
        keys = (RunKey(name, self.data.name, search.schedule, seed) for seed in config.study.seeds)
        return [Trial(self.layout, config, key, teaching=self.teaching) for key in keys]

    def _cost(self, trials: list[Trial], unlabelled: int | None = None) -> float:
        """Estimate what these runs have left to do. Give ``unlabelled`` for a new student."""
        total = 0.0
        for trial in trials:
            curve, name, images = trial.curve(), trial.key.model, self.data.train_images
            if unlabelled is not None:
                images = epoch_images(
                    images + unlabelled, curve.epochs, trial.job.recipe.batch_size
                )
            images *= curve.epochs - len(curve.scores)
            rate = self._image_seconds[name]
            total += self.costs.run_seconds(rate, images, distils=unlabelled is not None)
            total += self._export_cost(trial.config, name)
        return total

    def _student_cost(self, config: Config, name: str, search: Search, unlabelled: int) -> float:
        own, batch_size = self.data.train_images, config.recipe_of(name).batch_size
        images = search.epochs * epoch_images(own + unlabelled, search.epochs, batch_size)
        run = self.costs.run_seconds(self._image_seconds[name], images, distils=True)
        return len(config.study.seeds) * (run + self._export_cost(config, name))

    def _export_cost(self, config: Config, name: str) -> float:
        held_out = self.data.val_images + self.data.test_images
        rate = (
            self._image_seconds.get(name.removesuffix(STUDENT_SUFFIX)) or self._image_seconds[name]
        )
        return self.costs.export_seconds(rate, held_out, config.runtimes_of(name))

    def _is_worth_exporting(self, trials: list[Trial]) -> bool:
        more = sum(self._export_cost(trial.config, trial.key.model) for trial in trials)
        overhead = self._overhead_seconds + self._closing_seconds + more
        return overhead <= _MOST_OVERHEAD * self.seconds

    @property
    def _closing_seconds(self) -> float:
        report = self.costs.report_seconds(leaderboards=1, stages=_STAGES)
        return self._exports_seconds + report + self.costs.bundle_seconds

    @property
    def _overhead_seconds(self) -> float:
        spent = seconds_spent()
        return time.monotonic() - self.started - spent["training"] - spent["teacher"]


def find_teacher(layout: Layout) -> Teaching | str:
    """Return the study's teacher or the default one, fetched if need be, or why there is none."""
    config = Config.load(layout.root)
    teacher = config.teacher.model_copy(update={"model": config.teacher.model or DEFAULT_TEACHER})
    recipe = config.recipe.changed({"distil": True})
    try:
        found = teacher_input(
            config.model_copy(update={"teacher": teacher, "recipe": recipe}), layout
        )
    except FeatherbenchError as error:
        if config.has_teacher:  # What the user asked for is not dropped.
            raise
        return str(error).removeprefix("params.yaml: teacher: ")
    assert found.teaching
    return found.teaching


def _in_needed_runtimes(variant: Variant, tried: Tried, search: Search, config: Config) -> Variant:
    """Leave int8 out for a finalist that fits in FP32, with room for the noise of a timing."""
    latencies = (
        cost / search.limits[name] for name, cost in tried.costs.items() if threads_in(name)
    )
    fp32 = [runtime for runtime in config.runtimes if not runtime.endswith(INT8)]
    if tried.runtime not in fp32 or fp32 == config.runtimes or max(latencies, default=0) > HEADROOM:
        return variant
    return variant.model_copy(update={"runtimes": fp32})


def _taught(config: Config, name: str) -> Variant:
    variant = config.variants[name]
    return variant.model_copy(update={"recipe": variant.recipe | {"distil": True}})


def _in_a_row(seeds: list[int]) -> list[int]:
    return list(range(seeds[0], seeds[0] + len(seeds)))
