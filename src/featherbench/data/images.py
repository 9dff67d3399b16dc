"""Finding and decoding image files, for training and for prediction alike."""

import os
from collections.abc import Iterator
from math import ceil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from featherbench.core.errors import FeatherbenchError
from featherbench.core.shape import InputShape

MAX_PIXELS = 250_000_000
# Pillow's own limit would refuse the photos of a 200-megapixel phone.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# A closed list, since some of Pillow's other readers start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "GIF", "WEBP", "AVIF", "PPM")
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".gif"),
    *(".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm"),
}
_UNSUPPORTED_SUFFIXES = {
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".jp2", ".j2k", ".jpf", ".jpx", ".svg", ".eps"),
    *(".psd", ".xcf", ".tga", ".pcx", ".ico", ".dds", ".qoi", ".exr", ".hdr", ".dcm", ".dicom"),
    *(".fits", ".raw", ".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".orf", ".raf"),
    *(".rw2", ".pef", ".srw"),
}
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1")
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
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot read {self.path}: {self.reason}."


def read_image(path: str | os.PathLike[str]) -> Image.Image:
    """Return the upright 8-bit RGB image that training and prediction use.

    Transparent pixels become white, and an animation gives its first frame. A file that is
    missing, damaged, too large or in an unsupported format raises ``FeatherbenchError``.
    """
    return decode(Path(path))[0]


def load_pixels(path: str | os.PathLike[str], shape: InputShape) -> NDArray[np.uint8]:
    """Return a file's image as [height, width, 3]."""
    return resize(decode(Path(path), shape)[0], shape)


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


def decode(path: Path, shape: InputShape | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """Return the image and its full width and height. With ``shape``, a JPEG may come smaller."""
    if not path.is_file():
        raise UnreadableImageError(path, "there is no such file")
    try:
        with Image.open(path, formats=_FORMATS) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if shape:
                image.draft(None, (draft_side(shape),) * 2)
            image.load()
            rgb = upright_rgb(image)
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise UnreadableImageError(path, _reason(path, error)) from None
    return rgb, (width, height) if rgb.size == image.size else (height, width)


def upright_rgb(image: Image.Image) -> Image.Image:
    """A loaded image as training sees it, in a copy."""
    # Pillow turns a TIFF as it loads, and drops the tag.
    turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    rgb = _to_rgb(image)
    upright = rgb if turn is None else rgb.transpose(turn)
    upright.info = {}
    return upright


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow's own conversion would clip to white."""
    values = np.asarray(image, dtype=np.float32)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values lie outside 0 to {white}; save it with 8 or 16 bits")
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], white, values)
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _reason(path: Path, error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"it is over the limit of {MAX_PIXELS:,} pixels; scale it down"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if not isinstance(error, UnidentifiedImageError):
        return f"it cannot be decoded ({error})"
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        return f"{path.suffix[1:].upper()} is not a supported format; convert it to JPEG or PNG"
    if not path.stat().st_size:
        return "the file is empty"
    return "it is damaged, or its content is not in a supported image format"


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that a system or tool leaves behind."""
    return name.startswith(".") or name in _SYSTEM_NAMES


def is_image(path: Path) -> bool:
    """Whether a file is meant as an image, even one that we cannot read."""
    suffix = path.suffix.lower()
    if suffix in _SUFFIXES or suffix in _UNSUPPORTED_SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return file.read(12)[4:] in _HEIC_BRANDS or bool(Image.open(file, formats=_FORMATS))
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


def visible_children(folder: Path) -> list[Path]:
    names = sorted(child.name for child in folder.iterdir() if not is_hidden(child.name))
    return [folder / name for name in names]


def find_images(folder: Path) -> list[Path]:
    """List a folder's images at any depth, in a fixed order, with those we cannot read."""
    return list(_walk(folder, frozenset()))


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # A link back to a parent would never end.
        return
    for child in visible_children(folder):
        if child.is_dir():
            yield from _walk(child, above | {real})
        elif is_image(child):
            yield child
