"""Numbers as people and spreadsheets write them: either decimal mark, any thousands separator."""

import math
import re
import unicodedata
from dataclasses import dataclass

POINT, COMMA = ".", ","

_MISSING = re.compile(
    r"|-+|[–—?]|#?n/?a|<na>|n\.a\.|nan|null|none|not measured|#[a-z/0]+[!?]", re.IGNORECASE
)
_WITH_UNIT = re.compile(r"([$€£¥]?) ?(.*?\d\.?) ?(%|[$€£¥]|[^\W\d_]+(?:/[^\W\d_]+)?)?")
# Groups of two are India's lakh and crore. No grouped number starts with a zero.
_GROUPED = r"[1-9]\d{0,2}(?P<gap>[%s '’])(?:\d{2,3}(?P=gap))*\d{3}"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|{_GROUPED % other})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    )
    for mark, other in ((POINT, COMMA), (COMMA, POINT))
}


@dataclass(frozen=True)
class Number:
    """``readings`` has the value under each decimal mark that fits: ``1,234`` has two values."""

    readings: dict[str, float]
    unit: str

    @property
    def ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1

    @property
    def mark(self) -> str | None:
        """The decimal mark that this number proves its writer to use, if it proves one."""
        return next(iter(self.readings)) if len(self.readings) == 1 else None


def is_missing(cell: str) -> bool:
    """Whether a cell is blank, or one of the usual ways to write that there is no value."""
    return _MISSING.fullmatch(cell) is not None


def parse_number(cell: str) -> Number | None:
    """Return the cell's possible values and its unit, or ``None`` if it is no finite number."""
    # NFKC makes no-break spaces and full-width digits plain, but would also turn 10³ into 103.
    if any(character.isdigit() and not character.isdecimal() for character in cell):
        return None
    parts = _WITH_UNIT.fullmatch(unicodedata.normalize("NFKC", cell).replace("−", "-"))
    if not parts:
        return None
    currency, digits, unit = parts.groups("")
    readings = {}
    for mark, pattern in _NUMBER.items():
        if match := pattern.fullmatch(digits):
            value = float(digits.replace(match["gap"] or " ", "").replace(mark, "."))
            if math.isfinite(value):
                readings[mark] = value
    return Number(readings, currency + unit) if readings else None
