"""What is known against a model that would ship, and the one verdict that follows from it."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

Verdict = Literal["fit", "unproven", "unfit"]
# The gravest comes first. A warning leaves a model fit.
Severity = Literal["unfit", "unproven", "warning"]

HEADINGS: dict[Verdict, str] = {"fit": "Fit to ship", "unproven": "Unproven", "unfit": "Unfit"}


class Finding(BaseModel, frozen=True):
    """One finding about a model.

    ``code`` names its kind. ``remedy`` says what to do, and ``command`` what to run. ``more``
    is about how many more photos would settle an unproven one, where that can be told.
    """

    code: str
    severity: Severity
    text: str
    remedy: str | None = None
    command: str | None = None
    more: int | None = None


def verdict_of(findings: Sequence[Finding]) -> Verdict:
    severities = {finding.severity for finding in findings}
    return "unfit" if "unfit" in severities else "unproven" if "unproven" in severities else "fit"


def deciding(findings: Sequence[Finding]) -> Finding | None:
    """Return the first finding that keeps a model from being fit."""
    verdict = verdict_of(findings)
    return next((finding for finding in findings if finding.severity == verdict), None)


def verdict_text(findings: Sequence[Finding]) -> str:
    """Give the verdict, with the finding that decides it."""
    heading = HEADINGS[verdict_of(findings)]
    if reason := deciding(findings):
        return f"{heading}: {reason.text[0].lower()}{reason.text[1:]}"
    if not findings:
        return f"{heading}: nothing in its validation and test results speaks against it."
    warnings = "1 warning" if len(findings) == 1 else f"{len(findings)} warnings"
    return f"{heading}, with {warnings} to read first."


def verdict_json(findings: Sequence[Finding]) -> dict[str, Any]:
    """Return the keys that ``select --json`` and ``export --json`` share."""
    return {
        "verdict": verdict_of(findings),
        "verdict_text": verdict_text(findings),
        "findings": [finding.model_dump() for finding in findings],
    }
