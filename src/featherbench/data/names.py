"""What a photo's name says: which original it is an edit of, its time, and its place in a clip."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from featherbench.data.listing import IMAGE_ENDING
from featherbench.data.store import Example

# Roboflow, which repeats its ending when an export is uploaded again, and Augmentor.
_EXPORTED = re.compile(
    r"(.+?)(?:_(?i:jpe?g|png|bmp|webp|tiff?))?[._-]rf[._-][0-9a-zA-Z]{20,}.*"
    rf"|.*_original_(.+){IMAGE_ENDING}_[0-9a-f-]{{36}}"
)
_EDITS = (
    r"aug(?:mented)?|[hv]?flip(?:ped|lr|tb)?|mirror(?:ed)?|rot(?:ated?)?|edit(?:ed)?|cropped"
    r"|resized|enhanced|retouched"
)
# With the words that Google Photos, Windows and macOS add in other languages.
_ALTERED = re.compile(
    rf"^(?:(?:{_EDITS})[ _-]|copy of )|(?<=^IMG_)E(?=\d{{4}})"
    rf"|(?:[ _.-]+\(?(?:{_EDITS}|copy|\d+deg|final_masked|effects|bearbeitet|modifié|editado"
    r"|modificato|bewerkt|[ck]opie|c[oó]pia)\)?(?:[ _-]?\(?\d+\)?)?)+$",
    re.IGNORECASE,
)
# A hash, a time or a long number, which unrelated folders do not share as they do "0.jpg".
_DISTINCTIVE = re.compile(r"[1-9][0-9a-f]{7}|[0-9a-f]{8}-[0-9a-f]{4}-", re.IGNORECASE)
_VERSION = re.compile(r"(?:gr[ae]y(?:[ _-]?scale)?|segmented)/", re.IGNORECASE)
# "IMG_20240501_090001", "PXL_20240501_090001123", "2024-05-01 at 09.00.01", "BURST20240501090001".
_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[ _T-]+|[ _]at[ _])?"
    r"(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)(?:\d{3}){0,2}(?!\d)"
)
_FILMED = re.compile(
    r"(?<![a-z])(?:vid(?:eo)?|clip|movie|burst|frame|mp4|mov|avi|mkv|webm)(?![a-z])", re.IGNORECASE
)
# The number after "frame", or else the last one.
_FRAME = re.compile(r"(.*frame[\W_]?)\d+(.*)|(.*\D|)\d+(\D*)", re.IGNORECASE)
_NUMBER = re.compile(r"(\d+)")
_GAP = re.compile(r"[\W_]+|(?<=\d)(?=[^\W\d_])")


def stem_of(name: str) -> str:
    """Return the file's name in an id, without its extension."""
    file = name.rpartition("/")[2]
    return file.rpartition(".")[0] or file


def original_of(stem: str) -> str:
    """Strip a name of what editors and exporters add to it."""
    found = _EXPORTED.fullmatch(stem)
    return _ALTERED.sub("", (found[1] or found[2]) if found else stem)


def is_distinctive(stem: str) -> bool:
    return bool(_DISTINCTIVE.search(stem))


def time_in(stem: str) -> int | None:
    """Return the second that a name gives, as phones and screen recorders write it."""
    for found in _TIME.finditer(stem):
        with suppress(ValueError):
            when = datetime.strptime(" ".join(found.groups()), "%Y %m %d %H %M %S")
            return int(when.replace(tzinfo=UTC).timestamp())
    return None


def named_clips(examples: Sequence[Example]) -> list[list[int]]:
    """Gather in order the frames whose name or folder says what they are from, as ``video3_7``."""
    series = defaultdict(list)
    for row, example in enumerate(examples):
        folder, stem = example.id.split("/")[-2:-1], original_of(stem_of(example.id))
        if _FILMED.search(" ".join([*folder, stem])) and (found := _FRAME.fullmatch(stem)):
            series[example.label, *folder, *found.groups("")].append((pieces(stem), row))
    clips = defaultdict(list)
    for key, frames in series.items():
        # A name that is in two splits shows that each has its own numbering.
        restarts = len({examples[row].id.rpartition("/")[2] for _, row in frames}) < len(frames)
        for _, row in sorted(frames):
            clips[key, examples[row].split if restarts else ""].append(row)
    return [rows for rows in clips.values() if rows[1:]]


def edits(examples: Sequence[Example], parts: bool = False) -> dict[tuple[str, ...], list[int]]:
    """Gather the rows whose names show one original, by its label and name.

    Top folders that are ``parts`` may hold the same photos again, as ``grayscale`` does.
    """
    stems = [stem_of(example.id) for example in examples]
    sets, shown = defaultdict(list), set()
    for row, (example, stem) in enumerate(zip(examples, stems, strict=True)):
        # Photos of different classes are often numbered alike.
        key = example.label, original_of(stem)
        sets[key].append(row)
        if key[1] != stem or (parts and (is_distinctive(stem) or _VERSION.match(example.id))):
            shown.add(key)
    sizes, found = Counter(example.label for example in examples), defaultdict(list)
    # "cat_aug_1" to "cat_aug_500" are a whole class, and name no original.
    for key in sorted(key for key in shown if 1 < len(sets[key]) <= sizes[key[0]] / 2):
        # So are those of different splits, which a name that is in both gives away.
        restarts = len({stems[row] for row in sets[key]}) < len(sets[key])
        for row in sets[key]:
            found[*key, examples[row].split if restarts else ""].append(row)
    return {key: rows for key, rows in found.items() if rows[1:]}


def shortenings(stem: str) -> Iterator[str]:
    """Yield what may be the name of this photo's original: ``a (1)`` and ``a_small`` give ``a``."""
    for gap in _GAP.finditer(stem):
        yield from filter(None, (stem[: gap.start()], stem[gap.end() :]))


def pieces(name: str) -> list[str]:
    """Cut a name into its words and numbers, which sort as a person would: 9 before 10."""
    parts = _NUMBER.split(name)
    parts[1::2] = [part.zfill(24) for part in parts[1::2]]
    return parts
