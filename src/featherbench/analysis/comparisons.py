"""The study's paired comparisons on the test set: of models, schedules and runtimes."""

from itertools import combinations

from featherbench.analysis.config import AnalysisConfig, Pair
from featherbench.analysis.contests import Contest
from featherbench.analysis.differences import adjusted, adjusted_for_the_best, caveats, difference
from featherbench.analysis.results import Leader, PairRow, RuntimeRow, ScheduleRow
from featherbench.core.errors import suggest
from featherbench.core.runtimes import EAGER
from featherbench.core.study import Schedule, Score

_GAINS: list[tuple[Schedule, Schedule]] = [
    ("pretrained", "scratch"),
    ("pretrained", "scratch_long"),
    ("scratch_long", "scratch"),
]


def model_pairs(contests: list[Contest], score: Score, config: AnalysisConfig) -> list[PairRow]:
    """Each two models of a contest are compared at most once, so that Holm counts them once."""
    rows = []
    for contest in contests:
        eager = contest.eager
        wanted = [(pair.a, pair.b, True) for pair in config.pairs if _holds(contest, pair)]
        if config.all_pairs:
            wanted += [(a, b, False) for a, b in combinations(eager, 2)]
        distinct: dict[frozenset[str], tuple[str, str, bool]] = {}
        for entry in wanted:
            distinct.setdefault(frozenset(entry[:2]), entry)
        rows += [
            PairRow(
                **dict(difference(eager[a].test, eager[b].test, score, config.replicates)),
                dataset=contest.dataset,
                schedule=contest.schedule,
                a=a,
                b=b,
                listed=listed,
            )
            for a, b, listed in distinct.values()
        ]
    return adjusted(rows)


def skipped_pairs(contests: list[Contest], pairs: list[Pair]) -> list[str]:
    models = {model for contest in contests for model in contest.eager}
    notes = []
    for pair in pairs:
        if any(_holds(contest, pair) for contest in contests):
            continue
        if absent := [model for model in (pair.a, pair.b) if model not in models]:
            why = f'the study has no model "{absent[0]}".{suggest(absent[0], sorted(models))}'
        else:
            why = f"they are not both trained under {pair.schedule or 'one schedule'}."
        notes.append(f"The pair {pair.a} and {pair.b} is skipped: {why}")
    return notes


def schedule_gains(contests: list[Contest], score: Score, replicates: int) -> list[ScheduleRow]:
    eager = {(contest.dataset, contest.schedule): contest.eager for contest in contests}
    rows = []
    for dataset in dict.fromkeys(contest.dataset for contest in contests):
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


def runtime_changes(contests: list[Contest], score: Score, replicates: int) -> list[RuntimeRow]:
    rows = []
    for contest in contests:
        for own in (e for e in contest.entrants if e.point.runtime != EAGER):
            eager = contest.eager[own.point.model]
            rows.append(
                RuntimeRow(
                    **dict(difference(own.test, eager.test, score, replicates, same_runs=True)),
                    **dict(own.point),
                    dataset=contest.dataset,
                    schedule=contest.schedule,
                )
            )
    return adjusted(rows)


def leader(contest: Contest, score: Score, replicates: int) -> Leader:
    best, *others = sorted(contest.eager.values(), key=lambda e: -e.test.scores.of(score).mean)
    usual = list(filter(None, [contest.usual("test", score)] * 2))
    gaps = [difference(best.test, other.test, score, replicates, usual=usual) for other in others]
    gaps = adjusted_for_the_best(gaps, best.test, [other.test for other in others])
    verdicts = {other.point.model: gap.verdict for other, gap in zip(others, gaps, strict=True)}
    return Leader(
        dataset=contest.dataset,
        schedule=contest.schedule,
        model=best.point.model,
        ties=[model for model in verdicts if verdicts[model] == "tie"],
        beats=[model for model in verdicts if verdicts[model] == "worse"],
        untested=[model for model in verdicts if verdicts[model] == "untested"],
        notes=caveats(gaps),
    )


def _holds(contest: Contest, pair: Pair) -> bool:
    return pair.schedule in (None, contest.schedule) and {pair.a, pair.b} <= contest.eager.keys()
