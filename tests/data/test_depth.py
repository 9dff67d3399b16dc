import re

import numpy as np
import pytest
from PIL import Image

from featherbench import FeatherbenchError, read_image
from featherbench.core.shape import InputShape
from featherbench.data.bit_depth import Span
from featherbench.data.images import decode_with_plain, load_pixels
from featherbench.data.inspection import inspect_source
from featherbench.data.levels import find_levels, range_warnings
from featherbench.data.scan import levels_of
from featherbench.data.store import DatasetInput
from tests.data.deep import write_png16, write_tiff

COLOUR = np.random.default_rng(0).integers(0, 256, (10, 14, 3))
GREY = COLOUR[..., 0]
ORDERS = pytest.mark.parametrize("order", "<>")
ZIPPED = pytest.mark.parametrize("zipped", [False, True])


def spread(picture, white, dtype, black=0):
    values = black + picture * ((white - black) / 255)
    return (values if np.dtype(dtype).kind == "f" else np.rint(values)).astype(dtype)


def shows(pixels, picture):
    return (np.asarray(pixels) == np.atleast_3d(picture)).all()


def levelled(path, black, white):
    return load_pixels(path, InputShape(10, 14, levels=(black, white)))


@ORDERS
@ZIPPED
@pytest.mark.parametrize("photometric", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "bits", "white"), [("u1", 8, 255), ("u2", 12, 4095), ("u2", 0, 65535), ("f4", 0, 1)]
)
def test_grey_tiff_follows_its_declared_depth_and_polarity(
    tmp_path, order, zipped, photometric, dtype, bits, white
):
    values = spread(GREY, white, dtype)
    path = write_tiff(tmp_path / "a", values, photometric, order=order, bits=bits, zipped=zipped)
    assert shows(read_image(path), GREY if photometric else 255 - GREY)


def test_deep_grey_that_names_no_polarity_is_not_inverted(tmp_path):
    assert shows(read_image(write_tiff(tmp_path / "a", spread(GREY, 65535, "u2"), None)), GREY)


@ORDERS
@ZIPPED
@pytest.mark.parametrize("planar", [False, True])
def test_16_bit_colour_tiff_is_read_in_each_arrangement(tmp_path, order, zipped, planar):
    values = (COLOUR * 256 + 7).astype("u2")
    path = write_tiff(tmp_path / "a", values, 2, order=order, planar=planar, zipped=zipped)
    assert shows(read_image(path), COLOUR)


@ORDERS
@ZIPPED
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [("i1", -128, 127), ("i2", -1024, 3071), ("i4", 0, 10**6), ("f4", -1, 1), ("f4", 0, 255)],
)
def test_values_outside_the_range_are_refused_until_levels_are_set(
    tmp_path, order, zipped, dtype, black, white
):
    path = write_tiff(tmp_path / "a", spread(GREY, white, dtype, black), order=order, zipped=zipped)
    with pytest.raises(FeatherbenchError, match=r"values run from .* white_level"):
        read_image(path)
    assert shows(levelled(path, black, white), GREY)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_levels_keep_the_low_bits_of_a_16_bit_png(tmp_path, bands):
    picture = COLOUR if bands > 2 else GREY
    alpha = np.full((10, 14, 1 - bands % 2), 65535)
    path = write_png16(tmp_path / "a", np.dstack([spread(picture, 1023, "u2"), alpha]))
    assert shows(levelled(path, 0, 1023), picture)


@ORDERS
@pytest.mark.parametrize("how", [{}, {"zipped": True}, {"planar": True}])
def test_levels_keep_the_low_bits_of_a_colour_tiff(tmp_path, order, how):
    path = write_tiff(tmp_path / "a", spread(COLOUR, 31000, "u2", 29000), 2, order=order, **how)
    assert shows(levelled(path, 29000, 31000), COLOUR)


def test_levels_are_stored_values_so_inversion_comes_after_them(tmp_path):
    path = write_tiff(tmp_path / "a", spread(GREY, 4095, "u2"), photometric=0)
    assert shows(levelled(path, 0, 4095), 255 - GREY)


@pytest.mark.parametrize(("white", "factor"), [(4095, 1), (0.5, 1), (85, 3)])
def test_levels_scale_an_8_bit_file_only_if_they_fit_it(tmp_path, white, factor):
    Image.fromarray(COLOUR.astype("u1")).save(path := tmp_path / "a.png")
    assert shows(levelled(path, 0, white), np.minimum(COLOUR * factor, 255))


def test_nan_is_refused_with_or_without_levels(tmp_path):
    path = write_tiff(tmp_path / "a", np.where(GREY > 9, 0.5, np.nan).astype("f4"))
    for read in (read_image, lambda path: levelled(path, 0, 1)):
        with pytest.raises(FeatherbenchError, match="NaN"):
            read(path)


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([Span(3, 4000, 65535)] * 9, (0, 4095)),
        ([Span(0, 900, 65535)] * 19 + [Span(0, 65535, 65535)], (0, 1023)),
        ([Span(29000, 31000, 65535)], (29000, 31000)),
        ([Span(0, 0.05, 1)], (0, 0.05)),
        ([Span(0, 255, 255)] * 9 + [Span(0, 4095, 65535)] * 2, (0, 4095)),
        ([Span(0, 255, 255), Span(0, 100, 65535)], (0, 255)),
        ([Span(0, 15, 255)], None),
        ([Span(0, 1, 1)] * 19 + [Span(0, 255, 1)], None),
        ([Span(0, 1, 1), Span(0, 4095, 65535)], None),
        ([Span(9, 9, 65535)], None),
    ],
)
def test_levels_are_found_where_one_pair_suits_every_kind_of_file(spans, expected):
    assert find_levels(spans) == expected


def test_dark_8_bit_images_get_advice():
    (warning,) = range_warnings([Span(0, 15, 255)], None, "scans")
    assert re.search("stop at 15 of 255.*white_level to 15 ", warning)


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [("u2", 0, 1023), ("u2", 0, 4095), ("u2", 0, 16383), ("i2", -1024, 3071), ("f4", 0, 255)],
)
def test_prepare_applies_and_records_the_levels_by_itself(
    tmp_path, layout, run_stages, dtype, black, white
):
    pictures = np.random.default_rng(1).integers(0, 256, (12, 16, 16))
    pictures[:, 0, :2] = 0, 255
    for at, picture in enumerate(pictures):
        (folder := tmp_path / "scans" / "ab"[at // 6]).mkdir(parents=True, exist_ok=True)
        write_tiff(folder / f"{at:02}.tif", spread(picture, white, dtype, black))
    store, _ = run_stages(tmp_path / "scans")
    assert (store.images == pictures[..., None]).all()
    assert levels_of(store.info.source) == (black, white)
    assert store.info.asked == DatasetInput.load(layout.dataset_input("photos"))
    assert run_stages(tmp_path / "scans")[0].info == store.info
    assert not inspect_source(tmp_path / "scans").problems


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize(
    ("black", "white", "where", "value", "expected"),
    [
        (0, 1023, np.s_[5, 5], 65535, (0, 1023)),
        (0, 16383, np.s_[:, 5], 65535, (0, 16383)),
        (29696, 30719, np.s_[5, 5], 0, (29696, 30719)),
        (0, 1023, np.s_[5:7, 5:7], 65535, None),  # A bright spot is no fault.
    ],
)
def test_stuck_pixels_do_not_hide_the_levels(tmp_path, bands, black, white, where, value, expected):
    values = spread(np.tile(np.linspace(0, 255, 16), (16, 1)), white, "u2", black)
    values[where] = value
    write_png16(path := tmp_path / "a.png", np.dstack([values] * bands))
    assert find_levels([decode_with_plain(path, InputShape.of(16))[0].span]) == expected


def test_some_dark_images_in_a_full_range_get_none():
    for full in (1, 255, 4095, 65535):
        spans = [Span(0, full / 20, full)] * 5 + [Span(0, full * 0.8, full)] * 5
        assert not list(range_warnings(spans, None, "scans"))
        assert find_levels(spans) is None
