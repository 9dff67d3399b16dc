import io

import numpy as np
from PIL import Image

from featherbench.data.images import load_pixels
from featherbench.inference.bundle import Fingerprints, load_bundle, open_bundle


def scenes(count, seed):
    cells = np.random.default_rng(seed).integers(40, 200, (count, 12, 12, 3), dtype=np.uint8)
    return [np.asarray(Image.fromarray(each).resize((64, 64))) for each in cells]


def recompressed(pixels):
    Image.fromarray(pixels).resize((96, 80)).save(file := io.BytesIO(), "jpeg", quality=80)
    return np.asarray(Image.open(file))


def test_copies_are_known_and_other_photos_are_not():
    train, val = scenes(200, 0), scenes(5, 1)
    known = Fingerprints.of(train, val)
    assert len(known.train) < 23 * len(train)
    assert known.find(val + scenes(200, 2)) == ["val"] * 5 + [None] * 200
    for change in (recompressed, np.fliplr, lambda pixels: pixels + 30):
        assert known.find([change(each) for each in train[:20]]) == ["train"] * 20


def test_plain_pictures_of_different_colours_are_not_copies():
    red, blue, grey = (np.full((8, 8, 3), rgb, np.uint8) for rgb in ((200, 0, 0), (0, 0, 200), 90))
    assert Fingerprints.of([red], [grey]).find([red, blue]) == ["train", None]


def test_a_bundle_knows_its_training_and_validation_files(small_study, small_bundle):
    shape, files = open_bundle(small_bundle).shape, (small_study.root / "images").rglob("*.png")
    known = load_bundle(small_bundle).fingerprints
    found = known.find([load_pixels(f, shape) for f in sorted(files)])
    assert found == ["train", "val", None] * 30
