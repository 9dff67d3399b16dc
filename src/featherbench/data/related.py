"""Which photos are related: copies, edits, the frames of a clip and the shots of a burst.

Splits, a teacher's unlabelled photos and ``evaluate`` all ask here. Pixels alone prove a copy, or
a set full of tight clusters. For the rest, a file's name or time proposes a pair, and a looser
likeness confirms it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags

from featherbench.data.clusters import FRAMES, clusters
from featherbench.data.duplicates import (
    FEW,
    components,
    find_copies,
    links_of,
)
from featherbench.data.images import open_image
from featherbench.data.likeness import Photos
from featherbench.data.listing import Content
from featherbench.data.names import edits, named_clips, time_in
from featherbench.data.series import believed
from featherbench.data.store import Example

Times = Sequence[int | None]

# The most seconds between the shots of a burst, and the most shots.
BURST_SECONDS, _BURST_SHOTS = 2, 30
# A slower series must be short. With more shots than this, it may be a tray of parts in one scene.
_SERIES_SECONDS, _SERIES_SHOTS = 10, 5
# A burst lies between pauses this many times as long as its own gaps.
_PAUSE = 4


class Related(NamedTuple):
    """``sets`` holds the rows that stay together.

    ``cut`` names the classes with too few clips to split, whose clips are cut into stretches.
    """

    sets: list[list[int]]
    cut: list[str]


def capture_time(content: Content) -> int | None:
    """Return the second at which a photo was taken, by its camera's clock, if its file says."""
    if not isinstance(content, Path):
        return None
    return _exif_time(content) or time_in(content.stem)


def _exif_time(file: Path) -> int | None:
    # Cameras write blanks and zeros here, and Pillow raises many kinds on damaged metadata.
    with suppress(Exception), open_image(file) as image:
        if image.format == "PNG" and "exif" not in image.info:  # Asking would decode it.
            return None
        text = image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        taken = datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC)
        return int(taken.timestamp())
    return None


def find_related(
    examples: Sequence[Example],
    signatures: NDArray[np.uint8],
    times: Times,
    told: Iterable[Sequence[int]] = (),
) -> Related:
    """Gather the related photos, and those ``told`` to be. One with no label has "" for it."""
    photos = Photos(examples, signatures)
    copies = find_copies(signatures, photos.classes)
    namesakes = photos.alike(photos.namesakes(copies.cameras >= 0))
    found = [links_of(told), links_of(edits(examples).values()), namesakes]
    quick = bursts(times)
    firsts = {(rows[0], len(rows)) for rows in quick}
    slow = [r for r in bursts(times, _SERIES_SECONDS, FEW) if (r[0], len(r)) not in firsts]
    found += [believed(photos, [rows for rows in quick if len(rows) <= FEW], FEW)]
    found += [believed(photos, slow, _SERIES_SHOTS)]
    parts = components(len(examples), np.concatenate(found))
    orders = list(photos.orders(times))
    runs = [photos.frames(order, copies.cameras, parts) for order in orders]
    runs += [photos.long_clips(order) for order in orders]
    # A long burst is a clip, which is cut if its class has too few.
    filmed = named_clips(examples), [rows for rows in quick if len(rows) > FEW]
    sure = np.concatenate([believed(photos, series) for series in filmed])
    clips, cut = photos.clips(np.concatenate(runs), sure)
    parts = components(len(examples), np.concatenate([*found, clips]))
    settled = (np.bincount(parts)[parts] >= FRAMES) | (copies.cameras >= 0)
    settled |= np.isin([example.label for example in examples], cut)
    found += [copies.links, clips, clusters(photos, settled)]
    sets = defaultdict(list)
    for row, part in enumerate(components(len(examples), np.concatenate(found)).tolist()):
        sets[part].append(row)
    return Related([rows for rows in sets.values() if rows[1:]], cut)


def bursts(times: Times, seconds: int = BURST_SECONDS, most: int = _BURST_SHOTS) -> list[list[int]]:
    """Gather the rows that were shot in a row, between two pauses.

    A camera that shoots on and on, and a clock that has stopped, make no burst.
    """
    rows = np.array([row for row, time in enumerate(times) if time is not None], np.intp)
    taken = np.array([time for time in times if time is not None], float)
    order = np.argsort(taken, kind="stable")
    gaps = np.diff(taken[order], prepend=-np.inf, append=np.inf)
    return [
        rows[order[start:end]].tolist()
        for start, end in pairwise(np.flatnonzero(gaps > seconds).tolist())
        if 1 < end - start <= min(most, len(times) / 3)
        and min(gaps[start], gaps[end]) >= _PAUSE * max(1, gaps[start + 1 : end].max())
    ]
