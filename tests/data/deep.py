"""TIFF and PNG files of kinds that Pillow does not write, made byte by byte."""

import struct
import zlib

import numpy as np
from PIL import Image


def write_tiff(path, values, photometric=1, *, order="<", bits=None, planar=False, zipped=False):
    """`values` is [height, width] or [height, width, bands]. `bits` packs them tighter."""
    values = np.atleast_3d(values)
    height, width, bands = values.shape
    planes = [values[..., band] for band in range(bands)] if planar else [values]
    if bits:
        spread = [p.reshape(height, -1, 1) >> np.arange(bits)[::-1] & 1 for p in planes]
        strips = [np.packbits(each.reshape(height, -1), axis=1).tobytes() for each in spread]
    else:
        strips = [p.astype(values.dtype.newbyteorder(order)).tobytes() for p in planes]
    strips = [zlib.compress(strip) for strip in strips] if zipped else strips
    sizes = [len(strip) for strip in strips]
    tags = {
        256: [width],
        257: [height],
        258: [bits or 8 * values.itemsize] * bands,
        259: [8 if zipped else 1],
        262: [] if photometric is None else [photometric],
        273: np.cumsum([8, *sizes[:-1]]).tolist(),
        277: [bands],
        278: [height],
        279: sizes,
        284: [2 if planar else 1],
        338: [0] * (bands - (3 if photometric == 2 else 1)),
        339: ["uif".index(values.dtype.kind) + 1] * bands,
    }
    body, entries = b"".join(strips), []
    body += bytes(len(body) % 2)
    for tag, numbers in ((tag, numbers) for tag, numbers in tags.items() if numbers):
        packed = struct.pack(f"{order}{len(numbers)}H", *numbers)
        if len(packed) > 4:
            packed, body = struct.pack(f"{order}I", 8 + len(body)), body + packed
        entries.append(struct.pack(f"{order}HHI4s", tag, 3, len(numbers), packed))
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    count = struct.pack(f"{order}H", len(entries))
    path.write_bytes(head + body + count + b"".join(entries) + bytes(4))
    return path


def write_png16(path, values):
    """Grey, grey with alpha, RGB or RGBA, by the number of bands."""
    values = np.atleast_3d(values).astype(">u2")
    height, width, bands = values.shape
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", width, height, 16, [0, 4, 2, 6][bands - 1]),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in values)),
        b"IEND": b"",
    }
    framed = (
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def deepen(root, scale=4095 / 255, offset=0):
    """Save each PNG under `root` again as 16-bit RGB with the same picture."""
    for path in root.rglob("*.png"):
        write_png16(path, np.rint(np.asarray(Image.open(path), float) * scale) + offset)
    return root
