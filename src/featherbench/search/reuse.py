"""When a search still stands for a dataset that has gained photos, labels or classes."""

from dataclasses import dataclass
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.records import Record
from featherbench.core.shape import InputShape
from featherbench.runs.search import Search
from featherbench.search.account import narrowed
from featherbench.search.space import SearchEntry
from featherbench.search.state import SearchData, SearchState
from featherbench.search.timing import Timer

# With more than so many times the photos to race on, or the classes, another model may win.
_MOST_GROWTH = 3
_OVER_NOW = "With a head for the present classes, it is over a limit."


class _Searched(Record):
    """A search that ended, and its data. ``seen`` and ``tested`` hold the photos' hashes."""

    result: Search
    finished_for: float
    seen: set[str]
    tested: set[str]
    trial_images: int
    classes: int

    def obstacle(self, data: SearchData, seconds: float) -> str | None:
        """Say why this does not stand for a search of ``seconds`` on ``data``."""
        photos = self.seen | self.tested
        if 2 * len(photos & (data.seen | data.tested)) <= len(photos):
            return "most of its photos are gone"
        if self.seen & data.tested:
            return "some photos that it chose by are now in the test set"
        if data.trial_images > _MOST_GROWTH * self.trial_images:
            return f"there are over {_MOST_GROWTH} times as many photos to train on"
        if len(data.info.classes) > _MOST_GROWTH * self.classes:
            return f"there are over {_MOST_GROWTH} times as many classes"
        return "there is more time now" if seconds > self.finished_for else None


@dataclass(frozen=True)
class LastSearch:
    """The last search with these limits and settings on this machine, on whatever data."""

    file: Path
    data: SearchData

    def record(self, state: SearchState) -> None:
        """Note a search that was made on the present data."""
        assert state.result
        _Searched(
            result=state.result,
            finished_for=state.finished_for,
            seen=set(self.data.seen),
            tested=set(self.data.tested),
            trial_images=self.data.trial_images,
            classes=len(self.data.info.classes),
        ).save(self.file)

    def carry_over(
        self, state: SearchState, seconds: float, usable: list[SearchEntry], timer: Timer
    ) -> None:
        """Give a search that has not begun the last one's result, or say why it gets none."""
        try:
            last = _Searched.load(self.file)
        except FeatherbenchError:
            return
        entries, search = {entry.name: entry for entry in usable}, last.result
        why = last.obstacle(self.data, seconds)
        if not why and any(each.listed_as not in entries for each in search.finalists):
            why = "one of its finalists cannot be had"
        if not why and last.classes != timer.classes:
            search = _timed_again(search, entries, timer)
            if last.result.finalists[0].name not in (each.name for each in search.finalists):
                why = "its leader is over a limit with these classes"
        if why:
            note(f"The last search is not reused, since {why}.")
            return
        state.result = search.model_copy(update={"earlier_images": len(last.seen | last.tested)})
        state.finished_for = last.finished_for


def _timed_again(search: Search, entries: dict[str, SearchEntry], timer: Timer) -> Search:
    """Give the finalists their costs with the timer's head, and keep those that still fit."""
    finalists = []
    for each in search.finalists:
        now = timer.judge(entries[each.listed_as], InputShape.of(each.image_size))
        costs = now.model_dump(include={"timings", "runtime", "fits", "out"})
        finalists.append(each.model_copy(update=costs))
    kept = [each.name for each in finalists if not each.out]
    return narrowed(search.model_copy(update={"finalists": finalists}), kept, _OVER_NOW)
