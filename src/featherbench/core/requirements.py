"""The ``require`` section of ``params.yaml``: what a model must do to be fit to ship."""

import unicodedata
from collections.abc import Collection, Mapping
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, ValidationError

from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.core.params import NullIsEmpty, Section, explain

Kind = Literal["recall", "precision", "accuracy_when_sure"]


def percent_of(given: object) -> float:
    """Read 95 or "95%". Refuse 0.95, which would be a requirement that nothing can miss."""
    try:
        value = float(str(given).strip().removesuffix("%"))
    except ValueError:
        value = 0
    if 0 < value <= 1:
        raise ValueError(f"this is a percent, so write {100 * value:g} for {100 * value:g}%.")
    if not 1 < value <= 100:
        raise ValueError(f"give a percent above 1 and up to 100, such as 95, not {given!r}.")
    return value


Percent = Annotated[float, BeforeValidator(percent_of)]
# YAML reads the name of a class such as 3 as a number.
ByClass = Annotated[dict[Annotated[str, BeforeValidator(str)], Percent], NullIsEmpty]


class Requirement(NamedTuple):
    kind: Kind
    label: str | None
    percent: float


class RequireConfig(Section):
    """The requirements that a model must meet.

    A requirement that is false is called shown with a chance of 100 - ``confidence`` percent.
    """

    recall: ByClass = Field(default_factory=dict)
    precision: ByClass = Field(default_factory=dict)
    accuracy_when_sure: Percent | None = None
    confidence: Annotated[Percent, Field(ge=50, lt=100)] = 90

    @classmethod
    def asked(
        cls, recall: Mapping[str, float] | None, precision: Mapping[str, float] | None
    ) -> Self:
        """Check the requirements that a caller gives as arguments."""
        try:
            return cls.model_validate({"recall": recall, "precision": precision})
        except ValidationError as error:
            raise FeatherbenchError(explain(cls, error)) from None

    @property
    def listed(self) -> list[Requirement]:
        """The strictest of each kind comes first, whatever order they were written in."""
        found = [
            Requirement(kind, label, percent)
            for kind in ("recall", "precision")
            for label, percent in sorted(getattr(self, kind).items(), key=lambda i: (-i[1], i[0]))
        ]
        if self.accuracy_when_sure is not None:
            found.append(Requirement("accuracy_when_sure", None, self.accuracy_when_sure))
        return found

    @property
    def allows_refit(self) -> bool:
        """Whether a refit may ship. A threshold holds only for the weights that it was set on."""
        return not self.listed

    def merged(self, flags: "RequireConfig") -> Self:
        """Add the command line's recalls and precisions, which win for the classes they name."""
        both = {"recall": self.recall | flags.recall, "precision": self.precision | flags.precision}
        return self.model_copy(update=both)

    def checked(self, classes: Collection[str]) -> Self:
        """Return a copy with each class spelled as in ``classes``.

        One that is not there is an error.
        """
        known = set(map(_composed, classes))
        for kind, label, _ in self.listed:
            if label is not None and _composed(label) not in known:
                raise FeatherbenchError(
                    f'A {kind} is required of "{label}", which is not a class.'
                    f"{suggest(label, classes)} The classes are {some(classes, 12)}. Correct "
                    f"--{kind}, or a study's require.{kind}, where 007 or true needs quotes."
                )
        return self.within(classes)

    def within(self, classes: Collection[str]) -> Self:
        """Keep only the requirements that concern these classes.

        This is for a study whose datasets have different ones.
        """
        spelled = {_composed(name): name for name in classes}
        return self.model_copy(
            update={
                kind: {
                    label if label in classes else spelled[_composed(label)]: percent
                    for label, percent in getattr(self, kind).items()
                    if _composed(label) in spelled
                }
                for kind in ("recall", "precision")
            }
        )


def _composed(name: str) -> str:
    """Normalize a name to composed Unicode (NFC).

    macOS may name a folder with an accent as two characters, where a keyboard gives one.
    """
    return unicodedata.normalize("NFC", name)
