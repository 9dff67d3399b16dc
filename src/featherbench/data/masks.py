"""Telling segmentation masks from photos, by their names and by a sample of their pixels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.images import read_image
from featherbench.data.listing import (
    VERBATIM,
    Reading,
    example_id,
    is_container,
    most,
    sample,
    split_in,
    splits_among,
    words,
)
from featherbench.data.tree import Tree

_MASK = r"masks?|segmentations?|seg|gt|ground[ _-]?truths?|trimaps?"
_WEAK = r"labels?|annot(?:ations?)?|anno?|targets?|alphas?|mattes?|semantic|instances?|panoptic"
_FOLDER = re.compile(rf"(?!(?:non?|not|with|without) )(?:.* )?(?:{_MASK}|{_WEAK})(?: .*)?")
# A class may have one of these names and flat pictures, as the letter alpha does.
_CLASS_TOO = re.compile(r"label|target|alpha|matte|instance|anno")
_NAME_ENOUGH = re.compile(rf"(?:.* )?(?:{_MASK})(?: .*)?|labels?|annotations?")
_SURE_FOLDER = re.compile(r"ground ?truths?|segmentation (?:class|object|masks?).*|trimaps")
_ENDING = re.compile(rf"[ _.-](?:{_MASK})(?:[_-]?\d+)?$", re.IGNORECASE)
_ROLE = re.compile(rf"{_MASK}|{_WEAK}|images?|img|photo|rgb|sat|input", re.IGNORECASE)
_SOURCE_FOLDER = re.compile(r"rgb|inputs?|originals?|sources?|frames", re.IGNORECASE)
_AFFIXES = (
    re.compile(r"(?P<stem>.+)[ _.-]([^ _.-]+)"),
    re.compile(r"([^ _.-]+)[ _.-](?P<stem>.+)"),
)
_NUMBERED_WORD = re.compile(r"[^\W_]*\d[^\W_]*")
_JPEG = (".jpg", ".jpeg")

_SIDE = 64
_BLACK = 12
_MOST_COLOURS = 48


@dataclass(frozen=True)
class Masks:
    """The masks that were left out. ``seen`` says that their pixels show it.

    ``doubt`` says how to keep them, if only their names or only their pixels speak of masks.
    """

    ids: list[str]
    seen: bool
    doubt: str

    @property
    def notes(self) -> list[str]:
        count, ids = len(self.ids), some(self.ids, 3)
        found = f"{count:,} masks lie beside their images, and are left out: {ids}.{self.doubt}"
        return [found] if count else []


def drop_masks(top: Tree, reading: Reading) -> Masks:
    """Remove the masks from a tree, but for doubtful folders that the user calls classes."""
    masks, dropped = set(_among_photos(top)), []
    for tree in reversed(top.walk()):
        tree.own = [image for image in tree.own if image not in masks]
        spare = reading.answer == VERBATIM or (reading.where == "folders" and tree is top)
        for folder in list(_mask_folders(tree, spare=spare)):
            masks.update(tree.folders.pop(folder.path.name).images)
            dropped.append((tree, folder))
    seen, doubt = _are_flat(sorted(masks)), ""
    for parent, folder in dropped:
        if not (seen and _FOLDER.fullmatch(" ".join(words(folder.name)))):
            flag = reading.option("labels", "folders" if parent is top else VERBATIM)
            doubt = f" If those are a class, use {flag}."
    return Masks(sorted(example_id(mask, top.path) for mask in masks), seen, doubt)


def _among_photos(top: Tree) -> Iterator[Path]:
    """Find the masks that share a folder with their photos, as ``1.png`` does with ``1.jpg``."""
    pairs: dict[tuple[str, str], list[tuple[Path, Path]]] = defaultdict(list)
    for tree in top.walk():
        by_stem = defaultdict(list)
        for image in tree.own:
            by_stem[image.stem].append(image)
        marked = any(map(_ROLE.search, by_stem))
        by_subject = defaultdict(list)
        for image in tree.own if marked else ():
            by_subject[_subject(image)].append(image)
        for image in tree.own:
            if (stem := _ENDING.sub("", image.stem)) != image.stem and stem in by_stem:
                yield image
                continue
            photos = [*by_stem[image.stem]]
            for affix in _AFFIXES:
                if match := affix.fullmatch(image.stem):
                    photos += by_stem.get(match["stem"], ())
            photos += by_subject[_subject(image)] if marked else ()
            if photo := next((other for other in photos if other != image), None):
                own_words = set(words(image.stem)) - set(words(photo.stem))
                kind = " ".join(sorted(word for word in own_words if not word.isdecimal()))
                pairs[kind, image.suffix].append((image, photo))
    for alike in pairs.values():
        if most(_is_mask_of(*pair) for pair in sample(alike)):
            yield from (mask for mask, _ in alike)


def _mask_folders(tree: Tree, *, spare: bool) -> Iterator[Tree]:
    """Find the subfolders of masks. With ``spare``, both their names and pixels must show it."""
    titles = {folder: " ".join(words(name)) for name, folder in tree.folders.items()}
    named = [folder for folder, title in titles.items() if _FOLDER.fullmatch(title)]
    others = [folder for folder in titles if folder not in named]
    splits = splits_among(other.name for other in others)
    sources = [
        folder
        for folder in others
        if is_container(folder.name)
        or _SOURCE_FOLDER.fullmatch(folder.name)
        or folder.name in splits
    ]
    # Of two folders, one of which outlines the other, neither is a class.
    holders = others if len(others) == 2 else sources
    if (rest := [f for f in others if f not in sources]) and (holders or tree.own) and not spare:
        photos = by_number([*tree.own, *(image for folder in holders for image in folder.images)])
        unnamed = [folder for folder in rest if holds_masks_of(folder, photos)]
        others = [folder for folder in others if folder not in unnamed]
        yield from unnamed
    beside = [*tree.own, *(image for other in others for image in other.images)] if named else []
    if not beside:
        return
    # "mask" beside "bare" is a class, even where both number their photos alike.
    no_classes = all(other in sources or other.name == tree.name for other in others)
    subjects = set(map(_subject, beside))
    for folder in named:
        title = titles[folder]
        sure = _SURE_FOLDER.fullmatch(title)
        if _are_flat(folder.images) and (no_classes or not _CLASS_TOO.fullmatch(title)):
            shown = bool(sure) or most(_is_photo(_opened(photo)) for photo in sample(beside))
        else:
            shown = False
        by_name = _NAME_ENOUGH.fullmatch(title) and not (spare or split_in(title)[0])
        paired = most(_subject(image) in subjects for image in folder.images)
        if shown or (by_name and paired and (no_classes or sure)):
            yield folder


def by_number(images: Iterable[Path]) -> dict[str, list[Path]]:
    """Index images by what a mask's name has in common with its photo's."""
    index = defaultdict(list)
    for image in images:
        index[_number(image)].append(image)
    return index


def _number(image: Path) -> str:
    found = _NUMBERED_WORD.search(image.stem)
    return found[0] if found else image.stem


def holds_masks_of(folder: Tree, photos: Mapping[str, list[Path]]) -> bool:
    """Say whether a folder's images are flat regions, each with the number and size of a photo."""
    pairs = []
    for image in sample(folder.images):
        alike = (p for p in photos.get(_number(image), ()) if not p.is_relative_to(folder.path))
        if image.suffix.lower() in _JPEG or not (photo := next(alike, None)):
            return False
        pairs.append((image, photo))
    if not _are_flat([pairs[0][0]]) or not most(_is_mask_of(*pair) for pair in pairs):
        return False
    # Blank frames are a class of their own.
    return not all(image is None or image.getcolors(1) for image in (_opened(m) for m, _ in pairs))


def _are_flat(images: Sequence[Path]) -> bool:
    return most(_is_flat(_opened(image)) for image in sample(images))


def _subject(image: Path) -> str:
    """Name what a file shows: ``mask_07`` and ``img_07`` give the same."""
    return " ".join(w for w in words(_ENDING.sub("", image.stem)) if not _ROLE.fullmatch(w))


def _is_mask_of(mask: Path, photo: Path) -> bool:
    if not (first := _opened(mask)) or not _is_flat(first) or not (second := _opened(photo)):
        return False
    has_background = _share_black_or_white(_shrunk(first)) > 0
    return has_background and first.size == second.size and _is_photo(second)


def _opened(path: Path) -> Image.Image | None:
    try:
        return read_image(path)
    except FeatherbenchError:
        return None


def _shrunk(image: Image.Image) -> NDArray[np.uint8]:
    size = min(_SIDE, image.width), min(_SIDE, image.height)
    return np.asarray(image.resize(size, Image.Resampling.NEAREST))


def _share_black_or_white(pixels: NDArray[np.uint8]) -> float:
    return float(((pixels.max(2) < _BLACK) | (pixels.min(2) > 255 - _BLACK)).mean())


def _is_flat(image: Image.Image | None) -> bool:
    """Say whether an image is regions of a few colours, or black and white with soft edges."""
    if image is None:
        return False
    pixels = _shrunk(image)
    level = (pixels[1:] == pixels[:-1]).all(2)
    few = Image.fromarray(pixels).getcolors(_MOST_COLOURS) is not None
    return (few and bool(level.sum() > 0.7 * level.size)) or _share_black_or_white(pixels) > 0.9


def _is_photo(image: Image.Image | None) -> bool:
    """Say whether an image is far from flat, which a drawing or a handwritten digit is not."""
    return image is not None and not _is_flat(image) and _share_black_or_white(_shrunk(image)) < 0.8
