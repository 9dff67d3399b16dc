"""How far one search has got, so that it can be stopped, or given more time."""

from pydantic import ConfigDict, Field

from featherbench.core.records import Record
from featherbench.runs.search import Tried


class Ledger(Record):
    """``finished_for`` is the longest time limit under which it has ended, with ``finalists``.

    ``on_disk`` holds the checkpoints that it knew to be there. Here a candidate is ``out`` only
    for a fault of its own, and not for having lost.
    """

    model_config = ConfigDict(frozen=False)

    seconds: float = 0
    screening_seconds: float = 0
    downloaded_mib: float = 0
    finished_for: float = 0
    finalists: int = 0
    on_disk: list[str] = Field(default_factory=list)
    tried: list[Tried] = Field(default_factory=list)

    @property
    def contenders(self) -> list[Tried]:
        return [each for each in self.tried if not each.out]
