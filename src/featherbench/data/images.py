"""Finding and decoding image files, for training and for prediction alike."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.shape import InputShape, Levels
from featherbench.data.depth import (
    BANDS,
    RangeError,
    Span,
    is_unlisted_grey,
    list_more_greys,
    load_8_bits,
    tiff_tags,
)
from featherbench.data.formats import (
    HEIC_BRANDS,
    HEIC_SUFFIXES,
    INSTALL_HEIC,
    OTHER_SUFFIXES,
    PILLOW_FORMATS,
    PILLOW_SUFFIXES,
    is_heic,
    tiff_reason,
    what_it_is,
)

MAX_PIXELS = 250_000_000
# Pillow's own limit would refuse the photos of a 200-megapixel phone.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_SYSTEM_NAMES = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}

# ImageOps.exif_transpose also rewrites the metadata, which fails on some cameras' sound photos.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImageError(FeatherbenchError):
    """``first_reason`` is the wording that stores hold under the first ``data_rules``."""

    def __init__(self, path: Path, reason: str, first_reason: str | None = None) -> None:
        super().__init__(path, reason)
        self.path, self.reason, self.first_reason = path, reason, first_reason or reason

    def __str__(self) -> str:
        return f"Cannot read {self.path}: {self.reason}."


class Decoded(NamedTuple):
    """``full_size`` is the width and height. ``span`` is of a file with more than 8 bits."""

    image: Image.Image
    full_size: tuple[int, int]
    span: Span | None


class _UnsupportedError(Exception):
    """A sound file that cannot be read. The text is the whole reason."""


def read_image(path: str | os.PathLike[str]) -> Image.Image:
    """Return the upright 8-bit RGB image that training and prediction use.

    Transparent pixels become white, and an animation gives its first frame. A file that is
    missing, damaged, too large or in an unsupported format raises ``FeatherbenchError``.
    """
    return decode(Path(path)).image


def load_pixels(path: str | os.PathLike[str], shape: InputShape) -> NDArray[np.uint8]:
    """Return a file's image as [height, width, 3]."""
    return resize(decode(Path(path), shape).image, shape)


def resize(image: Image.Image, shape: InputShape) -> NDArray[np.uint8]:
    """Stretch, pad with black or crop about the centre, with Pillow's bicubic filter."""
    return np.asarray(_fit(_fit(image, shape.stored) if shape.stored else image, shape))


def _fit(image: Image.Image, shape: InputShape) -> Image.Image:
    size, bicubic = (shape.width, shape.height), Image.Resampling.BICUBIC
    if shape.fit == "stretch":
        return image.resize(size, bicubic)
    if shape.fit == "crop":
        return ImageOps.fit(image, size, bicubic)
    # A sliver would shrink to no pixels at all.
    least = (ceil(image.height / shape.height), ceil(image.width / shape.width))
    if (thick := (max(image.width, least[0]), max(image.height, least[1]))) != image.size:
        image = image.resize(thick, bicubic)
    return ImageOps.pad(image, size, bicubic)


def draft_side(shape: InputShape) -> int:
    """The least side at which a JPEG is decoded on its way to ``shape``: see ``Image.draft``."""
    first = shape.stored or shape
    # The floor gives every usual size the same decoded pixels, and so the same duplicates.
    return max(first.height, first.width, 224) * 3 // 2


def decode(path: Path, shape: InputShape | None = None, first_formats: bool = False) -> Decoded:
    """With ``shape``, a JPEG may come smaller, and values are scaled by its levels.

    ``first_formats`` refuses what the first release refused, for the stores that left that out.
    """
    if not path.is_file():
        raise UnreadableImageError(path, "there is no such file")
    try:
        with _open(path, first_formats) as image:
            width, height = image.size
            _check_pixels(image.size)
            if shape:
                image.draft(None, (draft_side(shape),) * 2)
            eight_bits, span = load_8_bits(image, shape.levels if shape else None)
            rgb = _upright(_to_rgb(eight_bits), image)
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise UnreadableImageError(path, _reason(path, error), _first_reason(path, error)) from None
    return Decoded(rgb, (width, height) if rgb.size == image.size else (height, width), span)


def upright_rgb(image: Image.Image, levels: Levels | None = None) -> Image.Image:
    """A loaded image as training sees it, in a copy."""
    return _upright(_to_rgb(load_8_bits(image, levels)[0]), image)


def _open(path: Path, first_formats: bool) -> Image.Image:
    list_more_greys()
    try:
        image = Image.open(path, formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        if first_formats or not is_heic(path):
            raise
        return _open_heic(path)
    if first_formats and is_unlisted_grey(image):
        image.close()
        raise UnidentifiedImageError
    tags = tiff_tags(image)
    # Pillow would give the first band alone.
    if tags.get(BANDS, 1) > 2 and len(image.getbands()) == 1:
        image.close()
        raise _UnsupportedError(tiff_reason(tags))
    return image


def _open_heic(path: Path) -> Image.Image:
    try:
        import pillow_heif
    except ImportError:
        raise _UnsupportedError(INSTALL_HEIC) from None
    # libheif turns the image as the container says, and the EXIF tag that repeats this is reset.
    photo = pillow_heif.open_heif(path.read_bytes(), convert_hdr_to_8bit=True)
    _check_pixels(photo.size)
    return photo.to_pillow()


def _check_pixels(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise Image.DecompressionBombError


def _upright(rgb: Image.Image, original: Image.Image) -> Image.Image:
    # Pillow turns a TIFF as it loads, and drops the tag.
    turn = _UPRIGHT.get(original.getexif().get(ExifTags.Base.Orientation, 1))
    upright = rgb if turn is None else rgb.transpose(turn)
    upright.info = {}
    return upright


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _reason(path: Path, error: Exception) -> str:
    if isinstance(error, RangeError):
        low, high, full = error.span
        if np.isnan(low):
            return "some of its values are NaN; replace those, and save it again"
        keys = "black_level and white_level" if low < 0 else "white_level"
        return (
            f"its values run from {low:g} to {high:g}, outside 0 to {full}; set the dataset's "
            f"{keys}, or save it with 8 or 16 bits"
        )
    suffix = path.suffix.lower()
    if isinstance(error, UnidentifiedImageError) and suffix not in OTHER_SUFFIXES:
        return what_it_is(path) or _unknown_content(path)
    return " ".join(_first_reason(path, error).split())


def _first_reason(path: Path, error: Exception) -> str:
    """Stores hold these words, and another byte in one would train its runs again."""
    if isinstance(error, _UnsupportedError):
        return str(error)
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"it is over the limit of {MAX_PIXELS:,} pixels; scale it down"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if not isinstance(error, UnidentifiedImageError):
        return f"it cannot be decoded ({error})"
    if path.suffix.lower() in OTHER_SUFFIXES | HEIC_SUFFIXES:
        return f"{path.suffix[1:].upper()} is not a supported format; convert it to JPEG or PNG"
    return _unknown_content(path)


def _unknown_content(path: Path) -> str:
    if not path.stat().st_size:
        return "the file is empty"
    return "it is damaged, or its content is not in a supported image format"


def is_newer_format(path: Path) -> bool:
    """Whether a file is of a kind that ``first_formats`` refuses."""
    with suppress(Exception):
        if is_heic(path):
            return True
        with _open(path, first_formats=False) as image:
            return is_unlisted_grey(image)
    return False


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that a system or tool leaves behind."""
    return name.startswith(".") or name in _SYSTEM_NAMES


def is_image(path: Path) -> bool:
    """Whether a file is meant as an image, even one that we cannot read."""
    suffix = path.suffix.lower()
    if suffix in PILLOW_SUFFIXES or suffix in HEIC_SUFFIXES or suffix in OTHER_SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            heic = file.read(12)[4:] in HEIC_BRANDS
            return heic or bool(Image.open(file, formats=PILLOW_FORMATS))
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


def visible_children(folder: Path) -> list[Path]:
    """What a folder holds, but for hidden names and for links that lead back above it."""
    with os.scandir(folder) as entries:
        names = sorted(
            entry.name
            for entry in entries
            if not is_hidden(entry.name) and not (entry.is_symlink() and _leads_up(Path(entry)))
        )
    return [folder / name for name in names]


def _leads_up(link: Path) -> bool:
    """Following such a link would give other classes' images this one's label, or never end."""
    if not link.is_dir():
        return False
    target, folder = link.resolve(), Path(os.path.normpath(link.absolute().parent))
    if not any(above.resolve().is_relative_to(target) for above in (folder, *folder.parents)):
        return False
    _note_link(link.parent.resolve() / link.name)
    return True


@cache
def _note_link(link: Path) -> None:
    note(f"note: {link} is a link to a folder that holds it, so it is not followed.")


def find_images(folder: Path) -> list[Path]:
    """List a folder's images at any depth, in a fixed order, with those we cannot read."""
    return list(_walk(folder))


def _walk(folder: Path) -> Iterator[Path]:
    for child in visible_children(folder):
        if child.is_dir():
            yield from _walk(child)
        elif is_image(child):
            yield child
