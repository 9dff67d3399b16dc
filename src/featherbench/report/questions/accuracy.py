"""Answers about scores: release year, the models, the schedules and the two MobileNets."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from featherbench.analysis.results import Difference, Leader, ScheduleRow
from featherbench.core.study import SCHEDULES
from featherbench.report.findings import NEWER_MOBILENET, OLDER_MOBILENET, Findings, Group
from featherbench.report.questions.conclusion import Conclusion
from featherbench.report.wording import (
    SCORES,
    amount,
    capital,
    evidence,
    listing,
    p_is,
    rho,
    span,
    spread,
    verdict,
)
from featherbench.stats.examples import ALPHA
from featherbench.stats.multiple import holm


def newer_is_better(findings: Findings) -> Conclusion | None:
    question, section = "Do newer lightweight CNNs perform better?", "year"
    rows = [row for row in findings.correlations("year_score") if row.rho is not None]
    if not rows:
        return None
    # A schedule of a few models cannot show a trend, and would only dilute one that can.
    rows = [row for row in rows if row.n == max(other.n for other in rows)]
    adjusted = holm([float("nan") if row.p is None else row.p for row in rows])
    trends: Counter[str] = Counter()
    details = []
    for row, p in zip(rows, adjusted, strict=True):
        assert row.schedule is not None
        assert row.rho is not None
        group = Group(row.y, row.schedule)
        trends[("rises" if row.rho > 0 else "falls") if p < ALPHA else "unclear"] += 1
        test = "not tested" if row.p is None else f"Holm-adjusted {p_is(p)}"
        details.append(
            f"{group}: Spearman's ρ between year and {findings.score_name} is {rho(row)} over "
            f"{row.n} models ({test}). {_by_age(findings, group)}"
        )
    score, among = findings.score_name, findings.among
    if trends["unclear"] == len(rows):
        text = (
            f"This study does not show it. {among}, {score} has no clear trend with release year."
        )
    elif trends["rises"] == len(rows):
        text = f"Yes, on the whole. {among}, {score} rises with release year."
    elif trends["falls"] == len(rows):
        text = f"No. {among}, {score} falls with release year."
    else:
        clear = (f"{way} in {trends[way]}" for way in ("rises", "falls") if trends[way])
        text = f"Not consistently. {among}, with release year {score} {listing(clear)} "
        text += f"of {len(rows)} settings."
    return Conclusion(question, section, [text], details)


def _by_age(findings: Findings, group: Group) -> str:
    dated = [
        (findings.years[row.model], row.test.of(findings.results.score).mean, row.model)
        for row in findings.ranked[group]
        if row.model in findings.years
    ]
    pairs = [(old, new) for old, new in combinations(sorted(dated), 2) if old[0] != new[0]]
    ahead = sum(new[1] > old[1] for old, new in pairs)
    highest = listing(f"{model} ({year})" for year, score, model in dated if score == dated[0][1])
    return (
        f"The newer model has the higher score in {ahead} of {len(pairs)} pairs, and the highest "
        f"belongs to {highest}."
    )


def pretrained_models(findings: Findings) -> Conclusion | None:
    measures = listing(["top-1", "macro F1", *["top-5"] * findings.has_top5])
    leaders = {Group(row.dataset, row.schedule): row for row in findings.results.leaders}
    groups = sorted(findings.ranked, key=lambda group: SCHEDULES.index(group.schedule))
    details = [
        _standing(findings, group, leaders[group])
        for group in groups
        if group.schedule == "pretrained" or group in findings.contests
    ]
    details += dict.fromkeys(note for leader in leaders.values() for note in leader.notes)
    contests = [group for group in groups if len(findings.ranked[group]) > 1]
    if not contests:
        return None
    verdicts = [
        _highest(findings, [leaders[group] for group in contests if group.schedule == schedule])
        for schedule in dict.fromkeys(group.schedule for group in contests)
    ]
    pretrained = "pretrained " * any(group.schedule == "pretrained" for group in contests)
    question = f"How do the {pretrained}models compare in {measures}?"
    return Conclusion(question, "scores", verdicts, details, number=1)


def _highest(findings: Findings, leaders: list[Leader]) -> str:
    datasets: dict[str, list[str]] = {}
    for leader in leaders:
        shared = " (jointly)" * bool(_level_with(findings, leader))
        datasets.setdefault(leader.model + shared, []).append(leader.dataset)
    highest = ", and ".join(f"{model} on {listing(names)}" for model, names in datasets.items())
    clear = [leader.dataset for leader in leaders if not leader.ties + leader.untested]
    model = "model" if findings.several_seeds else "trained model"
    sure = (
        f"The lead over every other {model} holds up on {listing(clear)}."
        if clear
        else f"No {model} is shown to be better than all the others."
    )
    return f"{capital(leaders[0].schedule)}: first in {findings.score_name} is {highest}. {sure}"


def _level_with(findings: Findings, leader: Leader) -> list[str]:
    """The other models that have exactly the leader's score."""
    rows = findings.ranked[Group(leader.dataset, leader.schedule)]
    means = {row.model: row.test.of(findings.results.score).mean for row in rows}
    top = means.pop(leader.model)
    return [model for model, mean in means.items() if math.isclose(mean, top)]


def _standing(findings: Findings, group: Group, leader: Leader) -> str:
    rows = findings.ranked[group]
    first = next(row for row in rows if row.model == leader.model)
    scores = listing(
        f"{spread(summary)}% {title}"
        for name, title in SCORES.items()
        if (summary := getattr(first.test, name))
        and (name != "balanced_accuracy" or name == findings.results.score)
    )
    if len(rows) == 1:
        return f"{group}: {first.model}, the only model, scores {scores}."
    last = f"{rows[-1].model}, at {spread(rows[-1].test.of(findings.results.score))}%"
    text = f"{group}: {first.model} is first of {len(rows)} models, with {scores}. Last is {last}."
    if level := _level_with(findings, leader):
        text += f" The first place is shared with {listing(level, 8)}."
    it = "the leader" if findings.several_seeds else "the leader, as trained here,"
    if leader.beats:
        text += f" In an adjusted test, {it} is better than {listing(leader.beats, 8)}."
    if leader.ties:
        text += f" {capital(it)} is not shown to be better than {listing(leader.ties, 8)}."
    if leader.untested:
        text += f" No test applies against {listing(leader.untested, 8)}."
    return text


def _tally(findings: Findings, rows: Sequence[Difference], a: str, b: str) -> str:
    if not findings.several_seeds:
        a, b = (f"this {side} run" for side in (a, b))
    counts = Counter(verdict(row, a, b) for row in rows)
    if len(counts) == 1:
        return next(iter(counts))
    return listing(f"{text} in {count} of {len(rows)}" for text, count in counts.items())


def _gain(findings: Findings, name: str, rows: list[ScheduleRow]) -> str:
    ratios = [row.time_ratio for row in rows if row.time_ratio]
    time = f", in {span(ratios, '.2f')} times the training time" if ratios else ""
    points = span([row.diff for row in rows], "+.2f")
    return f"{name}: {points} points{time} ({_tally(findings, rows, rows[0].a, rows[0].b)})."


def schedules(findings: Findings) -> Conclusion | None:
    question = "What do pretraining and a longer scratch schedule buy, and at what cost in time?"
    gains = findings.results.schedule_gains
    if not gains:
        return None

    def between(a: str, b: str) -> list[ScheduleRow]:
        return [row for row in gains if (row.a, row.b) == (a, b)]

    baseline = "scratch" if between("pretrained", "scratch") else "scratch_long"
    changes = {
        f"Pretraining, against {baseline}": between("pretrained", baseline),
        "The longer scratch schedule": between("scratch_long", "scratch"),
    }
    verdicts = [_gain(findings, name, rows) for name, rows in changes.items() if rows]
    details = []
    for row in gains:
        a, b = (findings.scores(Group(row.dataset, side), row.model) for side in (row.a, row.b))
        assert a is not None
        assert b is not None
        times = " against ".join(amount(side.train_seconds.mean / 60) for side in (a, b))
        details.append(
            f"{row.dataset}, {row.model}: {row.a} minus {row.b} is {evidence(row)}; "
            f"{times} minutes."
        )
    return Conclusion(question, "schedules", verdicts, details, number=4)


def mobilenets(findings: Findings) -> Conclusion | None:
    question, section = "Does MobileNetV4-Conv-S improve on MobileNetV3-Small?", "pairs"
    both = (NEWER_MOBILENET, OLDER_MOBILENET)
    tested: dict[str, list[Difference]] = {}
    details = []
    for group in findings.ranked:
        new, old = (findings.scores(group, model) for model in both)
        if not new or not old:
            continue
        scores = (f"{spread(row.test.of(findings.results.score))}%" for row in (new, old))
        text = f"{group}: {findings.score_name} of V4 and V3 is {listing(scores)}"
        if pair := findings.pair(group, *both):
            tested.setdefault(group.schedule, []).append(pair)
            details.append(f"{text}. V4 minus V3 is {evidence(pair)}.")
        else:
            details.append(f"{text}. List the pair under analysis.pairs to test it.")
    if not tested:
        return None
    verdicts = (
        f"{capital(schedule)}: {_tally(findings, rows, *both)}."
        for schedule, rows in tested.items()
    )
    return Conclusion(question, section, list(verdicts), details, number=5)
