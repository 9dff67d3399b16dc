"""From the colour space that a file states to sRGB, with Pillow's LittleCMS."""

import io
import re
import struct
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

# The x and y of white, red, green and blue, in the order of PNG's cHRM.
Primaries = tuple[float, ...]

_D65 = (0.3127, 0.329)
_SRGB_PRIMARIES = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_ADOBE_RGB = (*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06), 563 / 256
# The codes of ITU-T H.273, which HEIC, AVIF and PNG may give in place of a profile.
_CODED_PRIMARIES = {
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # DCI-P3
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # Display P3
}
_CODED_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
# Pillow passes on neither AVIF's codes nor PNG's.
_CODES_IN = {"AVIF": rb"\0\0\0\x13colrnclx\0(.)\0(.)", "PNG": rb"\0\0\0\x04cICP(.)(.)"}
_HEADER_BYTES = 4096

_D50 = (0.9642, 1, 0.8249)
_BRADFORD = ((0.8951, 0.2664, -0.1614), (-0.7502, 1.7135, 0.0367), (0.0389, -0.0685, 1.0296))
_ICC_SPACES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
# In levels of 255. The many profiles that call themselves sRGB differ by their rounding.
_MEAN_ROUNDING = 1
_LEAST_CONTRAST = 100


def in_srgb(plain: Image.Image, loaded: Image.Image, file: Image.Image) -> Image.Image:
    """Convert ``plain``, which is ``loaded`` as RGB, from the colour space that ``file`` states.

    It comes back itself if that is sRGB, or is not stated, is broken or does not suit the pixels.
    """
    profile = _stated_profile(file)
    if not profile or not (transform := _srgb_transform(profile)):
        return plain
    if transform.input_mode == "CMYK":
        return transform.apply(loaded) if loaded.mode == "CMYK" else plain
    if loaded.mode == "CMYK":
        return plain
    if transform.input_mode == "RGB":
        return transform.apply(plain)
    if Image.getmodebase(loaded.mode) != "L" and np.ptp(np.asarray(plain), axis=2).any():
        return plain
    return plain.point(_grey_ramp(transform).T.ravel().tolist())


def _stated_profile(file: Image.Image) -> bytes | None:
    if isinstance(embedded := file.info.get("icc_profile"), bytes) and embedded:
        return embedded
    code, curve = _colour_codes(file)
    if code in _CODED_PRIMARIES:
        return _matrix_profile(_CODED_PRIMARIES[code], _CODED_GAMMAS.get(curve))
    # Many programs write a PNG's gamma without meaning it, so it counts only with other primaries.
    own = file.info.get("chromaticity", ())
    if len(own) == 8 and "srgb" not in file.info and not np.allclose(own, _SRGB_PRIMARIES, 0, 0.01):
        gamma = file.info.get("gamma")
        with suppress(np.linalg.LinAlgError, ValueError, OverflowError, struct.error):
            return _matrix_profile(tuple(own), 1 / gamma if gamma else None)
    return _matrix_profile(*_ADOBE_RGB) if _is_cameras_adobe_rgb(file) else None


def _colour_codes(file: Image.Image) -> tuple[int, int]:
    """Return the codes of a file's primaries and of its curve, or zeros."""
    if codes := file.info.get("nclx_profile"):
        return codes["color_primaries"], codes["transfer_characteristics"]
    if pattern := _CODES_IN.get(str(file.format)):
        with suppress(OSError), Path(getattr(file, "filename", "")).open("rb") as content:
            if found := re.search(pattern, content.read(_HEADER_BYTES), re.DOTALL):
                return ord(found[1]), ord(found[2])
    return 0, 0


def _is_cameras_adobe_rgb(file: Image.Image) -> bool:
    """Say whether EXIF marks Adobe RGB, as cameras do that embed no profile."""
    if not file.info.get("exif"):
        return False
    with suppress(Exception):  # A tag is absent, or Pillow raises on damaged metadata.
        if b"R03" not in file.info["exif"]:  # Far quicker than parsing it.
            return False
        exif = file.getexif()
        uncalibrated = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ColorSpace] == 0xFFFF
        index = exif.get_ifd(ExifTags.IFD.Interop)[ExifTags.Interop.InteropIndex]
        return bool(uncalibrated and index == "R03")
    return False


@lru_cache(maxsize=32)
def _srgb_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Build a profile's transform, unless it would change nothing or would wreck the picture."""
    if not (mode := _ICC_SPACES.get(profile[16:20])):
        return None
    try:
        srgb = ImageCms.createProfile("sRGB")
        # Optimized, LittleCMS is several levels out in the shadows of a grey profile.
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=flags)
    except ImageCms.PyCMSError:
        return None
    dark, middle, light = _grey_ramp(transform)[[0, 128, 255]].astype(int)
    if (light - dark).min() < _LEAST_CONTRAST or not ((dark < middle) & (middle < light)).all():
        return None
    cube = np.mgrid[:256:17, :256:17, :256:17].reshape(3, 1, -1).T
    probe = Image.fromarray(cube.astype(np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).mean() > _MEAN_ROUNDING else None


def _grey_ramp(transform: ImageCms.ImageCmsTransform) -> NDArray[np.uint8]:
    """Return what a transform makes of each level from black to white, as [256, 3]."""
    ramp = Image.frombytes("L", (256, 1), bytes(range(256))).convert(transform.input_mode)
    return np.asarray(transform.apply(ramp))[0]


@lru_cache(maxsize=32)
def _matrix_profile(primaries: Primaries, gamma: float | None) -> bytes:
    """Write an ICC profile, which Pillow cannot. With no ``gamma``, the curve is sRGB's."""
    x, y = np.reshape(primaries, (4, 2)).T
    xyz, cones = np.array([x, y, 1 - x - y]), np.array(_BRADFORD)
    with np.errstate(all="ignore"):
        white, colours = xyz[:, 0] / y[0], xyz[:, 1:]
        to_d50 = np.linalg.solve(cones, np.diag((cones @ _D50) / (cones @ white)) @ cones)
        matrix = to_d50 @ (colours * np.linalg.solve(colours, white))

    def numbers(kind: bytes, *values: float) -> bytes:
        return kind + b"".join(struct.pack(">i", round(65536 * value)) for value in values)

    shape = (gamma, 1, 0, 0, 0) if gamma else (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
    tags = {b"wtpt": numbers(b"XYZ \0\0\0\0", *_D50)}
    for band, column in zip((b"r", b"g", b"b"), matrix.T, strict=True):
        tags[band + b"XYZ"] = numbers(b"XYZ \0\0\0\0", *column)
        tags[band + b"TRC"] = numbers(b"para\0\0\0\0\0\3\0\0", *shape)
    index, at = b"", 132 + 12 * len(tags)
    for name, tag in tags.items():
        index += struct.pack(">4sII", name, at, len(tag))
        at += len(tag)
    header = struct.pack(">I4xI12s12x4s88xI", at, 4 << 24, b"mntrRGB XYZ ", b"acsp", len(tags))
    return header + index + b"".join(tags.values())
