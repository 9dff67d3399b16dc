import io
import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from featherbench import FeatherbenchError, read_image
from featherbench.data.images import find_images
from tests.data.deep import write_tiff

_Y, _X = np.mgrid[:64, :96]
SCENE = np.dstack([2 * _X, 4 * _Y, 255 - _X - 2 * _Y]).astype(np.uint8)


def distance(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def write_heic(path, orientation=1, deep=False):
    """The turn is in the container and again in EXIF, as a phone writes it."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    mode, values = ("RGB;16", SCENE.astype("<u2") * 257) if deep else ("RGB", SCENE)
    photo = pillow_heif.from_bytes(mode, (96, 64), values.tobytes())
    photo.info["exif"] = exif.tobytes()
    photo.save(path, quality=95)
    return path


def reason(path):
    with pytest.raises(FeatherbenchError) as raised:
        read_image(path)
    return raised.value.reason


@pytest.mark.parametrize(("orientation", "deep"), [(1, False), (3, False), (6, True), (7, False)])
def test_heic_is_read_upright_at_8_or_10_bits(tmp_path, orientation, deep):
    path = write_heic(tmp_path / "IMG_1.HEIC", orientation, deep)
    assert pillow_heif.open_heif(path).info["bit_depth"] == (10 if deep else 8)
    assert (b"irot" in path.read_bytes() or b"imir" in path.read_bytes()) or orientation == 1
    expected = Image.fromarray(SCENE)
    expected.getexif()[0x0112] = orientation
    assert distance(read_image(path), ImageOps.exif_transpose(expected)) < 3


def test_heic_is_told_by_its_content(tmp_path):
    whole = write_heic(tmp_path / "a.heic").read_bytes()
    for name in ("b.jpg", "c"):
        (tmp_path / name).write_bytes(whole)
    assert [read_image(path).size for path in find_images(tmp_path)] == [(96, 64)] * 3
    (tmp_path / "a.heic").write_bytes(whole[:-100])
    assert "cannot be decoded" in reason(tmp_path / "a.heic")


def test_without_the_extra_the_reason_says_what_to_install(tmp_path, monkeypatch):
    path = write_heic(tmp_path / "a.jpg")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "pip install pillow-heif" in reason(path)


@pytest.mark.parametrize(
    ("bands", "dtype", "how", "named"),
    [
        (3, "f4", {"photometric": 2}, "3 bands of 32-bit float RGB"),
        (1, "f8", {"order": ">"}, "1 band of 64-bit float grey"),
        (1, "u2", {"bits": 14}, "14-bit grey"),
        (5, "u2", {}, "5 bands"),
        (5, "u2", {"planar": True}, "5 bands"),
        (13, "u1", {"zipped": True}, "13 bands"),
    ],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_sound_tiff_that_cannot_be_decoded_is_described(tmp_path, bands, dtype, how, named):
    path = write_tiff(tmp_path / "a.tif", np.ones((8, 8, bands), dtype), **how)
    assert named in reason(path)
    assert "damaged" not in reason(path)
    path.write_bytes(path.read_bytes()[:40])
    assert "damaged" in reason(path)


@pytest.mark.parametrize(
    ("kind", "named"), [("JPEG2000", "JPEG 2000"), ("PDF", "PDF"), ("ICO", "icon"), ("QOI", "QOI")]
)
def test_another_format_under_a_familiar_suffix_is_named(tmp_path, kind, named):
    Image.fromarray(SCENE).save(path := tmp_path / "a.jpg", kind)
    assert named in reason(path)


def test_a_12_bit_jpeg_and_a_pointer_file_are_named(tmp_path):
    Image.fromarray(SCENE).save(content := io.BytesIO(), "JPEG")
    deep = content.getvalue().replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c")
    (path := tmp_path / "a.jpg").write_bytes(deep)
    assert "12-bit JPEG" in reason(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in reason(path)
