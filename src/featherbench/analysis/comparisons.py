"""Paired comparisons: of models, schedules and runtimes, and of taught against untaught."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any, TypeVar

import numpy as np

from featherbench.analysis.candidates import (
    DECIMALS,
    Candidate,
    Leaderboard,
    MeanPredictions,
    SeedPredictions,
    Split,
    load_answers,
)
from featherbench.analysis.results import (
    Ceiling,
    Difference,
    Leader,
    PairRow,
    RuntimeRow,
    ScheduleRow,
    TeacherRow,
    TeachingRow,
)
from featherbench.core.config import AnalysisConfig, Pair, Recipe
from featherbench.core.errors import FeatherbenchError, some, suggest
from featherbench.core.layout import Layout
from featherbench.core.resources import EAGER, is_quantized
from featherbench.core.study import Schedule, Score
from featherbench.runs.records import Run, load_teacher, teacher_run
from featherbench.stats.paired import (
    against_the_best,
    compare,
    holm,
    is_grouped,
    seed_notes,
    unit_notes,
)
from featherbench.stats.variance import RunNoise, t_interval, unseen_variance, widened

D = TypeVar("D", bound=Difference)


def difference(
    a: SeedPredictions,
    b: SeedPredictions,
    score: Score,
    replicates: int,
    *,
    same_runs: bool = False,
    lossless: bool = False,
    usual: Sequence[RunNoise] = (),
) -> Difference:
    """Compute A minus B on the same split. ``p_holm`` is left to fill, once the family is known.

    ``same_runs`` says that these are the same checkpoints in two runtimes, so seeds pair up too.
    ``lossless`` adds that neither is quantized, so that equal answers are no coincidence.
    ``usual`` holds the training noise of each side's field.
    """
    split, seeds, sizes = a.split, len(a.predicted), np.bincount(a.split.units)
    single = seeds == 1 and split.runs is None
    averaged = isinstance(a, MeanPredictions) or isinstance(b, MeanPredictions)
    plain = score == "top1" and split.runs is None and (single or not (same_runs or usual))
    plain &= not averaged
    found: dict[str, Any] = {"score": score, "p_holm": None, "only_a": None, "only_b": None}
    if plain:
        groups = split.units if sizes.max() > 1 else None
        found |= vars(compare(a.correct, b.correct, replicates=replicates, groups=groups))
    else:
        found |= {
            "n": len(split.ids),
            "diff": round(a.scores.of(score).mean - b.scores.of(score).mean, DECIMALS),
            "method": "thresholds" if averaged else _method(split, score, same_runs),
            "notes": (seed_notes(1, 1) if single else []) + unit_notes(sizes),
        }
    if single and not averaged:
        found["only_a"] = int(np.count_nonzero(a.correct & ~b.correct))
        found["only_b"] = int(np.count_nonzero(b.correct & ~a.correct))
    if len(sizes) == 1:
        found.update(ci_low=None, ci_high=None, p=None, method="none")
        return Difference(**found)

    if same_runs and lossless and not found["diff"] and np.array_equal(a.predicted, b.predicted):
        found.update(ci_low=0, ci_high=0, p=1)
    elif not plain:
        values = a.values(score), b.values(score)
        if same_runs:
            values, usual = (values[0] - values[1], np.zeros_like(values[1][:1])), ()
        interval = partial(
            t_interval, *values, found["diff"] / 100, split.units, runs=split.runs, usual=usual
        )
        both = np.vstack([a.predicted, b.predicted])
        low, high, p = interval(unseen=unseen_variance(split.labels, both, score, split.units))
        if score == "top1":
            narrow = interval()
            (low, high), p = widened(narrow, (low, high), *values, split.units), narrow[2]
        found.update(ci_low=100 * low, ci_high=100 * high, p=p)
    return Difference(**found)


def _method(split: Split, score: Score, same_runs: bool) -> str:
    if split.runs is not None:
        return "folds"
    if score != "top1":
        return "jackknife"
    if same_runs:
        return "paired_seeds"
    return "seeds_and_groups" if is_grouped(np.bincount(split.units)) else "seeds"


def adjusted(family: Sequence[D]) -> list[D]:
    """Fill in Holm's p, for comparisons that were fixed before their results were seen."""
    p_holm = holm([np.nan if row.p is None else row.p for row in family])
    return [
        row.model_copy(update={"p_holm": None if row.p is None else float(p)})
        for row, p in zip(family, p_holm, strict=True)
    ]


def adjusted_for_the_best(
    gaps: Sequence[Difference], best: SeedPredictions, others: Sequence[SeedPredictions]
) -> list[Difference]:
    """Fill in the p of a best that was picked on these very answers, against each other.

    Points that give the same answers, as a model does in most runtimes, are one chance to win.
    """
    keys = [other.predicted.tobytes() for other in others]
    raw = {key: gap.p for key, gap in zip(keys, gaps, strict=True) if gap.p is not None}
    raw.pop(best.predicted.tobytes(), None)
    p_holm = dict(zip(raw, against_the_best(list(raw.values())).tolist(), strict=True))
    return [
        gap.model_copy(update={"p_holm": None if gap.p is None else max(gap.p, p_holm.get(key, 1))})
        for key, gap in zip(keys, gaps, strict=True)
    ]


def caveats(family: Sequence[Difference]) -> list[str]:
    """Return the notes that hold for every difference in a family."""
    first = family[0].notes if family else []
    return [note for note in first if all(note in row.notes for row in family)]


_GAINS: list[tuple[Schedule, Schedule]] = [
    ("pretrained", "scratch"),
    ("pretrained", "scratch_long"),
    ("scratch_long", "scratch"),
]


def model_pairs(
    leaderboards: list[Leaderboard], score: Score, config: AnalysisConfig
) -> list[PairRow]:
    """Compare pairs of models.

    Each two models of a leaderboard are compared at most once, so that Holm counts them once.
    """
    rows = []
    for leaderboard in leaderboards:
        eager = leaderboard.eager
        wanted = [(pair.a, pair.b, True) for pair in config.pairs if _holds(leaderboard, pair)]
        if config.all_pairs:
            wanted += [(a, b, False) for a, b in combinations(eager, 2)]
        distinct: dict[frozenset[str], tuple[str, str, bool]] = {}
        for entry in wanted:
            distinct.setdefault(frozenset(entry[:2]), entry)
        rows += [
            PairRow(
                **dict(difference(eager[a].test, eager[b].test, score, config.replicates)),
                dataset=leaderboard.dataset,
                schedule=leaderboard.schedule,
                a=a,
                b=b,
                listed=listed,
            )
            for a, b, listed in distinct.values()
        ]
    return adjusted(rows)


def skipped_pairs(leaderboards: list[Leaderboard], pairs: list[Pair]) -> list[str]:
    models = {model for leaderboard in leaderboards for model in leaderboard.eager}
    notes = []
    for pair in pairs:
        if any(_holds(leaderboard, pair) for leaderboard in leaderboards):
            continue
        if absent := [model for model in (pair.a, pair.b) if model not in models]:
            why = f'the study has no model "{absent[0]}".{suggest(absent[0], sorted(models))}'
        else:
            why = f"they are not both trained under {pair.schedule or 'one schedule'}."
        notes.append(f"The pair {pair.a} and {pair.b} is skipped: {why}")
    return notes


def schedule_gains(
    leaderboards: list[Leaderboard], score: Score, replicates: int
) -> list[ScheduleRow]:
    eager = {
        (leaderboard.dataset, leaderboard.schedule): leaderboard.eager
        for leaderboard in leaderboards
    }
    rows = []
    for dataset in dict.fromkeys(leaderboard.dataset for leaderboard in leaderboards):
        for a, b in _GAINS:
            first, second = eager.get((dataset, a), {}), eager.get((dataset, b), {})
            for model in (model for model in first if model in second):
                more, less = first[model], second[model]
                seconds = less.row.train_seconds.mean
                rows.append(
                    ScheduleRow(
                        **dict(difference(more.test, less.test, score, replicates)),
                        dataset=dataset,
                        model=model,
                        a=a,
                        b=b,
                        time_ratio=more.row.train_seconds.mean / seconds if seconds else None,
                    )
                )
    return adjusted(rows)


def runtime_changes(
    leaderboards: list[Leaderboard], score: Score, replicates: int
) -> list[RuntimeRow]:
    rows = []
    for leaderboard in leaderboards:
        for own in (e for e in leaderboard.candidates if e.point.runtime != EAGER):
            eager = leaderboard.eager[own.point.model]
            lossless = not is_quantized(own.point.runtime)
            gap = difference(
                own.test, eager.test, score, replicates, same_runs=True, lossless=lossless
            )
            rows.append(
                RuntimeRow(
                    **dict(gap),
                    **dict(own.point),
                    dataset=leaderboard.dataset,
                    schedule=leaderboard.schedule,
                )
            )
    return adjusted(rows)


def leader(leaderboard: Leaderboard, score: Score, replicates: int) -> Leader:
    best, *others = sorted(leaderboard.eager.values(), key=lambda e: -e.test.scores.of(score).mean)
    usual = list(filter(None, [leaderboard.usual("test", score)] * 2))
    gaps = [difference(best.test, other.test, score, replicates, usual=usual) for other in others]
    gaps = adjusted_for_the_best(gaps, best.test, [other.test for other in others])
    verdicts = {other.point.model: gap.verdict for other, gap in zip(others, gaps, strict=True)}
    return Leader(
        dataset=leaderboard.dataset,
        schedule=leaderboard.schedule,
        model=best.point.model,
        ties=[model for model in verdicts if verdicts[model] == "tie"],
        beats=[model for model in verdicts if verdicts[model] == "worse"],
        untested=[model for model in verdicts if verdicts[model] == "untested"],
        notes=caveats(gaps),
    )


def _holds(leaderboard: Leaderboard, pair: Pair) -> bool:
    return (
        pair.schedule in (None, leaderboard.schedule)
        and {pair.a, pair.b} <= leaderboard.eager.keys()
    )


def teacher_row(
    layout: Layout, leaderboards: Sequence[Leaderboard], score: Score
) -> tuple[TeacherRow | None, list[str]]:
    """Return the teacher of these leaderboards' dataset, if any, and why it could not be read."""
    dataset, candidates = (
        leaderboards[0].dataset,
        [e for c in leaderboards for e in c.eager.values()],
    )
    try:
        found = load_teacher(layout, dataset)
        if found.model is None:
            return None, []
        folders = [teacher_run(layout, dataset, run.seed) for run in candidates[0].runs]
        val, test = (
            load_answers(folders, own.split).scores.of(score)
            for own in (candidates[0].val, candidates[0].test)
        )
    except FeatherbenchError as error:
        return None, [f"The teacher's score is left out: {error}"]

    untaught = [candidate for candidate in candidates if not candidate.runs[0].teacher]
    rival = max(untaught or candidates, key=lambda candidate: candidate.val.scores.of(score).mean)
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


def teaching_gains(
    leaderboards: list[Leaderboard], score: Score, replicates: int
) -> list[TeachingRow]:
    rows = [
        TeachingRow(
            **dict(difference(taught.test, twin.test, score, replicates)),
            dataset=leaderboard.dataset,
            schedule=leaderboard.schedule,
            taught=taught.point.model,
            untaught=twin.point.model,
        )
        for leaderboard in leaderboards
        for taught, twin in _twins(leaderboard)
        if twin
    ]
    return adjusted(rows)


def without_twins(leaderboards: list[Leaderboard]) -> list[str]:
    alone = {own.point.model: None for c in leaderboards for own, twin in _twins(c) if not twin}
    text = (
        f"What teaching gave {some(alone)} is not measured. To see it, add a variant that differs "
        "only in `distil: false`, under the same schedule."
    )
    return [text] if alone else []


def _twins(leaderboard: Leaderboard) -> list[tuple[Candidate, Candidate | None]]:
    """Pair each distilled model with the model that differs from it in nothing else."""
    candidates = leaderboard.eager.values()
    untaught = [candidate for candidate in candidates if not candidate.runs[0].teacher]
    return [
        (own, next((e for e in untaught if _setup(e.runs[0]) == _setup(own.runs[0])), None))
        for own in candidates
        if own.runs[0].teacher
    ]


def _setup(run: Run) -> tuple[object, ...]:
    weights = run.weights.sha256 if run.weights else None
    # A run from an earlier release lacks the newer keys.
    known = {key: value for key, value in run.recipe.items() if key in Recipe.model_fields}
    return run.network, weights, run.shape, Recipe.model_validate(known | {"distil": False})
