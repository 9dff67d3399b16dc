"""What the report concludes about one question."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Conclusion:
    """A ``verdict`` of a few lines, the ``details`` behind it, and the section to see.

    ``number`` is the question's place among the paper's five.
    """

    question: str
    section: str
    verdict: list[str]
    details: list[str] = field(default_factory=list)
    number: int | None = None
