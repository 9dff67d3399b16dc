"""Finding the values that stand for black and white in a set of files with more than 8 bits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import isfinite

from featherbench.core.shape import Levels
from featherbench.data.bit_depth import Span

_ONE_STRAY_IN = 10  # A few hot pixels or stray files must not hide the rest.
_KINDS = {1: "float", 255: "8-bit", 4095: "12-bit", 65535: "16-bit"}


def find_levels(spans: Sequence[Span]) -> Levels | None:
    """Return levels for deep images that fill little of their format's range, or overrun it.

    There are none if one pair cannot suit all the kinds of file.
    """
    kinds = _usual_spans(spans)
    unfit = [s for s in kinds if _overruns(s) or (s.full != 255 and is_narrow(s))]
    if len(unfit) != 1:
        return None
    black, white = _levels(unfit[0])
    others = [span.full for span in kinds if span != unfit[0]]
    if 255 in others and not black and white >= 1 and unfit[0].full != 1:
        white = max(white, 255)
    # Levels scale all floats, and the whole numbers whose format reaches them.
    spoilt = any(
        (full == 1 or 1 <= white <= full) and (black, white) != (0, full) for full in others
    )
    return (black, white) if black < white and isfinite(white - black) and not spoilt else None


def level_notes(found: Levels | None) -> list[str]:
    if not found:
        return []
    return [f"Values are scaled so that {found[0]:,g} is black and {found[1]:,g} is white."]


def range_warnings(spans: Sequence[Span], levels: Levels | None, name: str) -> Iterator[str]:
    """Yield a warning for images whose values are clipped, or fill little of their range."""
    if levels:
        beyond = sum(s.full != 255 and (s.low < levels[0] or s.high > levels[1]) for s in spans)
        if beyond:
            yield (
                f"{beyond:,} of the {len(spans):,} images have values outside {levels[0]:,g} to "
                f"{levels[1]:,g}, the dataset's black and white levels. Those values are clipped."
            )
        return
    kinds = _usual_spans(spans)
    for span in kinds:
        # A few dark photos among deeper files are no fault of the dataset.
        if is_narrow(span) and (span.full != 255 or len(kinds) == 1):
            yield f"In the {_KINDS[span.full]} images, {_advice(span, name)}"


def is_narrow(span: Span) -> bool:
    low, high, full = span
    return high - low <= full / 4 or (full != 255 and high <= full / 2)


def _overruns(span: Span) -> bool:
    return span.low < 0 or span.high > span.full


def _usual_spans(spans: Sequence[Span]) -> list[Span]:
    """Return the span of each kind of file, without any strays that lie far outside the rest."""
    by_depth = defaultdict(list)
    for span in spans:
        by_depth[span.full].append(span)
    found = []
    for full, alike in by_depth.items():
        lows, highs = sorted(s.low for s in alike), sorted(s.high for s in alike)
        spared = len(alike) // _ONE_STRAY_IN
        whole, most = Span(lows[0], highs[-1], full), Span(lows[spared], highs[-1 - spared], full)
        has_strays = whole.high - whole.low > 4 * (most.high - most.low)
        found.append(most if has_strays else whole)
    return found


def _levels(span: Span) -> Levels:
    low, high, full = span
    if low < 0 or low > high / 2:
        return float(low), float(high)
    # A sensor's range is a power of two, which more photos will not change.
    return 0.0, float(high if full == 1 else 2 ** int(high).bit_length() - 1)


def _advice(span: Span, name: str) -> str:
    low, high, full = span
    if low == high:
        return f"every value is {high:,g}, so they show nothing."
    black, white = _levels(span)
    if black:
        found = f"values lie between {low:,g} and {high:,g} of {full:,}, so they look flat"
        keys = f"black_level to {black:g} and white_level to {white:g}"
    else:
        found = f"values stop at {high:,g} of {full:,}, so they look dark"
        keys = f"white_level to {white:g}"
    return f"{found}. To scale them, set datasets.{name}.{keys} in params.yaml."
