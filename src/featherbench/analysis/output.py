"""A selection as ``select --json`` prints it."""

from collections.abc import Iterator, Sequence
from typing import Any

from featherbench.analysis.results import CandidateRow, Selection
from featherbench.core.config import Config
from featherbench.runs.verdict import verdict_json


def as_json(selection: Selection, config: Config, outdated: Sequence[str]) -> dict[str, Any]:
    """Return what ``select --json`` prints. ``outdated`` says why results are not current."""
    choice = selection.choice
    tied = dict.fromkeys(
        tie.model for tie in selection.ties if choice and tie.model != choice.model
    )

    def dumped(candidate: CandidateRow) -> dict[str, Any]:
        size = config.shape_of(candidate.model).size
        return candidate.model_dump(mode="json") | {
            "image_size": list(size) if isinstance(size, tuple) else size
        }

    def verdict(candidate: CandidateRow) -> str:
        if candidate.behind:
            return candidate.behind.verdict
        return "choice" if candidate == choice else "unmet"

    def named(role: str, candidate: CandidateRow | None) -> dict[str, Any]:
        keys = {role: "model", f"{role}_runtime": "runtime", f"{role}_schedule": "schedule"}
        return {key: candidate and getattr(candidate, name) for key, name in keys.items()}

    others = [
        f"{selection.label_of(each)}: {finding.text}"
        for each in selection.offered[1:]
        for finding in selection.recommended_findings
    ]
    return {
        **verdict_json(selection.findings),
        "seed": choice.seed if choice else None,
        "evaluation": _evaluation(selection),
        "model": choice.model if choice else None,
        "runtime": choice.runtime if choice else None,
        "image_size": dumped(choice)["image_size"] if choice else None,
        "choice_schedule": choice.schedule if choice else None,
        "ties": list(tied),
        **named("cheapest", selection.cheapest),
        **named("recommended", selection.recommended),
        "val_score": choice.val.mean if choice else None,
        "test_score": choice.test.mean if choice else None,
        "costs": choice.costs if choice else None,
        **selection.model_dump(
            include={"dataset", "schedule", "score", "limits", "cheapest_by", "margin"}
        ),
        "candidates": [{"verdict": verdict(each), **dumped(each)} for each in selection.candidates],
        "nearest": [dumped(miss) for miss in selection.nearest],
        "guessing": selection.guessing.model_dump() if choice and selection.guessing else None,
        "weak": [each.model_dump() for each in selection.weak] if choice else [],
        **selection.model_dump(include={"unmeasured", "notes"}),
        "teacher": selection.teacher
        and {
            **selection.teacher.model_dump(include={"model", "doubt"}),
            "val_score": selection.teacher.val.mean,
            "test_score": selection.teacher.test.mean,
        },
        "requirements": list(_requirements(selection)),
        "warnings": [
            *(finding.text for finding in selection.findings),
            *others,
            *selection.warnings,
            *outdated,
        ],
        "current": not outdated,
        "command": selection.command,
        "recommended_command": selection.recommended_command,
    }


def _evaluation(selection: Selection) -> dict[str, Any] | None:
    if not (selection.choice and selection.assessment):
        return None
    evaluation = selection.assessment.evaluation
    accuracy = evaluation.accuracy
    return {"n": accuracy.n, **evaluation.scores.model_dump(), "top1_interval": accuracy.interval}


def _requirements(selection: Selection) -> Iterator[dict[str, Any]]:
    if not (selection.choice and selection.assessment):
        return
    promises = selection.assessment.rule.promises
    for promise, outcome in zip(promises, selection.assessment.evaluation.outcomes, strict=True):
        test = outcome.model_dump(exclude={"kind", "label", "percent"}) | {"text": outcome.text}
        texts = {"text": promise.text, "tradeoff_text": promise.tradeoff_text}
        test["price_text"] = outcome.price_text
        yield promise.model_dump() | texts | {"shown": promise.shown, "test": test}
