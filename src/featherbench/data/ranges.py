"""Telling when a dataset's values fill so little of their range that its images look flat."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.shape import Levels
from featherbench.data.depth import Span
from featherbench.data.store import DatasetInput

_ONE_STRAY_IN = 10  # A few hot pixels or stray files must not hide the rest.
_KINDS = {1: "float", 255: "8-bit", 4095: "12-bit", 65535: "16-bit"}


def levels_of(source: DatasetInput) -> Levels | None:
    return (source.black_level, source.white_level) if source.white_level else None


def span_of(image: Image.Image, resized: NDArray[np.uint8]) -> Span:
    """Of an 8-bit image, where only darkness counts. Its small copy settles the usual case."""
    span = Span(0, int(resized.max()), 255)
    return Span(0, int(np.asarray(image).max()), 255) if _is_narrow(span) else span


def range_warnings(spans: Sequence[Span], levels: Levels | None, name: str) -> Iterator[str]:
    if levels:
        beyond = sum(s.full != 255 and (s.low < levels[0] or s.high > levels[1]) for s in spans)
        if beyond:
            yield (
                f"{beyond:,} of the {len(spans):,} images have values outside {levels[0]:,g} to "
                f"{levels[1]:,g}, the dataset's black and white levels. Those values are clipped."
            )
        return
    by_depth = defaultdict(list)
    for span in spans:
        by_depth[span.full].append(span)
    for full, alike in by_depth.items():
        lows, highs = sorted(s.low for s in alike), sorted(s.high for s in alike)
        spared = len(alike) // _ONE_STRAY_IN
        span, which = Span(lows[0], highs[-1], full), "the"
        if not _is_narrow(span):
            span, which = Span(lows[spared], highs[-1 - spared], full), "most of the"
        # A few dark photos among deeper files are no fault of the dataset.
        if _is_narrow(span) and (full != 255 or len(by_depth) == 1):
            yield f"In {which} {len(alike):,} {_KINDS[full]} images, {_advice(span, name)}"


def _is_narrow(span: Span) -> bool:
    low, high, full = span
    return high - low <= full / 4 or (full != 255 and high <= full / 2)


def _advice(span: Span, name: str) -> str:
    low, high, full = span
    if low == high:
        return f"every value is {high:,g}, so they show nothing."
    if low > high / 2:
        found = f"every value lies between {low:,g} and {high:,g} of {full:,}, so they look flat"
        keys = f"black_level to {low:g} and white_level to {high:g}"
    else:
        found = f"no value is above {high:,g} of {full:,}, so they look dark"
        keys = f"white_level to {high if full == 1 else 2 ** int(high).bit_length() - 1:g}"
    return f"{found}. To scale them, set datasets.{name}.{keys} in params.yaml."
