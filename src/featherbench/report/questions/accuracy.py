"""Answers about scores: release year, the models, the schedules and the two MobileNets."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from featherbench.analysis.results import Difference, Leader, ScheduleRow
from featherbench.core.study import SCHEDULES
from featherbench.report.findings import NEWER_MOBILENET, OLDER_MOBILENET, Findings, Group
from featherbench.report.questions.conclusion import Conclusion, unanswered
from featherbench.report.wording import (
    NOT_MEASURED,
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


def newer_is_better(findings: Findings) -> Conclusion:
    question, section = "Do newer lightweight CNNs perform better?", "year"
    rows = [row for row in findings.correlations("year_score") if row.rho is not None]
    if not rows:
        why = "it takes at least three models under one schedule, with known years and some "
        return unanswered(question, section, why + "difference in both year and score")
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
    score = capital(findings.score_name)
    if trends["unclear"] == len(rows):
        text = f"This study does not show it. {score} has no clear trend with release year."
    elif trends["rises"] == len(rows):
        text = f"Yes, on the whole. {score} rises with release year."
    elif trends["falls"] == len(rows):
        text = f"No. {score} falls with release year."
    else:
        clear = (f"{way} in {trends[way]}" for way in ("rises", "falls") if trends[way])
        text = f"Not consistently. With release year, {findings.score_name} {listing(clear)} "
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


def pretrained_models(findings: Findings) -> Conclusion:
    measures = listing(["top-1", "macro F1", *["top-5"] * findings.has_top5])
    question, section = f"1. How do the pretrained models compare in {measures}?", "scores"
    leaders = {Group(row.dataset, row.schedule): row for row in findings.results.leaders}
    groups = sorted(findings.ranked, key=lambda group: SCHEDULES.index(group.schedule))
    details = [
        _standing(findings, group, leaders[group])
        for group in groups
        if group.schedule == "pretrained" or group in findings.contests
    ]
    details += dict.fromkeys(note for leader in leaders.values() for note in leader.notes)
    contests = [group for group in groups if len(findings.ranked[group]) > 1]
    verdicts = [
        _highest(findings, [leaders[group] for group in contests if group.schedule == schedule])
        for schedule in dict.fromkeys(group.schedule for group in contests)
    ]
    if not any(group.schedule == "pretrained" for group in contests):
        alone = listing(
            f"{row.model} scores {spread(row.test.of(findings.results.score))}% on {group.dataset}"
            for group in groups
            if group.schedule == "pretrained"
            for row in findings.ranked[group]
        )
        text = f"Pretrained: {NOT_MEASURED}, as that takes two pretrained models."
        verdicts.insert(0, text + f" Alone, {alone}." * bool(alone))
    return Conclusion(question, section, verdicts, details)


def _highest(findings: Findings, leaders: list[Leader]) -> str:
    datasets: dict[str, list[str]] = {}
    for leader in leaders:
        datasets.setdefault(leader.model, []).append(leader.dataset)
    highest = ", and ".join(f"{model} on {listing(names)}" for model, names in datasets.items())
    clear = [leader.dataset for leader in leaders if not leader.ties]
    sure = (
        f"The lead over every other model holds up on {listing(clear)}."
        if clear
        else "No model is shown to be better than all the others."
    )
    return f"{capital(leaders[0].schedule)}: first in {findings.score_name} is {highest}. {sure}"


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
    if leader.beats:
        text += f" Adjusted for all pairs, the leader is better than {listing(leader.beats, 8)}."
    if leader.ties:
        text += f" The leader is not shown to be better than {listing(leader.ties, 8)}."
    return text


def _tally(rows: Sequence[Difference], a: str, b: str) -> str:
    counts = Counter(verdict(row, a, b) for row in rows)
    if len(counts) == 1:
        return next(iter(counts))
    return listing(f"{text} in {count} of {len(rows)}" for text, count in counts.items())


def _gain(name: str, rows: list[ScheduleRow]) -> str:
    if not rows:
        return f"{name}: {NOT_MEASURED}."
    ratios = [row.time_ratio for row in rows if row.time_ratio]
    time = f", in {span(ratios, '.2f')} times the training time" if ratios else ""
    points = span([row.diff for row in rows], "+.2f")
    return f"{name}: {points} points{time} ({_tally(rows, rows[0].a, rows[0].b)})."


def schedules(findings: Findings) -> Conclusion:
    question = "4. What do pretraining and a longer scratch schedule buy, and at what cost in time?"
    gains = findings.results.schedule_gains
    if not gains:
        return unanswered(question, "schedules", "no model was trained under two schedules")

    def between(a: str, b: str) -> list[ScheduleRow]:
        return [row for row in gains if (row.a, row.b) == (a, b)]

    baseline = "scratch" if between("pretrained", "scratch") else "scratch_long"
    pretraining = between("pretrained", baseline)
    verdicts = [
        _gain("Pretraining" + f", against {baseline}" * bool(pretraining), pretraining),
        _gain("The longer scratch schedule", between("scratch_long", "scratch")),
    ]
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
    return Conclusion(question, "schedules", verdicts, details)


def mobilenets(findings: Findings) -> Conclusion:
    question, section = "5. Does MobileNetV4-Conv-S improve on MobileNetV3-Small?", "pairs"
    both = (NEWER_MOBILENET, OLDER_MOBILENET)
    tested: dict[str, list[Difference]] = {"pretrained": [], "scratch": []}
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
    if not any(tested.values()):
        why = "the two were not compared" if details else "no schedule trained both"
        return unanswered(question, section, why, details)
    verdicts = (
        f"{capital(schedule)}: {_tally(rows, *both) if rows else NOT_MEASURED}."
        for schedule, rows in tested.items()
    )
    return Conclusion(question, section, list(verdicts), details)
