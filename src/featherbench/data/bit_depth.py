"""From a file's own values to 8 bits, where Pillow would clip, darken or invert them."""

import sys
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

from featherbench.core.shape import Levels

# TIFF's tags.
BITS = 258
PHOTOMETRIC = 262
BANDS = 277
SAMPLE_FORMAT = 339

# Grey that Pillow can unpack but does not list, by byte order, photometric and bits.
_UNLISTED = {
    (b"MM", 0, 16): ("I;16B", "I;16B"),
    (b"MM", 1, 12): ("I;16", "I;12"),
    (b"MM", 0, 12): ("I;16", "I;12"),
    (b"II", 0, 12): ("I;16", "I;12"),
}
# libtiff hands over the machine's byte order, and Pillow would swap these once more.
_NATIVE = {"F;32BF": "F;32NF", "I;16BS": "I;16NS", "I;32BS": "I;32NS"}
# A lone pixel is stuck if it lies this many times an image's own range beyond that range.
_STUCK = 2


class Span(NamedTuple):
    """An image's lowest and highest value, and the one that its format takes for white."""

    low: float
    high: float
    full: int


class RangeError(ValueError):
    def __init__(self, span: Span) -> None:
        super().__init__(f"its values lie outside 0 to {span.full}; save it with 8 or 16 bits")
        self.span = span


def list_more_greys() -> None:
    """Tell Pillow of the grey TIFFs that it can unpack but does not list."""
    for (order, photometric, bits), modes in _UNLISTED.items():
        TiffImagePlugin.OPEN_INFO.setdefault((order, photometric, (1,), 1, (bits,), ()), modes)


def tiff_tags(image: Image.Image) -> Any:
    return getattr(image, "tag_v2", {})


def load_rightly(image: Image.Image) -> None:
    """Load an image's pixels, with Pillow's mistakes in unpacking some TIFFs corrected."""
    _mend_unpacking(image)
    image.load()


def _is_deep_colour(image: Image.Image) -> bool:
    """Say whether an image's file has 16-bit colours, of which Pillow keeps the high bytes."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format != "PNG":
        return _bits(image) == 16
    if tiles := _tiles(image):
        return ";16" in _raw_mode(tiles[0])
    with suppress(OSError), Path(getattr(image, "filename", "")).open("rb") as file:
        return file.read(25)[24:] == b"\x10"  # A loaded PNG has forgotten its depth.
    return False


def load_8_bits(image: Image.Image, levels: Levels | None) -> tuple[Image.Image, Span | None]:
    """Load and scale an image. A plain 8-bit one comes back as it is, with no span."""
    deep_colour, tags = _is_deep_colour(image), tiff_tags(image)
    load_rightly(image)
    if deep_colour:
        high = np.asarray(image)[..., :3]
        if not (levels and _suit(levels, 65535)):
            least, most = _bounds(high)
            return image, Span(least * 256, most * 256 + 255, 65535)
        colours = high * np.float32(256) + _low_bytes(image)
        return _recoloured(image, colours, levels), Span(*_bounds(colours), 65535)
    signed = image.mode == "L" and tags.get(SAMPLE_FORMAT) == (2,)
    if not (signed or image.mode.startswith(("I", "F"))):
        if levels and _suit(levels, 255):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
            return _recoloured(image, np.asarray(image, np.float32)[..., :3], levels), None
        return image, None

    stored = np.asarray(image)
    values = (stored.view(np.int8) if signed else stored).astype(np.float32)
    full = 1 if image.mode == "F" else 255 if signed else 4095 if _bits(image) == 12 else 65535
    span = Span(float(values.min()), float(values.max()), full)
    unbounded = image.mode in ("I", "F")
    if np.isnan(span.low) or not (levels and (unbounded or _suit(levels, full))):
        if not 0 <= span.low <= span.high <= full:
            raise RangeError(span)
        levels = 0, full
    grey = _scaled(values, levels)
    if tags.get(PHOTOMETRIC) == 0 and not signed:  # Zero is white. Pillow sees to it up to 8 bits.
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey), Span(*_bounds(values), full)


def _bounds(values: NDArray[Any]) -> tuple[float, float]:
    """Return the lowest and highest value, but for stuck pixels, rows and columns.

    What an image shows fills at least 2 by 2 pixels.
    """
    if min(values.shape[:2]) > 1:
        corners = values[1:, 1:], values[1:, :-1], values[:-1, 1:], values[:-1, :-1]
        low = float(reduce(np.maximum, corners).min())
        high = float(reduce(np.minimum, corners).max())
        if (margin := _STUCK * (high - low)) > 0:
            values = values[(values >= low - margin) & (values <= high + margin)]
    return float(values.min()), float(values.max())


def _suit(levels: Levels, full: int) -> bool:
    """Say whether the levels apply to a file of whole numbers.

    Levels meant for deeper files, or for floats, leave it as it is.
    """
    return 1 <= levels[1] <= full


def _scaled(values: NDArray[np.float32], levels: Levels) -> NDArray[np.uint8]:
    black, white = levels
    shifted = values.clip(black, white) - black
    scaled: NDArray[np.uint8] = np.rint(shifted * (255 / (white - black))).astype(np.uint8)
    return scaled


def _recoloured(image: Image.Image, values: NDArray[np.float32], levels: Levels) -> Image.Image:
    return Image.fromarray(np.dstack([_scaled(values, levels), np.asarray(image)[..., 3:]]))


def _low_bytes(image: Image.Image) -> NDArray[np.uint8]:
    """Decode 16-bit colours again, in the other byte order."""
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    if not (file := getattr(image, "filename", "")):
        raise ValueError("Pillow has kept only 8 of its 16 bits; give the path of its file")
    with Image.open(file, formats=[str(image.format)]) as again:
        again.seek(image.tell())
        _mend_unpacking(again)
        modes = [_raw_mode(tile) for tile in _tiles(again)]
        if modes == ["LA;16B"]:  # It has no twin, so take each of its four bytes as a band.
            _unpack_as(again, ["RGBA"])
            return np.asarray(again)[..., 1:2]
        _unpack_as(again, [mode[:-1] + other[mode[-1]] for mode in modes])
        return np.asarray(again)[..., :3]


def _mend_unpacking(image: Image.Image) -> None:
    if not (tags := tiff_tags(image)) or not (tiles := _tiles(image)):
        return
    modes = [_raw_mode(tile) for tile in tiles]
    if tiles[0].codec_name == "libtiff":
        _unpack_as(image, [_NATIVE.get(mode, mode) for mode in modes])
    elif _is_deep_colour(image):  # Pillow takes a band that is stored apart for 8 bits.
        depth = ";16L" if tags.prefix == b"II" else ";16B"
        _unpack_as(image, [mode if ";" in mode else mode + depth for mode in modes])


def _bits(image: Image.Image) -> int:
    return int(tiff_tags(image).get(BITS, (1,))[0])


def _tiles(image: Image.Image) -> list[Any]:
    return getattr(image, "tile", [])


def _raw_mode(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else tile.args[0])


def _unpack_as(image: Any, modes: list[str]) -> None:
    image.tile = [
        tile._replace(args=mode if isinstance(tile.args, str) else (mode, *tile.args[1:]))
        for tile, mode in zip(image.tile, modes, strict=True)
    ]
