"""What all figures share: colours, the grid of panels, and how they are saved.

Panels are laid out by hand, in typographic points. Labels can then be placed before anything is
drawn, and a figure is drawn once for each format.
"""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from featherbench.core.files import atomic_file
from featherbench.core.resources import RUNTIME_LABELS
from featherbench.models.catalogue import CATALOGUE

DPI = 144
LABEL_PT = 8.0
INK, FAINT = "#222222", "#888888"
MARKERS = dict(zip(RUNTIME_LABELS, "osP^Dv>ph<", strict=True))

RC: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "text.hinting": "no_hinting",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "pdf.fonttype": 42,
}

# Paul Tol's "muted" scheme, which stays distinct under the common kinds of colour blindness.
_PALETTE = (
    *("#DDCC77", "#117733", "#88CCEE", "#999933", "#CC6677"),
    *("#44AA99", "#882255", "#AA4499", "#332288"),
)
_GUTTER_PT = (62.0, 74.0)


@dataclass(frozen=True)
class Chart:
    """A figure and its words. Without a ``figure``, the caption says why it is not measured."""

    name: str
    title: str
    caption: str
    figure: Figure | None = None


def model_colours(models: Iterable[str]) -> dict[str, str]:
    """Assign a colour to each model.

    The catalogue's nine keep their colours in every study. Other models take the spare ones first.
    """
    fixed = dict(zip(CATALOGUE, cycle(_PALETTE)))
    names = list(models)
    used = {fixed[name] for name in names if name in fixed}
    spare = cycle(sorted(_PALETTE, key=lambda colour: colour in used))
    return {name: fixed.get(name) or next(spare) for name in names}


def missing_letters(names: Iterable[str]) -> str:
    """List the letters that the figures' font can only draw as boxes.

    The font is the same on every machine.
    """
    known = get_font(findfont(FontProperties())).get_charmap()
    return "".join(dict.fromkeys(letter for letter in "".join(names) if ord(letter) not in known))


def text_width_pt(text: str, size: float = LABEL_PT) -> float:
    font = FontProperties(size=size)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]


def wrapped(text: str, width_pt: float, size: float = 9) -> str:
    letters = len(text) * width_pt / text_width_pt(text, size)
    return text if letters >= len(text) else textwrap.fill(text, max(8, int(0.9 * letters)))


def percent_ticks(low: float, high: float) -> list[float]:
    """Round ticks between an axis's limits, whose margins may reach past 0 or 100."""
    low, high = max(low, 0), min(high, 100)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    return [tick for tick in ticks if low <= tick <= high]


def panels(
    count: int, size_pt: tuple[float, float], title: str, key: str, columns: int = 2
) -> tuple[Figure, Sequence[Axes]]:
    """Make a grid of panels under a title, and a key that tells how to read them."""
    columns = min(columns, count)
    rows = -(-count // columns)
    step_x, step_y = size_pt[0] + _GUTTER_PT[0], size_pt[1] + _GUTTER_PT[1]
    width, height = columns * step_x - _GUTTER_PT[0], rows * step_y - _GUTTER_PT[1]
    figure = Figure(figsize=(width / 72, height / 72), dpi=DPI)
    axes = []
    for index in range(count):
        row, column = divmod(index, columns)
        left, bottom = column * step_x / width, (rows - 1 - row) * step_y / height
        axes.append(figure.add_axes((left, bottom, size_pt[0] / width, size_pt[1] / height)))
    key = wrapped(key, max(width, 380), 8.5)
    figure.text(0, 1 + 31 / height, key, va="bottom", size=8.5, color="#555555")
    above_key = 1 + (37 + 11 * len(key.splitlines())) / height
    figure.text(0, above_key, wrapped(title, max(width, 380), 13), va="bottom", size=12)
    return figure, axes


def save(figure: Figure, folder: Path, name: str) -> Path:
    """Write a PNG and a PDF that hold all of the figure and no date. Return the PNG."""
    box = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer()).padded(0.12)
    for kind, metadata in [("pdf", {"CreationDate": None}), ("png", {})]:
        with atomic_file(folder / f"{name}.{kind}") as partial:
            figure.savefig(partial, format=kind, bbox_inches=box, metadata=metadata)
    return folder / f"{name}.png"
