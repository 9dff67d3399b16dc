"""Numbers and lists as the report prints them."""

from collections.abc import Iterable, Sequence

import numpy as np

from featherbench.analysis.results import Correlation, DatasetRow, Difference, Summary
from featherbench.core.resources import resource

NOT_MEASURED = "not measured"
NOT_DEFINED = "not defined"

SCORES = {
    "top1": "top-1",
    "macro_f1": "macro F1",
    "top5": "top-5",
    "balanced_accuracy": "balanced accuracy",
}


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(text: str) -> str:
    return text.rstrip(".") + "."


def amount(value: float, digits: int = 3) -> str:
    """Format a number to so many significant digits, or with every digit before the point.

    It never has an exponent.
    """
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return np.format_float_positional(value, precision=digits, fractional=False, trim="-")


def quantity(name: str, value: float, digits: int = 3) -> str:
    """Format a cost with its unit."""
    return f"{amount(value, digits)} {resource(name).unit}".strip()


def percent(value: float, digits: int = 0) -> str:
    """Format a percentage with the decimals that it takes to stay off 0 and 100."""
    while digits < 3 and 0 < value < 100 and round(value, digits) in (0, 100):
        digits += 1
    return f"{value:.{digits}f}".removesuffix(".0") + "%"


def shortened(name: str, most: int = 40) -> str:
    """Shorten a long name by cutting its middle, since names often differ only at one end."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def quoted(name: str) -> str:
    return f"“{shortened(name)}”"


def spread(summary: Summary, digits: int = 2) -> str:
    """Format the mean, and its standard deviation over seeds where there is one."""
    deviation = "" if summary.sd is None else f" ± {summary.sd:.{digits}f}"
    return f"{summary.mean:.{digits}f}{deviation}"


def span(values: Sequence[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(end, form) for end in (min(values), max(values))))


def minutes(seconds: Summary) -> Summary:
    return Summary(
        mean=seconds.mean / 60,
        sd=None if seconds.sd is None else seconds.sd / 60,
        by_seed=[value / 60 for value in seconds.by_seed],
    )


def share(fraction: float) -> str:
    """Format a share as a whole percentage that never rounds to "always" or "never"."""
    if 0 < fraction < 0.01:
        return "<1%"
    return ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def p_value(p: float) -> str:
    """Format a p-value.

    It is rounded down, so that a p just under the threshold doesn't print as the threshold.
    """
    return "< 0.001" if p < 0.001 else f"{np.floor(round(p * 1000, 6)) / 1000:.3f}"


def p_is(p: float) -> str:
    return f"p {p_value(p)}" if p < 0.001 else f"p = {p_value(p)}"


def interval(difference: Difference) -> str:
    if difference.ci_low is None or difference.ci_high is None:
        return "no interval"
    return f"{difference.ci_low:+.2f} to {difference.ci_high:+.2f}"


def evidence(difference: Difference) -> str:
    if difference.p_holm is None:
        return f"{difference.diff:+.2f} points, with no interval or test"
    return (
        f"{difference.diff:+.2f} points, 95% interval {interval(difference)}, "
        f"Holm-adjusted {p_is(difference.p_holm)}"
    )


def verdict(difference: Difference, a: str, b: str) -> str:
    """Call a side better only when the adjusted test does."""
    if difference.p_holm is None:
        return "not tested"
    if difference.better is None:
        return "no clear difference"
    return f"{a if difference.better == 'a' else b} is better"


def rho(correlation: Correlation) -> str:
    return NOT_DEFINED if correlation.rho is None else f"{correlation.rho:.2f}"


def listing(names: Iterable[str], most: int = 12) -> str:
    """Join items as ``a, b and c``, counting what lies past the first ``most``."""
    items = list(names)
    if len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def validation_images(dataset: DatasetRow) -> str:
    folds = ", held out fold by fold" if dataset.folds else ""
    return counted(dataset.val, "validation image") + folds


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
