"""Steps 2 to 4, within the time: candidates are timed, fetched and probed, and the best race."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.core.system import usable_cores
from featherbench.models.devices import choose_device
from featherbench.runs.search import Tried
from featherbench.search.budget import Budget
from featherbench.search.downloads import Downloads
from featherbench.search.planner import Planner, entering
from featherbench.search.race import Curve, next_curve
from featherbench.search.space import SearchEntry
from featherbench.search.state import Clock, OutOfTime, SearchState
from featherbench.search.timing import Timer
from featherbench.search.trials import Sample, Trial

# Shares of the time for all that comes before the race. The last is for what the user named.
_SCREENING, _SCREENING_FROM_SCRATCH, _LONGEST_SCREENING = 0.45, 0.3, 0.75
_FULL_RUNS_IN_A_RACE = 2
_LEAST_SECONDS_EACH = 10
# A training pass over one image, in passes of the exported file, and a GPU in CPU cores.
_TRAINING_PASS, _GPU_CORES = 3.3, 60
_PARAMETERS_IN_MEMORY = 60e6


@dataclass
class Scheduler:
    """``ledger`` is saved to ``file`` after each piece of work."""

    layout: Layout
    params: Config
    dataset: str
    sample: Sample
    entries: list[SearchEntry]
    timer: Timer
    downloads: Downloads
    clock: Clock
    ledger: SearchState
    file: Path
    _saved_at: float = field(default_factory=time.monotonic)

    @property
    def budget(self) -> Budget:
        return self.timer.budget

    def screen(self, longest_run_seconds: float) -> None:
        """One candidate at a time, so that what cannot be fetched leaves its time to the next."""
        ledger, pretrained = self.ledger, self.params.search.schedule == "pretrained"
        seconds = ledger.seconds + self.clock.left
        share = _SCREENING if pretrained else _SCREENING_FROM_SCRATCH
        planner = self._planner(seconds * (1 - share), longest_run_seconds)
        while self.clock.left > 0 and (pick := planner.next(ledger.tried, self._available)):
            entry, shape = pick
            begun = any(each.listed_as == entry.name for each in ledger.tried)
            owed = (entry.on_disk or entry.named) and not begun
            allowed = seconds * (_LONGEST_SCREENING if owed else share)
            enough = not owed and len(ledger.contenders) * _LEAST_SECONDS_EACH > seconds
            if ledger.contenders and (enough or ledger.screening_seconds > allowed):
                return
            try:
                if tried := self._examine(entry, shape):
                    ledger.tried.append(tried)
                else:
                    self.clock.say(f"{entry.name} is skipped. {self.downloads.obstacle(entry)}")
            except OutOfTime:
                return
            finally:
                ledger.screening_seconds += time.monotonic() - self._saved_at
                self.save()

    def race(self) -> None:
        runners = entering(self.ledger.contenders, self.budget)
        entrants = [self._entrant(each) for each in runners]
        epochs = getattr(self.params.schedules, self.params.search.schedule).epochs
        # Finding a run's earlier epochs means building it, so that waits for its turn.
        lanes = [Curve(epochs) for _ in runners]
        known: set[str] = set()
        held: dict[Trial, float] = {}
        self.clock.say(f"{len(runners)} enter the race.")
        with suppress(OutOfTime):
            while True:
                resumed = (at for at, each in enumerate(runners) if each.scores)
                at = next((at for at in resumed if runners[at].name not in known), None)
                if at is None and (at := next_curve(lanes, self.clock.left)) is None:
                    return
                runner, entrant = runners[at], entrants[at]
                try:
                    if runner.name in known:
                        lanes[at] = entrant.train_epoch(self.clock, self.clock.say)
                    else:
                        lanes[at] = entrant.lane()
                        known.add(runner.name)
                except FeatherbenchError as error:
                    runner.step, runner.out = "race", str(error)
                    self.clock.say(f"{runner.name} is out. {error}")
                    del runners[at], entrants[at], lanes[at]
                    continue
                if lanes[at].scores:
                    runner.step, runner.scores = "race", lanes[at].scores
                    runner.epoch_seconds = round(fmean(lanes[at].seconds), 3)
                self.save()
                held.pop(entrant, None)
                held[entrant] = self._entry(runner).counts.params
                while len(held) > 1 and sum(held.values()) > _PARAMETERS_IN_MEMORY:
                    del held[oldest := next(iter(held))]
                    oldest.trainer = None

    def save(self) -> None:
        now = time.monotonic()
        self.ledger.seconds += now - self._saved_at
        self.ledger.downloaded_mib, self._saved_at = self.downloads.used_mib, now
        self.ledger.on_disk |= {entry.name for entry in self.entries if self.downloads.has(entry)}
        self.ledger.save(self.file)

    def _examine(self, entry: SearchEntry, shape: InputShape) -> Tried | None:
        """Nothing, if its checkpoint cannot be had."""
        if self.downloads.ask(entry):
            return None
        tried = self.timer.judge(entry, shape)
        roomy = (each for each in self.ledger.contenders if not self.budget.is_tight(each))
        if not tried.out and self.budget.is_tight(tried) and any(roomy):
            tried.out = self.budget.too_near(tried)
        if not tried.out and entry.source:
            self.clock.check()
            if self.downloads.fetch(entry, self.clock.left / 2):
                return None
            tried.step = "probe"
            try:
                tried.probe = self._entrant(tried).probe(self.clock)
            except FeatherbenchError as error:
                tried.out = str(error)
        figures = [f"{name} {cost:.3g}" for name, cost in tried.costs.items()]
        figures += [] if tried.probe is None else [f"probe {tried.probe:.1f}"]
        if tried.out or figures:
            self.clock.say(f"{tried.name}: {tried.out or ', '.join(figures)}")
        return tried

    def _planner(self, racing_seconds: float, longest_run_seconds: float) -> Planner:
        params, schedule = self.params, self.params.search.schedule
        on_cpu = choose_device(params.compute.device).type == "cpu"
        passes = 3 - 2 * params.recipe.frozen * (schedule == "pretrained")
        images = len(self.sample.train) * getattr(params.schedules, schedule).epochs
        per_ms = _TRAINING_PASS * passes * images / (usable_cores() if on_cpu else _GPU_CORES) / 1e3
        seconds = min(
            racing_seconds / _FULL_RUNS_IN_A_RACE, longest_run_seconds * self.sample.share
        )
        guess = self.budget.milliseconds
        quickest = (guess(e.counts, e.shapes[0]) for e in filter(self._available, self.entries))
        # However short the time, the quickest to train stay in.
        most_ms = max(seconds / per_ms, 2 * min(quickest, default=0))
        return Planner(
            self.budget, self.entries, lambda e, shape: guess(e.counts, shape) <= most_ms
        )

    def _available(self, entry: SearchEntry) -> bool:
        return self.downloads.obstacle(entry) is None

    def _entry(self, tried: Tried) -> SearchEntry:
        return next(entry for entry in self.entries if entry.name == tried.listed_as)

    def _entrant(self, tried: Tried) -> Trial:
        variant = self._entry(tried).variant_at(InputShape.of(tried.image_size))
        params = self.params.with_variants({tried.name: variant})
        return Trial(self.layout, params, self.dataset, self.sample, tried.name)
