"""What the report concludes about one question."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Conclusion:
    """A ``verdict`` of a few lines, the ``details`` behind it, and the section to see."""

    question: str
    section: str
    verdict: list[str]
    details: list[str] = field(default_factory=list)


def unanswered(
    question: str, section: str, why: str, details: list[str] | None = None
) -> Conclusion:
    return Conclusion(question, section, [f"This is not measured: {why}."], details or [])
