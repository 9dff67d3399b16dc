"""Sharing out a search's time: candidates are timed, fetched and probed, and the best race."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.core.study import RunKey
from featherbench.models.devices import choose_device
from featherbench.runs.search import Tried
from featherbench.search.budget import Budget
from featherbench.search.cost_model import CostModel
from featherbench.search.downloads import Downloads
from featherbench.search.planner import Planner, entering
from featherbench.search.race import TrialCurve, next_curve
from featherbench.search.space import SearchEntry
from featherbench.search.state import Clock, OutOfTime, SearchData, SearchState, fault_of
from featherbench.search.timing import Timer
from featherbench.search.trials import Trial
from featherbench.training.job import epoch_images

# Shares of the time for all that comes before the race. The last is for what the user named.
_SCREENING, _SCREENING_FROM_SCRATCH, _LONGEST_SCREENING = 0.45, 0.3, 0.75
# Where candidates are probed too, timing further ones stops at this share.
_MOST_TIMING = 0.25
_FULL_RUNS_IN_A_RACE = 2
_LEAST_SECONDS_EACH = 10
_PARAMETERS_IN_MEMORY = 60e6


@dataclass
class Scheduler:
    """The scheduler of a search's work. ``state`` is saved to ``file`` after each piece of work."""

    layout: Layout
    config: Config
    data: SearchData
    costs: CostModel
    entries: list[SearchEntry]
    timer: Timer
    downloads: Downloads
    clock: Clock
    state: SearchState
    file: Path
    _saved_at: float = field(default_factory=time.monotonic)

    @property
    def budget(self) -> Budget:
        return self.timer.budget

    def screen(self, seconds: float, longest_run_seconds: float) -> None:
        """Time and probe candidates for a share of the search's ``seconds``, or until one fits.

        They go one at a time, so that what cannot be fetched leaves its time to the next.
        """
        state, pretrained = self.state, self.config.search.schedule == "pretrained"
        share = _SCREENING if pretrained else _SCREENING_FROM_SCRATCH
        planner = self._planner(seconds * (1 - share), longest_run_seconds)
        while self.clock.left > 0 and (pick := planner.next(state.tried, self._available)):
            entry, shape = pick
            begun = any(each.listed_as == entry.name for each in state.tried)
            owed = (entry.on_disk or entry.named) and not (begun or entry.whole)
            allowed = seconds * (_LONGEST_SCREENING if owed else share)
            crowded = len(state.contenders) * _LEAST_SECONDS_EACH > seconds
            timed_enough = pretrained and state.timing_seconds > _MOST_TIMING * seconds
            enough = not owed and (crowded or timed_enough)
            if state.contenders and (enough or state.screening_seconds >= allowed):
                return
            try:
                if tried := self._examine(entry, shape):
                    state.tried.append(tried)
                else:
                    self.clock.say(f"{entry.name} is skipped. {self.downloads.obstacle(entry)}")
            except OutOfTime:
                return
            finally:
                state.screening_seconds += time.monotonic() - self._saved_at
                self.save()

    def race(self) -> None:
        """Train the best candidates an epoch at a time, while that could change the leader."""
        runners = entering(self.state.contenders, self.budget)
        trials = [self._trial(each) for each in runners]
        epochs = getattr(self.config.schedules, self.config.search.schedule).epochs
        # Finding a run's earlier epochs means building it, so that waits for its turn.
        curves = [TrialCurve(epochs) for _ in runners]
        known: set[str] = set()
        held: dict[Trial, float] = {}
        self.clock.say(f"{len(runners)} enter the race: short trainings, an epoch at a time.")
        with suppress(OutOfTime):
            while True:
                resumed = (at for at, each in enumerate(runners) if each.scores)
                at = next((at for at in resumed if runners[at].name not in known), None)
                if at is None and (at := next_curve(curves, self.clock.left)) is None:
                    return
                runner, trial = runners[at], trials[at]
                try:
                    if runner.name in known:
                        curves[at] = trial.train_epoch(self.clock, self.clock.say)
                    else:
                        curves[at] = trial.curve()
                        known.add(runner.name)
                except FeatherbenchError as error:
                    runner.step, runner.out = "race", fault_of(error)
                    self.clock.say(f"{runner.name} is out. {error}")
                    del runners[at], trials[at], curves[at]
                    continue
                if curves[at].scores:
                    runner.step, runner.scores = "race", curves[at].scores
                    runner.epoch_seconds = round(fmean(curves[at].seconds), 3)
                self.save()
                held.pop(trial, None)
                held[trial] = self._entry(runner).counts.params
                while len(held) > 1 and sum(held.values()) > _PARAMETERS_IN_MEMORY:
                    del held[oldest := next(iter(held))]
                    oldest.training = None

    def save(self) -> None:
        now = time.monotonic()
        self.state.seconds += now - self._saved_at
        self.state.downloaded_mib, self._saved_at = self.downloads.used_mib, now
        self.state.on_disk |= {entry.name for entry in self.entries if self.downloads.has(entry)}
        self.state.save(self.file)

    def _examine(self, entry: SearchEntry, shape: InputShape) -> Tried | None:
        """Time a candidate, and probe it if it fits. Return None if its weights cannot be had."""
        if self.downloads.ask(entry, self.clock.left / 4):
            return None
        started = time.monotonic()
        tried = self.timer.judge(entry, shape)
        self.state.timing_seconds += time.monotonic() - started
        roomy = (each for each in self.state.contenders if not self.budget.is_tight(each))
        if not tried.out and self.budget.is_tight(tried) and any(roomy):
            tried.out = self.budget.too_near(tried)
        if not tried.out and entry.source:
            self.clock.check()
            if self.downloads.fetch(entry, self.clock.left / 2):
                return None
            tried.step = "probe"
            try:
                tried.probe = self._trial(tried).probe(self.clock)
            except FeatherbenchError as error:
                tried.out = fault_of(error)
        figures = [f"{name} {cost:.3g}" for name, cost in tried.costs.items()]
        figures += [] if tried.probe is None else [f"probe {tried.probe:.1f}"]
        if tried.out or figures:
            self.clock.say(f"{tried.name}: {tried.out or ', '.join(figures)}")
        return tried

    def _planner(self, racing_seconds: float, longest_run_seconds: float) -> Planner:
        config, schedule = self.config, self.config.search.schedule
        on_cpu = choose_device(config.compute.device).type == "cpu"

        duration = getattr(config.schedules, schedule)
        images = epoch_images(config.recipe, duration, self.data.trial_images)

        def epoch_seconds(entry: SearchEntry, shape: InputShape) -> float:
            pass_ms = self.budget.milliseconds(entry.counts, shape)
            image_seconds = self.costs.image_seconds(pass_ms, config.recipe, schedule, on_cpu)
            return image_seconds * images

        for each in self.state.contenders:
            if each.epoch_seconds:
                guess = epoch_seconds(self._entry(each), InputShape.of(each.image_size))
                self.costs.correct(guess, each.epoch_seconds)
        share = self.data.trial_images / self.data.train_images
        run_seconds = min(racing_seconds / _FULL_RUNS_IN_A_RACE, longest_run_seconds * share)
        quickest = (epoch_seconds(e, e.shapes[0]) for e in filter(self._available, self.entries))
        # However short the time, the quickest to train stay in.
        most = max(run_seconds / duration.epochs, 2 * min(quickest, default=0))
        return Planner(self.budget, self.entries, lambda e, shape: epoch_seconds(e, shape) <= most)

    def _available(self, entry: SearchEntry) -> bool:
        return self.downloads.obstacle(entry) is None

    def _entry(self, tried: Tried) -> SearchEntry:
        return next(entry for entry in self.entries if entry.name == tried.listed_as)

    def _trial(self, tried: Tried) -> Trial:
        variant = self._entry(tried).variant_at(InputShape.of(tried.image_size))
        config = self.config.with_variants({tried.name: variant})
        key = RunKey(tried.name, self.data.name, config.search.schedule, config.study.seeds[0])
        return Trial(self.layout, config, key, self.data.most_images)
