"""What the teacher scores, and what it gave its students."""

from featherbench.analysis.results import TeachingRow
from featherbench.report.findings import Findings, Group
from featherbench.report.questions.conclusion import Conclusion
from featherbench.report.wording import counted, interval, spread

_VERDICTS = {"a": "a clear gain", "b": "a clear loss", None: "no clear difference"}


def gains(findings: Findings) -> Conclusion:
    results = findings.results
    verdicts: list[str] = []
    details: list[str] = []
    for row in results.teachers:
        text = (
            f"On {row.dataset}, {row.model} scores {spread(row.test)}% in test "
            f"{findings.score_name}, and {spread(row.val)}% on validation."
        )
        if row.unlabelled:
            text += f" It labelled {counted(row.unlabelled, 'further photo')} for its students."
        verdicts += filter(None, [text, row.doubt])
        details += row.notes
    verdicts += [_gain(findings, row) for row in results.teaching_gains]
    if results.teaching_gains:
        details.append(
            "A student usually takes more steps than its twin, and those are part of its gain. "
            "These verdicts are adjusted for the taught pairs alone, so the stricter test of all "
            "pairs of models can call a clear gain a tie."
        )
    if results.teaching_gains and not findings.several_seeds:
        details.append("With one seed, each figure is about two trained models.")
    return Conclusion("What did the teacher give?", "teaching", verdicts, details)


def _gain(findings: Findings, row: TeachingRow) -> str:
    where = f" ({Group(row.dataset, row.schedule)})" * (len(findings.ranked) > 1)
    text = f"{row.taught} is {row.diff:+.2f} points from the untaught {row.untaught}{where}"
    if row.p_holm is None:
        return f"{text}; no test applies."
    return f"{text}, with a 95% interval of {interval(row)}: {_VERDICTS[row.better]}."
