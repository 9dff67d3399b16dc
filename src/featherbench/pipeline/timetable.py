"""Spending what the search leaves of ``auto``'s time on the model that will ship.

Its run's length is set in steps, from the time that is left. It trains as a trial, against the
clock, and enters ``params.yaml`` only once it has finished. So the study that is left needs no more
training, and the time is kept whatever was estimated.
"""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic import BaseModel

from featherbench.core.config import Config, TeacherConfig
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.resources import INT8, Runtime
from featherbench.core.study import RunKey, Variant
from featherbench.core.terminal import detail
from featherbench.models.records import Teaching
from featherbench.pipeline.editing import (
    STUDENT_SUFFIX,
    TIMED_KEYS,
    editing_params,
    one_line,
    section_of,
)
from featherbench.pipeline.search import record_search, taken_out
from featherbench.pipeline.teaching import Lesson, plan_lesson
from featherbench.runs.search import Search, Tried
from featherbench.search.account import narrowed
from featherbench.search.budget import HEADROOM, threads_in
from featherbench.search.cost_model import CostModel
from featherbench.search.planner import outlook
from featherbench.search.run import SearchResult
from featherbench.search.state import Clock, OutOfTime, SearchData, fault_of, place_of
from featherbench.search.trials import Trial
from featherbench.training.stage import import_loop

# The length of a pretrained candidate's run in the race.
TRIAL_STEPS = 200
# After so many passes over the photos a further fold is worth more, and after so many they overfit.
_ENOUGH_PASSES, _MOST_PASSES = 40, 75
# With time for fewer passes than these, one long run is worth more than the validation photos.
_PASSES_TO_REFIT = 20
# Of the time to train, the share that is planned, and the share of that before a refit.
_PLANNED, _BEFORE_A_REFIT = 0.95, 0.35
# A run that is under way may take this share of --time beyond its part.
_GRACE = 0.05
# The race does not see what int8 costs a model, so one that needs it must lead by so many points.
_AN_INT8_LEAD = 3
_STAGES = 16
_NOT_THE_LEADER = "It was a finalist, and the time went to a longer run of the leader."


class Timetable(BaseModel):
    """What ``auto`` trains, as it will stand in ``params.yaml``.

    ``reserves`` are finalists as they raced, for when no long run can ship.
    """

    variants: dict[str, Variant]
    reserves: dict[str, Variant]
    seeds: list[int]
    teacher: TeacherConfig
    lesson: Lesson
    step_seconds: dict[str, float]

    def applied_to(self, config: Config) -> Config:
        study = config.study.model_copy(update={"seeds": self.seeds})
        changed = config.model_copy(update={"study": study, "teacher": self.teacher})
        return changed.with_variants(self.reserves | self.variants)


class Decided(Record):
    """What was made of a search within ``seconds``, so that the same command decides the same.

    ``listed`` is the search as the study has it, once the timetable has been kept.
    """

    seconds: float
    timetable: Timetable
    listed: Search | None = None


def train_leader(
    layout: Layout, result: SearchResult, teacher: Teaching | str, started: float, seconds: float
) -> Decided:
    """Train the best finalist, and list it in the study. ``teacher`` is ``find_teacher``'s."""
    assert result.search
    config = Config.load(layout.root)
    data = SearchData.open(layout, config, result.search.dataset)
    offered = isinstance(teacher, Teaching) and teacher.model_dump(exclude={"most_unlabelled"})
    given = config.model_dump(mode="json", include={"recipe", "schedules", "require"})
    file = place_of(layout, "decisions", [result.search.text, data.sha256, offered, given])
    costs = CostModel(import_loop())
    keeper = Timekeeper(layout, data, result.search, costs, started, seconds)
    table = None
    with suppress(FeatherbenchError):
        if (earlier := Decided.load(file)).seconds >= seconds:
            is_listed = set(earlier.timetable.variants) <= set(config.study.models)
            if is_listed and earlier.listed and Search.load(layout.search) == earlier.listed:
                note(
                    "Step 2 of 4: the model is trained already. A longer --time may train it more."
                )
                return earlier
            if earlier.seconds == seconds and not earlier.listed:
                table = earlier.timetable

    note("Step 2 of 4: training the best finalist for as long as the time allows.")
    table = table or keeper.plan(result.variants, teacher)
    Decided(seconds=seconds, timetable=table).save(file)
    note(table.lesson.text)
    table = keeper.train(table)
    kept = [name for name in table.reserves if {name, name + STUDENT_SUFFIX} & set(table.variants)]
    listed = narrowed(result.search, kept, _NOT_THE_LEADER)
    record_search(layout, replace(result, search=listed, variants=table.variants))
    with editing_params(layout.root) as params:
        if table.seeds != config.study.seeds:
            params["study"]["seeds"] = one_line(table.seeds)
        for key, value in table.lesson.keys.items():
            section_of(params, "teacher")[key] = value
    decided = Decided(seconds=seconds, timetable=table, listed=listed)
    decided.save(file)
    return decided


@dataclass
class Timekeeper:
    """The maker and keeper of a timetable. ``seconds`` run from ``started``, on ``monotonic``."""

    layout: Layout
    data: SearchData
    search: Search
    costs: CostModel
    started: float
    seconds: float
    _exports_seconds: float = field(default=0, init=False)

    @property
    def spare(self) -> float:
        """The time left, less that for the exports, the report and the bundle."""
        closing = self.costs.report_seconds(1, _STAGES) + self.costs.bundle_seconds
        return self.started + self.seconds - time.monotonic() - closing - self._exports_seconds

    def plan(self, found: dict[str, Variant], offered: Teaching | str) -> Timetable:
        """Choose among the finalists, and share out the time."""
        config, finalists = Config.load(self.layout.root), self.search.finalists
        raced = {each.name: self._as_raced(found[each.name], each, config) for each in finalists}
        config, chosen = config.with_variants(raced), _leaders(finalists, self.data.val_worth)
        if isinstance(offered, str):
            lesson = Lesson(text=f"No teacher is used: {offered}")
        elif config.recipe.probe_only and not config.recipe.distil:
            lesson = Lesson(text="Nothing is taught, since recipe.probe_only trains no network.")
        elif any(name.endswith(STUDENT_SUFFIX) for name in taken_out(self.layout, config)):
            lesson = Lesson(
                text="Nothing is taught, since you took a taught model out of the study."
            )
        else:
            lesson = plan_lesson(self.layout, config, self.search, chosen[0], offered, self.spare)
        variants = {}
        for each in chosen:
            name, variant = each.name, raced[each.name]
            if lesson.teaching and not config.recipe_of(name).distil:
                name += STUDENT_SUFFIX
                variant = _with(_edited(variant, name, config), distil=True)
            variants[name] = variant
        table = Timetable(
            variants=variants,
            reserves=raced,
            seeds=config.study.seeds,
            teacher=config.teacher.model_copy(update=lesson.keys),
            lesson=lesson,
            step_seconds={},
        )
        table.step_seconds = {n: self._trials(table, n)[0].step_seconds() for n in variants}
        table.seeds = self._seeds(table, config)
        most = self._steps_in_time(table, len(table.seeds))
        if self._refits(config) and most >= self._steps_of(_PASSES_TO_REFIT, table, config):
            most *= _BEFORE_A_REFIT
        steps = min(round(most), self._steps_of(_MOST_PASSES, table, config))
        for name, variant in variants.items():
            if self._is_ours_to_time(name, config) and steps > variant.recipe.get("steps", 0):
                table.variants[name] = _with(variant, steps=_rounded(steps))
        return table

    def train(self, table: Timetable) -> Timetable:
        """Train a timetable's runs, and refit them in what time is left. Return what finished."""
        config = Config.load(self.layout.root)
        self._steps_in_time(table, len(table.seeds))
        clock = Clock(time.monotonic() + self.spare + _GRACE * self.seconds)
        done = {n: v for n, v in table.variants.items() if self._train(table, n, clock)}
        if not done:
            return self._fall_back(table)
        table = table.model_copy(update={"variants": done})
        for name, variant in done.items() if self._refits(config) else ():
            left = list(done)[list(done).index(name) :]
            a_step = len(table.seeds) * sum(table.step_seconds[each] for each in left)
            most = self._steps_of(_MOST_PASSES, table, config, self.data.val_images)
            steps = _rounded(min(_PLANNED * self.spare / a_step, most))
            # Further labels do not make up for a much shorter run.
            is_too_short = 2 * steps < variant.recipe.get("steps", most)
            if is_too_short or not self._is_ours_to_time(name, config):
                continue
            variants = table.variants | {name: _with(variant, refit_steps=steps)}
            refitted = table.model_copy(update={"variants": variants})
            with suppress(OutOfTime):
                for trial in self._trials(refitted, name):
                    trial.refit(clock, detail)
                table = refitted
        return table

    def _fall_back(self, table: Timetable) -> Timetable:
        """Finish the leader's run from the race, however long that takes."""
        name = self.search.finalists[0].name
        seeds = Config.load(self.layout.root).study.seeds
        short = table.model_copy(update={"variants": {name: table.reserves[name]}, "seeds": seeds})
        note("warning: no long run was finished, so a short one ships. A longer --time would help.")
        self._train(short, name, Clock(math.inf))
        return short

    def _train(self, table: Timetable, name: str, clock: Clock) -> bool:
        try:
            for trial in self._trials(table, name):
                while not trial.curve().is_finished:
                    trial.train_epoch(clock, detail)
        except OutOfTime:
            return False
        except FeatherbenchError as error:
            if clock.deadline == math.inf:
                raise
            note(f"warning: {name}: {fault_of(error)}")
            return False
        return True

    def _trials(self, table: Timetable, name: str) -> list[Trial]:
        config, schedule = table.applied_to(Config.load(self.layout.root)), self.search.schedule
        keys = (RunKey(name, self.data.name, schedule, seed) for seed in table.seeds)
        return [Trial(self.layout, config, key, teaching=table.lesson.teaching) for key in keys]

    def _seeds(self, table: Timetable, config: Config) -> list[int]:
        """Add folds only for thresholds to be set on, and only while each run stays long enough."""
        seeds, folds = config.study.seeds, config.split.folds or 0
        in_a_row = seeds == list(range(seeds[0], seeds[0] + len(seeds)))
        if not (config.require.listed and in_a_row and len(config.study.datasets) == 1):
            return seeds
        enough = max(TRIAL_STEPS, self._steps_of(_ENOUGH_PASSES, table, config))
        counts = (
            n for n in range(folds, len(seeds), -1) if self._steps_in_time(table, n) >= enough
        )
        count = next(counts, len(seeds))
        if folds:
            more = "" if count >= folds else " With a longer --time, more are added."
            note(f"The thresholds are set on {min(count, folds)} of {folds} folds.{more}")
        return list(range(seeds[0], seeds[0] + count))

    def _steps_in_time(self, table: Timetable, seeds: int) -> float:
        """Set time aside for exports, and return the steps that each run then has time for."""
        config, data = table.applied_to(Config.load(self.layout.root)), self.data
        files, held_out = seeds * (1 + self._refits(config)), data.val_images + data.test_images
        self._exports_seconds = files * sum(
            self.costs.export_seconds(
                seconds / config.recipe_of(name).batch_size, held_out, config.runtimes_of(name)
            )
            for name, seconds in table.step_seconds.items()
        )
        return _PLANNED * self.spare / (seeds * sum(table.step_seconds.values()))

    def _steps_of(self, passes: int, table: Timetable, config: Config, more: int = 0) -> int:
        images = self.data.train_images + table.lesson.unlabelled + more
        return passes * images // min(config.recipe.batch_size, images)

    def _refits(self, config: Config) -> bool:
        return not config.require.listed

    def _is_ours_to_time(self, name: str, config: Config) -> bool:
        """Say whether the user has left a finalist's length open."""
        own = Config.load(self.layout.root).variants.get(name.removesuffix(STUDENT_SUFFIX))
        is_candidate = name.removesuffix(STUDENT_SUFFIX) in config.search.candidates
        if config.recipe.probe_only and self.search.schedule == "pretrained":
            return False
        return not (config.recipe.steps or (own and is_candidate and own.recipe.get("steps")))

    def _as_raced(self, variant: Variant, tried: Tried, config: Config) -> Variant:
        variant = _edited(variant, tried.name, config)
        if self.search.schedule == "pretrained" and self._is_ours_to_time(tried.name, config):
            variant = _with(variant, steps=TRIAL_STEPS)
        return variant.model_copy(update={"runtimes": self._runtimes(variant, tried, config)})

    def _runtimes(self, variant: Variant, tried: Tried, config: Config) -> list[Runtime] | None:
        """Leave int8 out for a finalist that fits in FP32, with room for the noise of a timing."""
        limits = self.search.limits
        loads = (cost / limits[name] for name, cost in tried.costs.items() if threads_in(name))
        fp32 = [runtime for runtime in config.runtimes if not runtime.endswith(INT8)]
        if tried.runtime in fp32 and fp32 != config.runtimes and max(loads, default=0) <= HEADROOM:
            return fp32
        return variant.runtimes if tried.name in config.search.candidates else None


def _leaders(finalists: list[Tried], val_images: float) -> list[Tried]:
    """Pick the best that needs no int8, and beside it any that leads it clearly with int8."""
    best = finalists[0]
    safe = next((each for each in finalists if not (each.runtime or "").endswith(INT8)), best)
    is_clear = outlook(best, val_images) >= outlook(safe, val_images) + _AN_INT8_LEAD
    return [best, safe] if is_clear else [safe]


def _edited(variant: Variant, name: str, config: Config) -> Variant:
    """Return the variant of that name in ``params.yaml``, if any, without a length that we gave."""
    own = config.variants.get(name)
    if not own or name in config.search.candidates:
        return own or variant
    recipe = {key: value for key, value in own.recipe.items() if key not in TIMED_KEYS}
    timed = {key: value for key, value in variant.recipe.items() if key in TIMED_KEYS}
    return own.model_copy(update={"recipe": recipe | timed, "runtimes": variant.runtimes})


def _with(variant: Variant, **values: object) -> Variant:
    return variant.model_copy(update={"recipe": variant.recipe | values})


def _rounded(steps: float) -> int:
    return max(1, int(steps) if steps < 100 else int(steps // 20 * 20))
