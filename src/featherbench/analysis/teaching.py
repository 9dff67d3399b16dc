"""The teacher's own score, which is never a candidate's, and what its teaching gave each model."""

from collections.abc import Sequence

from featherbench.analysis.answers import load_answers
from featherbench.analysis.contests import Contest, Entrant
from featherbench.analysis.differences import adjusted, difference
from featherbench.analysis.results import Ceiling, TeacherRow, TeachingRow
from featherbench.core.errors import FeatherbenchError, some
from featherbench.core.layout import Layout
from featherbench.core.study import Score
from featherbench.runs.records import Run
from featherbench.runs.teacher import load_teacher, teacher_run


def teacher_row(
    layout: Layout, contests: Sequence[Contest], score: Score
) -> tuple[TeacherRow | None, list[str]]:
    """The teacher of these contests' dataset, if it has one, and why it could not be read."""
    dataset, entrants = contests[0].dataset, [e for c in contests for e in c.eager.values()]
    try:
        found = load_teacher(layout, dataset)
        if found.model is None:
            return None, []
        folders = [teacher_run(layout, dataset, run.seed) for run in entrants[0].runs]
        val, test = (
            load_answers(folders, own.split).scores.of(score)
            for own in (entrants[0].val, entrants[0].test)
        )
    except FeatherbenchError as error:
        return None, [f"The teacher's score is left out: {error}"]

    untaught = [entrant for entrant in entrants if not entrant.runs[0].teacher]
    rival = max(untaught or entrants, key=lambda entrant: entrant.val.scores.of(score).mean)
    its, doubt = rival.val.scores.of(score).mean, None
    if val.mean <= its:
        doubt = (
            f"The teacher, {found.model}, is no better than {rival.point.model}: validation "
            f"{score} {val.mean:.2f} against {its:.2f}. Teaching is unlikely to help on such "
            "images."
        )
    return TeacherRow(**dict(found), dataset=dataset, val=val, test=test, doubt=doubt), []


def ceiling(row: TeacherRow | None) -> Ceiling | None:
    return Ceiling(**dict(row)) if row else None


def teaching_gains(contests: list[Contest], score: Score, replicates: int) -> list[TeachingRow]:
    rows = [
        TeachingRow(
            **dict(difference(taught.test, twin.test, score, replicates)),
            dataset=contest.dataset,
            schedule=contest.schedule,
            taught=taught.point.model,
            untaught=twin.point.model,
        )
        for contest in contests
        for taught, twin in _twins(contest)
        if twin
    ]
    return adjusted(rows)


def without_twins(contests: list[Contest]) -> list[str]:
    alone = {own.point.model: None for c in contests for own, twin in _twins(c) if not twin}
    text = (
        f"What teaching gave {some(alone)} is not measured. To see it, add a variant that differs "
        "only in `distil: false`, under the same schedule."
    )
    return [text] if alone else []


def _twins(contest: Contest) -> list[tuple[Entrant, Entrant | None]]:
    """Each taught model, with the model that differs from it in nothing else."""
    entrants = contest.eager.values()
    untaught = [entrant for entrant in entrants if not entrant.runs[0].teacher]
    return [
        (own, next((e for e in untaught if _setup(e.runs[0]) == _setup(own.runs[0])), None))
        for own in entrants
        if own.runs[0].teacher
    ]


def _setup(run: Run) -> tuple[object, ...]:
    weights = run.weights.sha256 if run.weights else None
    return run.network, weights, run.shape, run.recipe | {"distil": None}
