"""Exported and augmented images whose names show that they come from one original."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import PurePosixPath

from featherbench.core.errors import some
from featherbench.data.listing import Listing
from featherbench.data.locate import IMAGE_ENDING

# Roboflow, which repeats its ending when an export is uploaded again, and Augmentor.
_EXPORTED = re.compile(
    r"(.+?)(?:_(?i:jpe?g|png|bmp|webp|tiff?))?[._-]rf[._-][0-9a-zA-Z]{20,}.*"
    rf"|.*_original_(.+){IMAGE_ENDING}_[0-9a-f-]{{36}}"
)
_ALTERED = re.compile(
    r"^(?:aug(?:mented)?[ _-]|copy of )"
    r"|(?:[ _.-]+(?:aug(?:mented)?|copy|[hv]?flip(?:ped|lr|tb)?|mirror(?:ed)?|rot(?:ated?)?|\d+deg"
    r"|final_masked)(?:[ _-]?\(?\d+\)?)?)+$",
    re.IGNORECASE,
)
# A hash, a time or a long number, which unrelated folders do not share as they do "0.jpg".
_DISTINCTIVE = re.compile(r"[1-9][0-9a-f]{7}|[0-9a-f]{8}-[0-9a-f]{4}-", re.IGNORECASE)
_VERSION = re.compile(r"(?:gr[ae]y(?:[ _-]?scale)?|segmented)/", re.IGNORECASE)


def with_originals(listing: Listing, *, parts: bool = False) -> Listing:
    """Give the copies of an original one group, unless the source puts them in several splits.

    Top folders that are ``parts`` may hold the same photos again, as ``grayscale`` does.
    """
    examples = [example for example, _ in listing.items]
    stems = [PurePosixPath(example.id).stem for example in examples]
    sets, shown = defaultdict(list), set()
    for at, (example, stem) in enumerate(zip(examples, stems, strict=True)):
        found = _EXPORTED.fullmatch(stem)
        original = (found[1] or found[2]) if found else _ALTERED.sub("", stem)
        # Photos of different classes are often numbered alike.
        sets[example.label, original].append(at)
        if original != stem or (
            parts and (_DISTINCTIVE.search(stem) or _VERSION.match(example.id))
        ):
            shown.add((example.label, original))
    sizes = Counter(example.label for example in examples)
    # "cat_aug_1" to "cat_aug_500" are a whole class, and name no original.
    keys = sorted(key for key in shown if 1 < len(sets[key]) <= sizes[key[0]] / 2)
    if not keys:
        return listing
    uses = Counter(name for _, name in keys) + Counter({example.group for example in examples})
    copies, crossing = [], []
    for label, name in keys:
        rows = sets[label, name]
        copies.append([examples[at].id for at in rows])
        if len({examples[at].split for at in rows} - {""}) > 1:
            crossing.append(copies[-1])
        elif not any(examples[at].group for at in rows):
            for at in rows:
                group = name if uses[name] == 1 else f"{label}/{name}"
                examples[at] = replace(examples[at], group=group)
    notes = [*listing.notes]
    if kept := len(copies) - len(crossing):
        notes.append(
            f"File names show {kept:,} originals with several copies each. The copies of one "
            "original stay in one split."
        )
    if crossing:
        notes.append(
            f"File names show {len(crossing):,} originals whose copies span the source's splits, "
            f"such as {some(crossing[0], 3)}. They are left there, and make scores look too good."
        )
    items = [(example, item[1]) for example, item in zip(examples, listing.items, strict=True)]
    return replace(listing, items=items, notes=notes, copies=copies)
