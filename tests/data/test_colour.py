"""Files in other colour spaces, made from the standards' matrices and with no colour library."""

import struct

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from featherbench import read_image
from featherbench.core.shape import InputShape
from featherbench.data.images import decode_with_plain, load_pixels, upright_rgb
from tests.data.spaces import ADOBE, P3, PROPHOTO, SCENE, encoded, icc, linear, rgb_profile


def distance(image, expected=SCENE):
    return np.abs(np.asarray(image, float) - expected).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
@pytest.mark.parametrize("space", [P3, PROPHOTO], ids=["p3", "prophoto"])
def test_an_embedded_profile_is_applied(tmp_path, suffix, space):
    stored, path = encoded(SCENE, space), tmp_path / f"a.{suffix}"
    stored.info["icc_profile"] = rgb_profile(space)
    if suffix == "heic":
        pillow_heif.from_pillow(stored).save(path, quality=100, chroma=444)
    else:
        best = {"jpg": {"quality": 100, "subsampling": 0}, "webp": {"lossless": True}}
        best["avif"] = {"quality": 100, "subsampling": "4:4:4"}
        stored.save(path, icc_profile=stored.info["icc_profile"], **best.get(suffix, {}))
    assert distance(read_image(path)) < 2 < 6 < distance(stored)
    assert distance(upright_rgb(stored)) < 1


def test_a_palette_and_transparency_keep_their_profile(tmp_path):
    stored, profile = encoded(SCENE[:8, :8], PROPHOTO), rgb_profile(PROPHOTO)
    stored.quantize(64).save(tmp_path / "palette.png", icc_profile=profile)
    assert distance(read_image(tmp_path / "palette.png"), SCENE[:8, :8]) < 2
    stored.putalpha(Image.fromarray(np.tile(np.uint8([0, 255]), (8, 4))))
    stored.save(tmp_path / "clear.png", icc_profile=profile)
    read = np.asarray(read_image(tmp_path / "clear.png"))
    assert distance(read[:, 1::2], SCENE[:8, 1:8:2]) < 2
    assert (read[:, ::2] == 255).all()


@pytest.mark.parametrize("mode", ["L", "RGB", "I;16"])
def test_linear_grey_gets_the_srgb_curve(tmp_path, mode):
    shown = np.arange(64, 256, dtype=np.uint8).reshape(12, 16)
    if mode == "I;16":
        stored = Image.fromarray(np.rint(linear(shown) * 65535).astype(np.uint16))
    else:
        stored = Image.fromarray(np.rint(linear(shown) * 255).astype(np.uint8)).convert(mode)
    profile = icc(b"mntrGRAYXYZ ", kTRC=b"curv" + bytes(8))
    stored.save(path := tmp_path / "a.png", icc_profile=profile)
    assert distance(read_image(path), shown[..., None]) < 0.6


def test_cmyk_shows_the_inks_of_its_profile(tmp_path):
    # Each ink darkens and tints: cyan is Lab (55, -30, -30), where the plain formula gives L = 91.
    inks = np.array([[-45, -30, -30], [-50, 70, 0], [-10, 0, 80], [-85, 0, 0]])
    corners = (np.indices([2] * 4).reshape(4, -1).T @ inks + [100, 0, 0]) * [2.55, 1, 1]
    table = np.rint(corners + np.array([0, 128, 128])).clip(0, 255).astype(np.uint8).tobytes()
    identity = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() * 65536))
    ramp = bytes(range(256))
    lut = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + 4 * ramp + table + 3 * ramp
    stored = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    stored.save(path := tmp_path / "a.tif", icc_profile=icc(b"prtrCMYKLab ", A2B0=lut))
    assert read_image(path).getpixel((0, 0)) == pytest.approx((0, 147, 183), abs=3)


def test_spaces_that_are_named_without_a_profile(tmp_path):
    p3, adobe = encoded(SCENE, P3), encoded(SCENE, ADOBE)
    codes = {"color_primaries": 12, "transfer_characteristics": 13, "matrix_coefficients": 6}
    pillow_heif.from_pillow(p3).save(tmp_path / "codes.heic", quality=100, chroma=444, **codes)

    p3.save(avif := tmp_path / "codes.avif", quality=100, subsampling="4:4:4")
    before, box, after = avif.read_bytes().partition(b"colrnclx")
    avif.write_bytes(before + box + b"\0\x0c\0\x0d" + after[4:])

    coded, own = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    coded.add(b"cICP", bytes([12, 13, 0, 1]))
    p3.save(tmp_path / "codes.png", pnginfo=coded)
    own.add(b"gAMA", struct.pack(">I", 45471))
    own.add(b"cHRM", struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000))
    adobe.save(tmp_path / "primaries.png", pnginfo=own)

    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    adobe.save(tmp_path / "camera.jpg", exif=exif, quality=100, subsampling=0)

    assert min(distance(p3), distance(adobe)) > 6
    assert {path.name for path in tmp_path.iterdir() if distance(read_image(path)) > 2} == set()


@pytest.mark.parametrize(
    "profile",
    [
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        b"no profile at all",
        rgb_profile(P3)[:200],
        rgb_profile(P3._replace(to_xyz=np.zeros((3, 3)))),
        rgb_profile(P3._replace(gamma=0.001)),
        icc(b"mntrGRAYXYZ ", kTRC=b"curv" + bytes(8)),
        ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes(),
    ],
    ids=["srgb", "text", "cut", "black", "white", "grey", "lab"],
)
def test_an_srgb_broken_or_unsuited_profile_changes_nothing(tmp_path, profile):
    Image.fromarray(SCENE).save(path := tmp_path / "a.png", icc_profile=profile)
    decoded, plain = decode_with_plain(path)
    assert decoded.image is plain
    assert distance(plain) == 0


def test_the_files_own_values_can_still_be_had(tmp_path):
    stored = encoded(SCENE, PROPHOTO)
    stored.save(path := tmp_path / "a.png", icc_profile=rgb_profile(PROPHOTO))
    assert decode_with_plain(path)[1].tobytes() == stored.tobytes()
    assert distance(load_pixels(path, InputShape(32, 48, to_srgb=False)), np.asarray(stored)) == 0
