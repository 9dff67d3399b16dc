"""What lies among the classes and is none: copies, thumbnails, bins and unread files."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.images import read_image
from featherbench.data.listing import example_id, is_structural, most, sample, words
from featherbench.data.masks import by_number, holds_masks_of
from featherbench.data.tree import Tree

# Each is matched against a name's words.
_THUMBNAILS = re.compile(r"(?:.* )?(?:thumbs?|thumbnails?|previews?|cache|proxies)(?: \d+.*)?")
_UNLABELLED = re.compile(
    r"(?:unlabell?ed|unsorted|to (?:label|sort|predict)|not labell?ed)(?: (?:images|photos|data))?"
)
_BIN = re.compile(r"trash(?:es)?|bin|recycle[dr]?|archive")
_DELETED = re.compile(r"trash|recycle bin|deleted(?: .*)?|to delete|papierkorb|corbeille|papelera")
_WASTE = re.compile(
    r"trash|recycl|waste|garbage|litter|landfill|compost|organic|paper|cardboard|glass|metal"
    r"|plastic|bottle|clean"
)
_NO_CLASS = re.compile(
    r"recycle bin|deleted(?: .*)?|to delete|papierkorb|corbeille|papelera|cestino|duplicates"
    r"|backups?|thumbnails|new folder(?: \d+)?|untitled folder(?: \d+)?|photos from \d{4}"
    r"|(?:test|testing|val|validation|holdout|pred|predict|predictions?|inference)"
    r"(?: (?:set|images|data|\d+))?"
)
_SUPPORT = re.compile(
    r"annotations?|labels?|lists?|meta(?:data)?|splits?|image sets|docs?|documentation|scripts?"
    r"|code|src|notebooks?|models?|logs?|licen[cs]es?|videos?"
)
_MOST_CLASSES_DECODED = 30

_UNREAD = {
    f".{suffix}": kind
    for kind, suffixes in {
        "video": "mp4 m4v mov avi mkv webm wmv mpg mpeg mts m2ts 3gp flv ogv mxf h264 hevc",
        "PDF": "pdf",
        "raw photo": "3fr ari bay braw dcr erf fff gpr iiq kdc mef mos mrw rwl sr2 srf x3f",
        "scan": "nii mha nrrd svs ndpi mrxs czi nd2 lif",
    }.items()
    for suffix in suffixes.split()
}
# A folder with only these describes the dataset, and was never meant as a class.
_TEXT = {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".py", ".xlsx"}


def drop_inner_copies(top: Tree) -> list[str]:
    """Remove each folder that repeats the folders beside it, file for file, and say so."""
    notes = []
    for name, folder in list(top.folders.items()):
        inner = folder.unwrapped()
        repeated = inner.folders.keys() & top.folders.keys() - {name}
        if len(repeated) > 1 and most(
            _same_size(image, top.path / image.relative_to(inner.path)) for image in inner.images
        ):
            del top.folders[name]
            notes.append(
                f'The inner folder "{folder.name}" is a copy of the dataset, and its '
                f"{len(folder.images):,} images are left out."
            )
    return notes


def _same_size(a: Path, b: Path) -> bool:
    with suppress(OSError):
        return a.stat().st_size == b.stat().st_size
    return False


def drop_thumbnails(top: Tree, *, keep_top: bool = False) -> list[str]:
    """Remove the folders named for thumbnails that hold smaller namesakes of other images."""
    ids = []
    for tree in top.walk()[keep_top:]:
        for name, folder in list(tree.folders.items()):
            if not _THUMBNAILS.fullmatch(_title(folder)):
                continue
            photos = {_uncut(p): p for p in tree.images if folder.path not in p.parents}
            if most(_is_smaller(p, photos.get(_uncut(p))) for p in sample(folder.images)):
                ids += [example_id(image, top.path) for image in tree.folders.pop(name).images]
    return [f"{len(ids):,} thumbnails are left out: {some(ids, 3)}."] if ids else []


def drop_inner_bins(top: Tree) -> list[str]:
    """Remove the bins that lie among a class's own photos."""
    ids = []
    for tree in top.walk()[1:]:
        for name, folder in list(tree.folders.items()):
            if _DELETED.fullmatch(_title(folder)) and len(tree.own) > len(tree.folders):
                ids += [example_id(image, top.path) for image in tree.folders.pop(name).images]
    return [f"{len(ids):,} deleted images are left out: {some(ids, 3)}."] if ids else []


def _uncut(image: Path) -> tuple[str, ...]:
    marks = ("thumb", "thumbs", "thumbnail", "preview", "small", "tn", "jpg", "jpeg", "png")
    return tuple(word for word in words(image.stem) if word not in marks)


def _is_smaller(image: Path, photo: Path | None) -> bool:
    with suppress(FeatherbenchError):
        return photo is not None and 1.5 * max(read_image(image).size) < max(read_image(photo).size)
    return False


def _title(folder: Tree) -> str:
    return " ".join(words(folder.name))


def no_classes(parent: Tree) -> dict[str, str]:
    """Return the subfolders that are plainly no class, each with the reason."""
    found = {}
    for name, folder in parent.folders.items():
        if _UNLABELLED.fullmatch(_title(folder)) and len(parent.folders) > 2:
            found[name] = "is named as having no labels"
        elif _BIN.fullmatch(_title(folder)) and (inner := _classes_inside(folder, parent)):
            found[name] = f"holds what was removed from {some(inner, 3)}"
    return found


def doubtful_classes(parent: Tree) -> dict[str, str]:
    """Return the subfolders that may be no class, each with the reason."""
    found = {}
    images = parent.images if len(parent.folders) <= _MOST_CLASSES_DECODED else []
    photos = by_number(images)
    for name, folder in parent.folders.items():
        title = _title(folder)
        other = next((each for each in parent.folders.values() if each is not folder), folder)
        if inner := _classes_inside(folder, parent):
            found[name] = f"holds {some(inner, 3)}, as a copy or a part of the dataset would"
        elif len(parent.folders) < 3:
            continue
        elif _NO_CLASS.fullmatch(title) or _is_a_bin(title, parent):
            found[name] = "is not named like a class"
        elif _THUMBNAILS.fullmatch(title) and _is_smaller(folder.images[0], other.images[0]):
            found[name] = "looks like thumbnails"
        elif holds_masks_of(folder, photos):
            found[name] = "looks like the masks of other images"
    # Where every folder is in doubt, as "test 1" to "test 3" are, the names are the user's own.
    return found if len(found) < len(parent.folders) else {}


def _is_a_bin(title: str, parent: Tree) -> bool:
    """Say whether "Trash" may be what was deleted, which it is not beside "glass" and "paper"."""
    if not _BIN.fullmatch(title):
        return False
    if parent.name == "Google Photos":
        return True
    others = (name for name in map(_title, parent.folders.values()) if name != title)
    return title not in ("bin", "archive") and not any(map(_WASTE.search, others))


def _classes_inside(folder: Tree, parent: Tree) -> list[str]:
    """Return the classes that a folder repeats, if they are two or are all that it holds."""
    inner = folder.unwrapped()
    names = sorted(inner.folders.keys() & parent.folders.keys() - {folder.path.name})
    return names if names[1:] or (len(inner.folders) == 1 and not inner.own) else []


def bare_class_notes(folders: Iterable[Tree]) -> list[str]:
    """Name the folders that lie among the classes, and hold files but no image."""
    notes = {}
    for folder in folders:
        files = folder.other_files
        kinds = sorted({file.suffix.lower() for file in files} - _TEXT - {""})
        meant = not (is_structural(folder.name) or _SUPPORT.fullmatch(_title(folder)))
        if meant and (kinds or (folder.bare and not files)):
            held = f"only {some(kinds, 3)} files" if kinds else "only empty folders"
            notes[folder.name] = f'The class "{folder.name}" is left out: it holds {held}.'
    return list(notes.values())


def unread_notes(top: Tree) -> list[str]:
    """Count the videos and other pictures that are in no format for images."""
    # A PDF at the top is the dataset's paper or licence.
    files = [f for f in top.other_files if f.parent != top.path or f.suffix.lower() != ".pdf"]
    kinds = {f: _UNREAD[f.suffix.lower()] for f in files if f.suffix.lower() in _UNREAD}
    notes = []
    for kind, count in Counter(kinds.values()).items():
        ids = some((example_id(file, top.path) for file in kinds if kinds[file] == kind), 3)
        notes.append(
            f"{count:,} {kind}{'s are' if count > 1 else ' is'} not read: {ids}. To use "
            f"{'stills' if kind == 'video' else 'pictures'} from them, save those as JPEG or PNG."
        )
    return notes
