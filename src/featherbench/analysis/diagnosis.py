"""Where each model goes wrong on the test set: by class, and its most confident mistakes."""

import numpy as np
from numpy.typing import NDArray

from featherbench.analysis.answers import Answers, summarize
from featherbench.analysis.contests import Contest
from featherbench.analysis.results import ClassRow, Diagnosis, Mistake, Summary
from featherbench.core.study import Score

MISTAKES = 12


def diagnoses(contest: Contest, score: Score) -> list[Diagnosis]:
    eager = contest.eager
    best = max(eager, key=lambda model: eager[model].val.scores.of(score).mean)
    found = []
    for model, entrant in eager.items():
        seed = entrant.shipped(score)
        found.append(
            Diagnosis(
                dataset=contest.dataset,
                schedule=contest.schedule,
                model=model,
                best=model == best,
                classes=_by_class(entrant.test),
                seed=entrant.runs[seed].seed,
                mistakes=_confident_mistakes(entrant.test, seed),
            )
        )
    return found


def _by_class(answers: Answers) -> list[ClassRow]:
    labels, classes = answers.split.labels, answers.split.classes
    actual = np.bincount(labels, minlength=len(classes))
    named = np.stack([np.bincount(seed, minlength=len(classes)) for seed in answers.predicted])
    hits = np.stack([np.bincount(labels[seed], minlength=len(classes)) for seed in answers.correct])
    return [
        ClassRow(
            name=name,
            images=int(actual[index]),
            precision=_percent(hits[:, index], named[:, index]),
            recall=_percent(hits[:, index], actual[index]),
        )
        for index, name in enumerate(classes)
    ]


def _percent(part: NDArray[np.integer], whole: NDArray[np.integer]) -> Summary | None:
    return summarize(100 * part / whole) if np.all(whole) else None


def _confident_mistakes(answers: Answers, seed: int) -> list[Mistake]:
    split, confidence = answers.split, answers.confidence[seed]
    wrong = np.flatnonzero(~answers.correct[seed])
    return [
        Mistake(
            id=split.ids[row],
            label=split.classes[split.labels[row]],
            prediction=split.classes[answers.predicted[seed, row]],
            confidence=float(confidence[row]),
        )
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:MISTAKES]]
    ]
