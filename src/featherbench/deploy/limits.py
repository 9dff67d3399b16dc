"""Whether an exported file keeps to the limits that it was chosen under."""

from collections.abc import Mapping
from dataclasses import dataclass

from featherbench.core.errors import FeatherbenchError, apart_from
from featherbench.core.runtimes import RUNTIME_LABELS
from featherbench.profiling.records import Measurement, costs_in


@dataclass(frozen=True)
class Budget:
    """``judged_in`` is the runtime in which the study found the model to be within ``limits``."""

    limits: Mapping[str, float]
    judged_in: str

    def check(self, runtime: str, rows: list[Measurement]) -> list[str]:
        """Warnings. A file in a runtime that the study did not judge is refused if it is over."""
        costs = costs_in(rows)
        same, label = runtime == self.judged_in, RUNTIME_LABELS[runtime]
        remedy = f"Add {runtime} to runtimes in params.yaml, and run `dvc repro`."
        warnings = []
        for name, limit in self.limits.items():
            cost = costs.get(name)
            if cost is None and not same:
                warnings.append(
                    f"The limit on {name} was judged in {RUNTIME_LABELS[self.judged_in]}, and is "
                    f"not measured in {label}."
                )
            elif cost is not None and cost > limit:
                shown = apart_from(limit, cost)
                over = f"In {label}, {name} measures {shown}, over the limit of {limit:.10g}"
                if not same:
                    raise FeatherbenchError(f"{over}, so nothing was written. {remedy}")
                warnings.append(f"{over}, though the study measured it as within.")
        return warnings
