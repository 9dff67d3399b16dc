"""What the steps after a search cost, and whether the time allows them."""

import time
from dataclasses import dataclass
from itertools import accumulate

from featherbench.core.errors import note

# In units of one import of torch: for the study, for each run, and for a teacher.
_FIXED_IMPORTS, _IMPORTS_EACH, _TEACHERS_IMPORTS = 14, 4, 3
# Checking a run's files in FP32 and int8, as a share of its training.
_RUNTIME_SHARE = 0.5


@dataclass
class Timetable:
    """``repeats`` is how many runs a model has. ``booked`` seconds are promised, but not spent."""

    deadline: float
    import_seconds: float
    repeats: int
    booked: float = 0

    @property
    def spare(self) -> float:
        return self.deadline - time.monotonic() - _FIXED_IMPORTS * self.import_seconds - self.booked

    @property
    def teachers_start(self) -> float:
        return _TEACHERS_IMPORTS * self.import_seconds

    def cost(self, run_seconds: float, longer: float = 1) -> float:
        """Of a model whose run takes that long, or a taught one that trains ``longer`` times."""
        training = run_seconds * (longer + _RUNTIME_SHARE)
        return self.repeats * (_IMPORTS_EACH * self.import_seconds + training)

    def afford(self, runs_seconds: list[float], share: float) -> int:
        """How many finalists fit in this share of the time. There is always one."""
        totals = list(accumulate(map(self.cost, runs_seconds)))
        if totals[0] > self.spare:
            note("warning: training even one finalist in full will take longer than --time allows.")
        return max(1, sum(total <= share * self.spare for total in totals))
