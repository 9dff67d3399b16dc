"""What ``featherbench evaluate`` found, and its JSON. Shares are in percent."""

from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, NamedTuple

from featherbench.data.store import Example
from featherbench.deploy.predict import Answer
from featherbench.runs.checks import Outcome, Share
from featherbench.stats.paired import Comparison


class Row(NamedTuple):
    example: Example
    answer: Answer


@dataclass(frozen=True)
class Against:
    """The other bundle. ``comparison`` is the first bundle's top-1 minus this one's."""

    model: str
    accuracy: Share
    recalls: dict[str, Share]
    comparison: Comparison


@dataclass(frozen=True)
class Evaluation:
    """``confusion`` has a row for each true class, in the order of ``recalls``.

    What an older bundle cannot tell is ``None``. ``unreadable`` maps an id to a reason.
    """

    model: str
    accuracy: Share
    recalls: dict[str, Share]
    precisions: dict[str, Share]
    confusion: list[list[int]]
    unsure: float | None
    when_sure: Share
    unfamiliar: float | None
    requirements: list[Outcome]
    against: Against | None
    trained_on: list[str] | None
    validated_on: list[str] | None
    unreadable: dict[str, str]
    warnings: list[str]
    rows: list[Row]

    @property
    def met(self) -> bool:
        """A requirement that these photos cannot measure does not count as met."""
        return all(each.met for each in self.requirements)

    @property
    def balanced_accuracy(self) -> float:
        return fmean(each.value for each in self.recalls.values() if each.value is not None)

    @property
    def predictions(self) -> list[dict[str, Any]]:
        """A row for each photo, in the form that ``compare`` reads."""
        grouped = any(example.group for example, _ in self.rows)
        return [
            {"id": example.id, "label": example.label, **answer._asdict()}
            | ({"group": example.group} if grouped else {})
            for example, answer in self.rows
        ]

    def as_json(self) -> dict[str, Any]:
        other = self.against
        return {
            "model": self.model,
            "n": self.accuracy.n,
            "top1": self.accuracy.value,
            "top1_interval": _interval(self.accuracy),
            "balanced_accuracy": self.balanced_accuracy,
            "recall": _values(self.recalls),
            "recall_interval": {name: _interval(each) for name, each in self.recalls.items()},
            "precision": _values(self.precisions),
            "classes": list(self.recalls),
            "confusion": self.confusion,
            "unsure": self.unsure,
            "accuracy_when_sure": None if self.unsure is None else self.when_sure.value,
            "unfamiliar": self.unfamiliar,
            "requirements": [each.model_dump() for each in self.requirements],
            "met": self.met,
            "against": other
            and {"model": other.model, "top1": other.accuracy.value}
            | {"recall": _values(other.recalls), **asdict(other.comparison)},
            "trained_on": self.trained_on,
            "validated_on": self.validated_on,
            "unreadable": list(self.unreadable),
            "warnings": self.warnings,
            "predictions": self.predictions,
        }


def _values(shares: dict[str, Share]) -> dict[str, float | None]:
    return {name: share.value for name, share in shares.items()}


def _interval(share: Share) -> list[float | None] | None:
    return [share.ci_low, share.ci_high] if share.n else None
