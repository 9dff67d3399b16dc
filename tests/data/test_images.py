import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from featherbench import FeatherbenchError, read_image
from featherbench.core.shape import InputShape
from featherbench.data.images import find_images, load_pixels


def distance(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


@pytest.fixture
def scene():
    y, x = np.mgrid[:24, :40]
    return Image.fromarray(np.dstack([6 * x, 10 * y, 255 - 3 * x - 4 * y]).astype(np.uint8))


@pytest.mark.parametrize("suffix", ["JPG", "jpeg", "Png", "bmp", "TIFF", "gif", "webp", "avif"])
def test_each_format_is_found_and_read(tmp_path, scene, suffix):
    scene.save(tmp_path / f"a.{suffix}")
    (path,) = find_images(tmp_path)
    assert read_image(str(path)).mode == "RGB"
    assert distance(read_image(path), scene) < 6


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_an_image_once_as_pillow_does(tmp_path, scene, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    scene.info["exif"] = exif.tobytes()
    scene.save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert distance(read_image(path), ImageOps.exif_transpose(scene)) < 6
    assert 0x0112 not in read_image(path).getexif()


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("1", 1, "png", (255, 255, 255)),
        ("L", 90, "png", (90, 90, 90)),
        ("CMYK", (255, 0, 0, 0), "tif", (0, 255, 255)),
        ("P", (10, 20, 30), "png", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 255), "png", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 0), "png", (255, 255, 255)),
        ("LA", (0, 51), "png", (204, 204, 204)),
        ("I;16", 100 * 257, "png", (100, 100, 100)),
        ("I;16B", 100 * 257, "tif", (100, 100, 100)),
        ("I", 100 * 257, "tif", (100, 100, 100)),
        ("F", 0.2, "tif", (51, 51, 51)),
    ],
)
def test_each_mode_becomes_8_bit_rgb(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (4, 4), colour).save(path := tmp_path / f"a.{suffix}")
    assert read_image(path).getpixel((1, 1)) == expected


@pytest.mark.parametrize("mode", ["P", "L", "I;16"])
def test_a_transparent_colour_becomes_white(tmp_path, mode):
    Image.new(mode, (4, 4), 0).save(path := tmp_path / "a.png", transparency=0)
    assert read_image(path).getpixel((0, 0)) == (255, 255, 255)


def test_values_with_no_known_white_are_refused(tmp_path):
    Image.new("F", (4, 4), 300.0).save(path := tmp_path / "a.tif")
    with pytest.raises(FeatherbenchError, match="outside 0 to 1"):
        read_image(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif", "gif", "webp", "avif"])
def test_a_truncated_file_is_refused(tmp_path, scene, suffix):
    scene.resize((200, 200)).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(FeatherbenchError, match=f"a.{suffix}"):
        read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, scene, side):
    scene.save(path := tmp_path / "a.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(FeatherbenchError, match="limit of 250,000,000 pixels"):
        read_image(path)


def test_a_large_jpeg_stays_close_to_a_plain_resize(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (30, 40, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((2000, 1500)).save(path := tmp_path / "a.jpg")
    plain = Image.open(path).resize((224, 224), Image.Resampling.BICUBIC)
    assert 0 < distance(load_pixels(path, InputShape.of(224)), plain) < 2


def test_only_visible_images_are_found_and_a_link_loop_ends(tmp_path, scene):
    kept = ["a/deep/b.png", "no_suffix"]
    hidden = [".b.png", "._b.png", "__MACOSX/b.png", "a/.ipynb_checkpoints/b.png"]
    for name in kept + hidden:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        scene.save(tmp_path / name, "PNG")
    for name in ("notes.txt", "LICENSE", "Thumbs.db"):
        (tmp_path / name).write_text("BMW photos, and P1 is the first of them")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in kept]


class TestRealFiles:
    @pytest.fixture
    def read(self, unzipped):
        return lambda name: read_image(unzipped("image_formats") / name)

    def test_the_eight_landscapes_are_one_upright_scene(self, read):
        first, *others = (read(f"exif/Landscape_{number}.jpg") for number in range(1, 9))
        assert max(distance(first.reduce(8), other.reduce(8)) for other in others) < 3
        assert distance(first.reduce(8), ImageOps.mirror(first).reduce(8)) > 20

    def test_16_bit_grey_is_scaled_and_not_clipped(self, read):
        assert np.mean(read("pngsuite/basn0g16.png")) == pytest.approx(144, abs=1)

    def test_cmyk_shows_its_rgb_twin(self, read):
        assert distance(read("pillow/pil_sample_cmyk.jpg"), read("pillow/pil_sample_rgb.jpg")) < 5

    def test_every_image_is_found_and_read(self, unzipped):
        root = unzipped("image_formats")
        assert set(find_images(root)) == set(root.rglob("*.*"))
        assert [read_image(path).mode for path in find_images(root)] == ["RGB"] * 56


def test_a_photo_is_padded_with_black_or_cropped_about_its_centre(tmp_path):
    thirds = np.full((40, 120, 3), [255, 0, 0], np.uint8)
    thirds[:, 30:90] = [0, 255, 0]
    Image.fromarray(thirds).save(path := tmp_path / "wide.png")
    padded, cropped = (load_pixels(path, InputShape(20, 24, fit)) for fit in ("pad", "crop"))
    assert padded.any(axis=(1, 2)).tolist() == [False] * 6 + [True] * 8 + [False] * 6
    assert padded[10, [0, 12, -1]].tolist() == [[255, 0, 0], [0, 255, 0], [255, 0, 0]]
    assert (cropped.shape, (cropped == [0, 255, 0]).all()) == ((20, 24, 3), True)


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
@pytest.mark.parametrize("size", [(1, 3000), (3000, 1), (1, 1)])
def test_a_sliver_still_shows(tmp_path, fit, size):
    Image.new("RGB", size, "white").save(path := tmp_path / "sliver.png")
    assert load_pixels(path, InputShape(8, 12, fit)).max() == 255
