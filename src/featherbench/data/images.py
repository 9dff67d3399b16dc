"""Finding and decoding image files, for training and for prediction alike."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.shape import InputShape, Levels
from featherbench.data.bit_depth import (
    BANDS,
    BITS,
    PHOTOMETRIC,
    SAMPLE_FORMAT,
    RangeError,
    Span,
    list_more_greys,
    load_8_bits,
    tiff_tags,
)
from featherbench.data.colour import in_srgb

# A closed list, since some of Pillow's other readers start outside programs.
PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "GIF", "WEBP", "AVIF", "PPM")
PILLOW_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".gif"),
    *(".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm"),
}
HEIC_SUFFIXES = {".heic", ".heif", ".hif"}
HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1")
OTHER_SUFFIXES = {
    *(".jxl", ".jxr", ".jp2", ".j2k", ".jpf", ".jpx", ".svg", ".eps"),
    *(".psd", ".xcf", ".tga", ".pcx", ".ico", ".dds", ".qoi", ".exr", ".hdr", ".dcm", ".dicom"),
    *(".fits", ".raw", ".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".orf", ".raf"),
    *(".rw2", ".pef", ".srw"),
}
INSTALL_HEIC = "HEIC needs one more package: run `pip install pillow-heif` (the extra `heic`)"

_CONVERT = "which is not supported; convert it to JPEG or PNG"
_BY_START = {
    rb"\xff\x0a|\0\0\0\x0cJXL ": "JPEG XL",
    rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ": "JPEG 2000",
    rb"II\xbc": "JPEG XR",
    rb".{128}DICM": "DICOM",
    rb"8BPS": "a Photoshop document",
    rb"%PDF": "PDF",
    rb"%!PS": "PostScript",
    rb"\s*(<\?xml.*)?<svg": "SVG",
    rb"v/1\x01": "OpenEXR",
    rb"#\?(RADIANCE|RGBE)": "Radiance HDR",
    rb"SIMPLE  =": "FITS",
    rb"qoif": "QOI",
    rb"DDS ": "DDS",
    rb"\0\0\x01\0[^\0]\0": "an icon",
    rb"PF\s": "float RGB in PFM",
    rb"P7\s": "PAM",
    rb"\x93NUMPY": "a NumPy array",
    rb".{4}ftyp(isom|mp4|qt  |hevc|msf1)": "a video",
}
_NO_IMAGE = {
    rb"version https://git-lfs": "it is only a Git LFS pointer; run `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html)": "it is a web page, and no image; download it again",
}
_TIFF_COLOURS = {0: "grey", 1: "grey", 2: "RGB", 3: "palette", 5: "CMYK", 6: "YCbCr", 8: "Lab"}
_TIFF_NUMBERS = {2: "signed ", 3: "float ", 5: "complex ", 6: "complex "}
_COMPRESSION = 259
_STRIPS = (273, 279)  # The tags of their offsets and sizes.
_TILES = (324, 325)

MAX_PIXELS = 250_000_000
PILLOW = tuple(map(int, PIL.__version__.split(".")[:2]))

# What Windows, macOS, Linux, NAS boxes and photo programs leave. "Trash" may well be a class.
_SYSTEM_NAME = re.compile(
    r"__MACOSX|__pycache__|RECYCLER|FOUND\.\d{3}|LOST\.DIR|CaptureOne|_vti_cnf"
    r"|(?i:[#@$~_]+(?:recycle(?:[ ._]?bin)?|trash|snapshots?|recently-snapshot|thumb(?:nail)?s?)"
    r"|@(?:eaDir|tmp|sharebin|transcode|syno\w+)|System Volume Information|lost\+found|trashbox"
    r"|Network Trash Folder|Temporary Items|Recently Deleted|Deleted Items|.+\.lrdata)"
)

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
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot read {self.path}: {self.reason}."


class Decoded(NamedTuple):
    """A decoded image.

    ``full_size`` is the width and height. ``span`` is of a file with more than 8 bits.
    """

    image: Image.Image
    full_size: tuple[int, int]
    span: Span | None


class _UnsupportedError(Exception):
    """A sound file that cannot be read. The text is the whole reason."""


def read_image(path: str | os.PathLike[str]) -> Image.Image:
    """Return the upright 8-bit sRGB image that training and prediction use.

    Transparent pixels become white, and an animation gives its first frame. A file that is
    missing, damaged, too large or in an unsupported format raises ``FeatherbenchError``.
    """
    return decode(Path(path)).image


def load_pixels(path: str | os.PathLike[str], shape: InputShape) -> NDArray[np.uint8]:
    """Return a file's image as [height, width, 3]."""
    return resize(decode(Path(path), shape).image, shape)


def decode(path: Path, shape: InputShape | None = None) -> Decoded:
    """Decode a file. With ``shape``, a JPEG may come smaller, and its levels scale the values."""
    return decode_with_plain(path, shape)[0]


def decode_with_plain(path: Path, shape: InputShape | None = None) -> tuple[Decoded, Image.Image]:
    """Decode a file, and also return its image as it is before any conversion to sRGB."""
    if not path.is_file():
        raise UnreadableImageError(path, "there is no such file")
    try:
        with open_image(path) as image:
            width, height = image.size
            _check_pixels(image.size)
            if shape:
                image.draft(None, (draft_side(shape),) * 2)
            eight_bits, span = load_8_bits(image, shape.levels if shape else None)
            plain = _to_rgb(eight_bits)
            rgb = plain if shape and not shape.to_srgb else in_srgb(plain, eight_bits, image)
            upright = _upright(rgb, image)
            plain = upright if rgb is plain else _upright(plain, image)
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise UnreadableImageError(path, _reason(path, error)) from None
    full_size = (width, height) if upright.size == image.size else (height, width)
    return Decoded(upright, full_size, span), plain


def upright_rgb(
    image: Image.Image, levels: Levels | None = None, to_srgb: bool = True
) -> Image.Image:
    """Copy a loaded image as training sees it."""
    eight_bits = load_8_bits(image, levels)[0]
    plain = _to_rgb(eight_bits)
    return _upright(in_srgb(plain, eight_bits, image) if to_srgb else plain, image)


def resize(image: Image.Image, shape: InputShape) -> NDArray[np.uint8]:
    """Stretch, pad with black or crop about the centre, with Pillow's bicubic filter."""
    return np.asarray(_fit(_fit(image, shape.stored) if shape.stored else image, shape))


def draft_side(shape: InputShape) -> int:
    """Return the least side at which a JPEG is decoded on its way to ``shape``.

    See ``Image.draft``.
    """
    first = shape.stored or shape
    # The floor gives every usual size the same decoded pixels, and so the same duplicates.
    return max(first.height, first.width, 224) * 3 // 2


def find_images(folder: Path) -> list[Path]:
    """List a folder's images at any depth, in a fixed order, with those we cannot read."""
    return list(_walk(folder))


def is_image(path: Path) -> bool:
    """Say whether a file is meant as an image, even one that we cannot read."""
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
    """List what a folder holds, but for hidden names and for links that lead back above it."""
    with os.scandir(folder) as entries:
        names = sorted(
            entry.name
            for entry in entries
            if not _is_hidden(entry.name) and not (entry.is_symlink() and _leads_up(Path(entry)))
        )
    return [folder / name for name in names]


def _is_heic(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(12)[4:] in (*HEIC_BRANDS, b"ftypheim", b"ftypheis")


def _format_reason(path: Path) -> str | None:
    """Say why a file that Pillow does not know is unreadable, if its content tells."""
    with path.open("rb") as file:
        start = file.read(2**18)
    for pattern, name in _BY_START.items():
        if re.match(pattern, start, re.DOTALL):
            return f"it is {name}, {_CONVERT}"
    for pattern, reason in _NO_IMAGE.items():
        if re.match(pattern, start):
            return reason
    with suppress(Exception):  # A header that makes no sense is damaged after all.
        if start.startswith(b"\xff\xd8"):
            return _deep_jpeg(start)
        if start.startswith((b"II", b"MM")):
            return _whole_tiff(path, start)
    return None


def _tiff_reason(tags: Any) -> str:
    bands, compression = tags.get(BANDS, 1), tags.get(_COMPRESSION, 1)
    if compression not in TiffImagePlugin.COMPRESSION_INFO:
        return f"it is a TIFF with compression {compression}, {_CONVERT}"
    numbers = _TIFF_NUMBERS.get(tags.get(SAMPLE_FORMAT, (1,))[0], "")
    values = f"{tags.get(BITS, (1,))[0]}-bit {numbers}"
    values += _TIFF_COLOURS.get(tags.get(PHOTOMETRIC, 0), "values")
    return (
        f"it is a TIFF with {bands} band{'s' if bands > 1 else ''} of {values}, which is not "
        "supported; save it as grey or RGB, with 8 or 16 bits"
    )


def _whole_tiff(path: Path, start: bytes) -> str | None:
    tags = TiffImagePlugin.ImageFileDirectory_v2(start[: 16 if b"+" in start[2:4] else 8])
    with path.open("rb") as file:
        file.seek(tags.next)
        tags.load(file)
    offsets, sizes = (tags[tag] for tag in (_TILES if _TILES[0] in tags else _STRIPS))
    end = max(map(sum, zip(offsets, sizes, strict=True)))
    return _tiff_reason(tags) if end <= path.stat().st_size else None


def _deep_jpeg(start: bytes) -> str | None:
    at = 2
    while start[at + 1] not in (0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA, 0xCB, 0xF7):  # A frame's start.
        at += 2 + int.from_bytes(start[at + 2 : at + 4], "big")
    if start[at + 1] == 0xF7:
        return f"it is JPEG-LS, {_CONVERT}"
    bits = start[at + 4]
    return f"it is a {bits}-bit JPEG, which is not supported; save it as PNG" if bits > 8 else None


# Pillow's own limit would refuse the photos of a 200-megapixel phone.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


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


def open_image(path: Path) -> Image.Image:
    """Open a file of any supported format, for its metadata or for ``load_8_bits``."""
    list_more_greys()
    try:
        image = Image.open(path, formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        if not _is_heic(path):
            raise
        return _open_heic(path)
    tags = tiff_tags(image)
    # Pillow would give the first band alone.
    if tags.get(BANDS, 1) > 2 and len(image.getbands()) == 1:
        image.close()
        raise _UnsupportedError(_tiff_reason(tags))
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
    if isinstance(error, _UnsupportedError):
        return str(error)
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"it is over the limit of {MAX_PIXELS:,} pixels; scale it down"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if not isinstance(error, UnidentifiedImageError):
        return " ".join(f"it cannot be decoded ({error})".split())
    if path.suffix.lower() in OTHER_SUFFIXES:
        return f"{path.suffix[1:].upper()} is not a supported format; convert it to JPEG or PNG"
    if not path.stat().st_size:
        return "the file is empty"
    return (
        _format_reason(path) or "it is damaged, or its content is not in a supported image format"
    )


def _is_hidden(name: str) -> bool:
    """Say whether a file or folder is one that a system or tool leaves behind."""
    return name.startswith(".") or bool(_SYSTEM_NAME.fullmatch(name))


def _leads_up(link: Path) -> bool:
    """Say whether a link leads to a folder above it.

    Following such a link would give other classes' images this one's label, or never end.
    """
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


def _walk(folder: Path) -> Iterator[Path]:
    for child in visible_children(folder):
        if child.is_dir():
            yield from _walk(child)
        elif is_image(child):
            yield child
