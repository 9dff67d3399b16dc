"""Which formats are read, and what a file is that cannot be."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import TiffImagePlugin

from featherbench.data.depth import BANDS, BITS, PHOTOMETRIC, SAMPLE_FORMAT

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


def is_heic(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(12)[4:] in (*HEIC_BRANDS, b"ftypheim", b"ftypheis")


def what_it_is(path: Path) -> str | None:
    """Why a file that Pillow does not know is unreadable, if its content tells."""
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


def tiff_reason(tags: Any) -> str:
    bands, compression = tags.get(BANDS, 1), tags.get(_COMPRESSION, 1)
    if compression not in TiffImagePlugin.COMPRESSION_INFO:
        return f"it is a TIFF with compression {compression}, {_CONVERT}"
    numbers = _TIFF_NUMBERS.get(tags.get(SAMPLE_FORMAT, (1,))[0], "")
    values = f"{tags.get(BITS, (1,))[0]}-bit {numbers}"
    values += _TIFF_COLOURS.get(tags.get(PHOTOMETRIC, 0), "values")
    return (
        f"it is a TIFF with {bands} band{'s' * (bands > 1)} of {values}, which is not supported; "
        "save it as grey or RGB, with 8 or 16 bits"
    )


def _whole_tiff(path: Path, start: bytes) -> str | None:
    tags = TiffImagePlugin.ImageFileDirectory_v2(start[: 16 if b"+" in start[2:4] else 8])
    with path.open("rb") as file:
        file.seek(tags.next)
        tags.load(file)
    offsets, sizes = (tags[tag] for tag in (_TILES if _TILES[0] in tags else _STRIPS))
    end = max(map(sum, zip(offsets, sizes, strict=True)))
    return tiff_reason(tags) if end <= path.stat().st_size else None


def _deep_jpeg(start: bytes) -> str | None:
    at = 2
    while start[at + 1] not in (0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA, 0xCB, 0xF7):  # A frame's start.
        at += 2 + int.from_bytes(start[at + 2 : at + 4], "big")
    if start[at + 1] == 0xF7:
        return f"it is JPEG-LS, {_CONVERT}"
    bits = start[at + 4]
    return f"it is a {bits}-bit JPEG, which is not supported; save it as PNG" if bits > 8 else None
