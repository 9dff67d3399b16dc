"""Spending what the search leaves of ``auto``'s time on the model that will ship.

Its run's length is set in steps, from the time that is left. It trains as a trial, against the
clock, and enters ``params.yaml`` only once it has finished. So the study that is left needs no more
training, and the time is kept whatever was estimated.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from pydantic import BaseModel

from featherbench.core.config import Config, TeacherConfig
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.resources import INT8, Runtime, is_quantized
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
# Once trained, an int8 model may need more float than fits, so it must lead by so many points.
_AN_INT8_LEAD = 3
_STAGES = 16
_NOT_THE_LEADER = "It was held in reserve, and the time went to a longer run of the leader."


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
    keeper = Timekeeper(layout, config, data, result.search, costs, started, seconds)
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
    record_search(layout, replace(result, search=listed, variants=table.variants), is_trained=True)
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
    config: Config
    data: SearchData
    search: Search
    costs: CostModel
    started: float
    seconds: float

    def plan(self, found: dict[str, Variant], offered: Teaching | str) -> Timetable:
        """Choose among the finalists, and share out the time."""
        config, finalists = self.config, self.search.finalists
        raced = {each.name: self._as_raced(found[each.name], each) for each in finalists}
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
            score = partial(self._score, chosen[0], config)
            lesson = plan_lesson(
                self.layout, config, self.search, chosen[0], offered, self._spare(), score
            )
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
        for name in variants:
            with _surviving(name):
                table.step_seconds[name] = self._trials(table, name)[0].step_seconds()
        table.variants = {name: variants[name] for name in table.step_seconds}
        return self._with_lengths(table) if table.variants else table

    def train(self, table: Timetable) -> Timetable:
        """Train a timetable's runs, and refit them in what time is left. Return what finished."""
        clock, done = Clock(time.monotonic() + self._spare(table) + _GRACE * self.seconds), {}
        for name, variant in table.variants.items():
            with _surviving(name):
                self._finish(table, name, clock)
                done[name] = variant
        if not done:
            return self._fall_back(table)
        table = table.model_copy(update={"variants": done})
        for name, variant in done.items() if self.config.require.allows_refit else ():
            left = list(done)[list(done).index(name) :]
            a_step = len(table.seeds) * sum(table.step_seconds[each] for each in left)
            most = self._steps_of(_MOST_PASSES, table, self.data.val_images)
            steps = _rounded(min(_PLANNED * self._spare(table) / a_step, most))
            # Further labels do not make up for a much shorter run.
            is_too_short = 2 * steps < variant.recipe.get("steps", most)
            if is_too_short or not self._is_ours_to_time(name):
                continue
            variants = table.variants | {name: _with(variant, refit_steps=steps)}
            refitted = table.model_copy(update={"variants": variants})
            with _surviving(f"{name} stays as it was validated"):
                for trial in self._trials(refitted, name):
                    trial.refit(clock, detail)
                table = refitted
        return table

    def _score(self, finalist: Tried, config: Config, clock: Clock) -> float:
        """Return its score on the present validation images. A reused search has none."""
        if not self.search.earlier_images:
            return max(finalist.scores, default=finalist.probe or 0)
        key = RunKey(finalist.name, self.data.name, self.search.schedule, config.study.seeds[0])
        trial = Trial(self.layout, config, key, self.data.most_images)
        while not trial.curve().is_finished:
            trial.train_epoch(clock, detail)
        return max(trial.curve().scores)

    def _with_lengths(self, table: Timetable) -> Timetable:
        table = table.model_copy(update={"seeds": self._seeds(table)})
        most = self._steps_in_time(table, len(table.seeds))
        if self.config.require.allows_refit and most >= self._steps_of(_PASSES_TO_REFIT, table):
            most *= _BEFORE_A_REFIT
        steps = min(round(most), self._steps_of(_MOST_PASSES, table))
        longer = {
            name: _with(variant, steps=_rounded(steps))
            for name, variant in table.variants.items()
            if self._is_ours_to_time(name) and steps > variant.recipe.get("steps", 0)
        }
        return table.model_copy(update={"variants": table.variants | longer})

    def _fall_back(self, table: Timetable) -> Timetable:
        """Finish the leader's run from the race, however long that takes."""
        name, seeds = self.search.finalists[0].name, self.config.study.seeds
        short = table.model_copy(update={"variants": {name: table.reserves[name]}, "seeds": seeds})
        if table.lesson.teaching and not short.applied_to(self.config).recipe_of(name).distil:
            text = "Nothing is taught, since the taught run did not finish."
            short.lesson = Lesson(text=text, keys=table.lesson.keys)
        note("warning: no long run was finished, so a short one ships. A longer --time would help.")
        self._finish(short, name, Clock(math.inf))
        return short

    def _finish(self, table: Timetable, name: str, clock: Clock) -> None:
        for trial in self._trials(table, name):
            while not trial.curve().is_finished:
                trial.train_epoch(clock, detail)

    def _trials(self, table: Timetable, name: str) -> list[Trial]:
        config, schedule = table.applied_to(self.config), self.search.schedule
        keys = (RunKey(name, self.data.name, schedule, seed) for seed in table.seeds)
        return [Trial(self.layout, config, key, teaching=table.lesson.teaching) for key in keys]

    def _seeds(self, table: Timetable) -> list[int]:
        """Add folds only for thresholds to be set on, and only while each run stays long enough."""
        config = self.config
        seeds, folds = config.study.seeds, config.split.folds or 0
        in_a_row = seeds == list(range(seeds[0], seeds[0] + len(seeds)))
        if not (config.require.listed and in_a_row and len(config.study.datasets) == 1):
            return seeds
        enough = max(TRIAL_STEPS, self._steps_of(_ENOUGH_PASSES, table))
        counts = (
            n for n in range(folds, len(seeds), -1) if self._steps_in_time(table, n) >= enough
        )
        count = next(counts, len(seeds))
        if folds:
            more = "" if count >= folds else " With a longer --time, more are added."
            note(f"The thresholds are set on {min(count, folds)} of {folds} folds.{more}")
        return list(range(seeds[0], seeds[0] + count))

    def _spare(self, table: Timetable | None = None, seeds: int | None = None) -> float:
        """Return the time left, less that for the report, the bundle and a timetable's exports."""
        closing = self.costs.report_seconds(1, _STAGES) + self.costs.bundle_seconds
        if table:
            config = table.applied_to(self.config)
            held_out = self.data.val_images + self.data.test_images
            files = (seeds or len(table.seeds)) * (1 + config.require.allows_refit)
            for name in table.variants:
                an_image = table.step_seconds[name] / config.recipe_of(name).batch_size
                runtimes = config.runtimes_of(name)
                closing += files * self.costs.export_seconds(an_image, held_out, runtimes)
        return self.started + self.seconds - time.monotonic() - closing

    def _steps_in_time(self, table: Timetable, seeds: int) -> float:
        """Return the steps that each run has time for, with so many seeds."""
        return _PLANNED * self._spare(table, seeds) / (seeds * sum(table.step_seconds.values()))

    def _steps_of(self, passes: int, table: Timetable, more: int = 0) -> int:
        images = self.data.train_images + table.lesson.unlabelled + more
        return passes * images // min(self.config.recipe.batch_size, images)

    def _is_ours_to_time(self, name: str) -> bool:
        """Say whether the user has left a finalist's length open."""
        config, name = self.config, name.removesuffix(STUDENT_SUFFIX)
        own = config.variants.get(name) if name in config.search.candidates else None
        if config.recipe.probe_only and self.search.schedule == "pretrained":
            return False
        return not (config.recipe.steps or (own and own.recipe.get("steps")))

    def _as_raced(self, variant: Variant, tried: Tried) -> Variant:
        variant = _edited(variant, tried.name, self.config)
        if self.search.schedule == "pretrained" and self._is_ours_to_time(tried.name):
            variant = _with(variant, steps=TRIAL_STEPS)
        return variant.model_copy(update={"runtimes": self._runtimes(variant, tried)})

    def _runtimes(self, variant: Variant, tried: Tried) -> list[Runtime] | None:
        """Quantize no further than a finalist needs, with room for the noise of a timing."""
        config, limits = self.config, self.search.limits
        loads = (cost / limits[name] for name, cost in tried.costs.items() if threads_in(name))
        enough = [r for r in config.runtimes if not is_quantized(r) or r == tried.runtime]
        is_safe = tried.runtime in enough and not tried.runtime.endswith(INT8)
        if is_safe and enough != config.runtimes and max(loads, default=0) <= HEADROOM:
            return enough
        return variant.runtimes if tried.name in config.search.candidates else None


@contextmanager
def _surviving(subject: str) -> Iterator[None]:
    """Leave the block if its work fails or runs out of time, so that what has finished can ship."""
    try:
        yield
    except OutOfTime:
        detail(f"{subject}: the time ran out.")
    except FeatherbenchError as error:
        note(f"warning: {subject}: {fault_of(error)}")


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
