"""Colour spaces by their published matrices, and ICC profiles of them."""

import struct
from typing import NamedTuple

import numpy as np
from PIL import Image

_Y, _X = np.mgrid[:32, :48]
SCENE = np.dstack([250 - 4 * _X, 40 + 4 * _X + _Y // 2, 40 + 2 * _Y]).astype(np.uint8)


class Space(NamedTuple):
    """`to_xyz` is under D50. With no `gamma`, the curve is sRGB's."""

    to_xyz: list
    gamma: float | None = None


SRGB = Space([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7142]])
P3 = Space([[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]])
ADOBE = Space([[0.6098, 0.2052, 0.1492], [0.3111, 0.6257, 0.0632], [0.0195, 0.0609, 0.7448]], 2.2)
PROPHOTO = Space([[0.7977, 0.1352, 0.0313], [0.2880, 0.7119, 0.0001], [0, 0, 0.8252]], 1.8)


def linear(pixels, gamma=None):
    share = np.asarray(pixels) / 255
    if gamma:
        return share**gamma
    return np.where(share <= 0.04045, share / 12.92, ((share + 0.055) / 1.055) ** 2.4)


def encoded(pixels, space):
    """The image that shows these sRGB pixels in another space."""
    light = linear(pixels) @ np.linalg.solve(space.to_xyz, SRGB.to_xyz).T
    levels = np.interp(light, linear(np.arange(256), space.gamma), np.arange(256))
    return Image.fromarray(np.rint(levels).astype(np.uint8))


def icc(kind, **tags):
    """A profile of version 2. `kind` is its class, its space and its connection space."""
    content = bytearray(132 + 12 * len(tags))
    content[8:9], content[12:24], content[36:40], content[131] = b"\2", kind, b"acsp", len(tags)
    for at, (name, tag) in enumerate(tags.items()):
        struct.pack_into(">4sII", content, 132 + 12 * at, name.encode(), len(content), len(tag))
        content += tag
    struct.pack_into(">I", content, 0, len(content))
    return bytes(content)


def rgb_profile(space):
    curve = np.rint(linear(np.arange(256), space.gamma) * 65535).astype(">u2").tobytes()
    tags = {f"{band}TRC": b"curv" + struct.pack(">4xI", 256) + curve for band in "rgb"}
    for band, column in zip("rgb", np.transpose(space.to_xyz), strict=True):
        tags[f"{band}XYZ"] = b"XYZ " + bytes(4) + np.rint(column * 65536).astype(">i4").tobytes()
    return icc(b"mntrRGB XYZ ", **tags)
