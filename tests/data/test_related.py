import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy.spatial.distance import cdist

from featherbench.data.builtin import list_fashion_sample
from featherbench.data.duplicates import describe, distances, signature
from featherbench.data.inspection import inspect_source
from featherbench.data.names import time_in
from featherbench.data.related import capture_time, find_related
from featherbench.data.store import Example
from tests.data.scenes import clip, cropped, panned, parts, recompressed, scenes


def related(images, labels=None, names=None, times=None):
    """With no `names`, the photos' order says nothing."""
    count = len(images)
    names = names or [f"{n}.jpg" for n in np.random.default_rng(0).permutation(count)]
    labels = labels or ["a"] * count
    examples = [Example(f"{k}/{name}", k) for k, name in zip(labels, names, strict=True)]
    return find_related(examples, np.stack([*map(signature, images)]), times or [None] * count)


def numbered(count):
    return [f"IMG_{n:04}.jpg" for n in range(count)]


def runs(count, length):
    return np.arange(count * length).reshape(count, length).tolist()


@pytest.mark.parametrize(
    "edit",
    [
        recompressed,
        ImageOps.mirror,
        lambda image: image.resize((40, 40)),
        lambda image: ImageEnhance.Brightness(image).enhance(1.1),
        *(lambda image, n=n: recompressed(image.rotate(n, expand=True)) for n in (90, 180, 270)),
    ],
)
def test_a_copy_is_joined_to_its_original_and_to_no_other(edit):
    originals = scenes(50, seed=0)
    assert related([*originals, *map(edit, originals[:10])]).sets == [
        [n, 50 + n] for n in range(10)
    ]


def test_a_distance_is_the_least_over_all_turns_and_mirror_images():
    ours, theirs = (np.stack([*map(signature, scenes(20, seed))]) for seed in (1, 2))
    views = [np.rot90(side, n, (1, 2)) for side in (ours, ours[:, ::-1]) for n in range(4)]
    least = np.min([cdist(describe(view), describe(theirs)).diagonal() for view in views], axis=0)
    assert distances(describe(ours), describe(theirs)) == pytest.approx(least, abs=1e-4)


def test_plain_pictures_are_copies_only_in_one_colour():
    plain = [Image.new("RGB", (20, 20), name) for name in ("red", "blue", "red")]
    assert related(plain).sets == [[0, 2]]


def test_images_that_all_look_alike_are_seldom_joined():
    items = list_fashion_sample().items[:1000]
    images = [Image.fromarray(pixels).convert("RGB") for _, pixels in items]
    assert sum(map(len, related(images, [e.label for e, _ in items]).sets)) < 40


@pytest.mark.parametrize(
    "pattern", ["v{clip}_{frame}.jpg", "{at}.jpg", "{frame:03}-of-{clip}.jpg", "{clip}/{frame}.jpg"]
)
def test_no_clip_is_divided_however_its_frames_are_named(pattern):
    rng = np.random.default_rng(0)
    frames = [frame for scene in scenes(16, seed=3) for frame in clip(scene, 12, rng)]
    names = [pattern.format(at=at, clip=at // 12, frame=at % 12) for at in range(192)]
    found = related(frames, ["a"] * 96 + ["b"] * 96, names).sets
    assert all(any(set(rows) <= set(own) for own in found) for rows in runs(16, 12))
    assert len(found) >= 14


def test_slow_frames_are_joined_by_their_pixels_alone():
    frames = [
        scene.resize((96, 72), box=(step / 2, 0, 76 + step / 2, 72))
        for scene in scenes(12, seed=4)
        for step in range(30)
    ]
    assert related(frames, ["a"] * 180 + ["b"] * 180).sets == runs(12, 30)


@pytest.mark.parametrize("singles", [0, 150])
def test_shuffled_frames_are_joined_as_clusters(singles):
    frames = [frame for scene in scenes(16, seed=18) for frame in panned(scene, 6, 2.5)]
    labels = ["" if n % 12 == 5 else "ab"[n // 48] for n in range(96)] + ["a", "b"] * (singles // 2)
    assert related(frames + scenes(singles, seed=19), labels).sets == runs(16, 6)


def test_a_class_of_look_alikes_is_no_cluster():
    frames = [frame for scene in scenes(4, seed=20) for frame in panned(scene, 8, 4)]
    assert related(frames, ["a"] * 16 + ["b"] * 16).sets == []


def test_a_class_of_two_long_bursts_is_cut_into_stretches():
    frames = [frame for scene in scenes(4, seed=5) for frame in panned(scene, 20, 2)]
    times = [600 * (n // 20) for n in range(80)]
    assert related(frames, ["a"] * 40 + ["b"] * 40, numbered(80), times).cut == ["a", "b"]


def test_a_class_of_one_clip_is_cut_into_stretches():
    frames = [
        scene.resize((64, 48), box=(step, 0, 45 + step, 72))
        for scene in scenes(2, seed=5)
        for step in range(50)
    ]
    assert related(frames, ["a"] * 50 + ["b"] * 50, numbered(100)) == (runs(10, 10), ["a", "b"])


@pytest.mark.parametrize("name", ["{} (1)", "{}_small", "web-{}", "{}-edited", "{} copy"])
def test_a_crop_is_joined_to_the_photo_that_it_is_named_after(name):
    originals, stems = scenes(60, seed=6), [f"DSC{7 * n}" for n in range(60)]
    names = [f"{stem}.jpg" for stem in (*stems, *map(name.format, stems[:20]))]
    found = related([*originals, *map(cropped, originals[:20])], names=names)
    assert found.sets == [[n, 60 + n] for n in range(20)]


@pytest.mark.parametrize(
    "names",
    [
        numbered(60),
        ["cat.jpg", *(f"cat ({n}).jpg" for n in range(59))],
        [f"download{n // 2}{' (1)' if n % 2 else ''}.jpg" for n in range(60)],
    ],
)
def test_names_alone_do_not_join_distinct_photos(names):
    assert related(scenes(60, seed=7), names=names).sets == []


@pytest.mark.parametrize("cameras", [1, 2, 6])
@pytest.mark.parametrize("daylight", [False, True])
def test_parts_under_fixed_cameras_stay_apart_all_day(cameras, daylight):
    rng, each = np.random.default_rng(0), 120 // cameras
    light = np.linspace(0.7, 1.1, each) if daylight else None
    shots = [
        shot
        for flawed in (False, True)
        for scene in scenes(cameras, seed=8)
        for shot in parts(scene, each, rng, flawed, light)
    ]
    found = related(shots, ["ok"] * 120 + ["bad"] * 120, numbered(240), list(range(1, 241)))
    assert sum(map(len, found.sets)) < 0.05 * 240


def test_under_a_fixed_camera_copies_and_bursts_are_still_found():
    shots = parts(scenes(1, seed=9)[0], 60, np.random.default_rng(0), flawed=True)
    assert related([*shots, ImageOps.mirror(shots[0])]).sets == [[0, 60]]
    times = [600 * (n // 3) + n % 3 for n in range(60)]
    assert related(shots, times=times).sets == runs(20, 3)
    assert related(shots, times=[5] * 60).sets == []


@pytest.mark.parametrize(("batch", "seconds"), [(30, 0), (30, 2), (10, 1), (3, 1)])
def test_times_alone_do_not_join_distinct_photos(batch, seconds):
    times = [3600 * (n // batch) + seconds * (n % batch) for n in range(90)]
    found = related(scenes(90, seed=13), [k for k in "abc" for _ in range(30)], times=times)
    assert sum(map(len, found.sets)) <= (6 if batch == 3 else 0)


def test_trays_of_parts_under_one_camera_are_no_bursts():
    shots = parts(scenes(1, seed=9)[0], 60, np.random.default_rng(0), flawed=True)
    assert related(shots, times=[600 * (n // 10) + 4 * (n % 10) for n in range(60)]).sets == []


@pytest.mark.parametrize("seconds", [1, 3])
def test_a_burst_is_joined_though_the_view_moves_far(seconds):
    shots = [shot for scene in scenes(24, seed=14) for shot in panned(scene, 3, 12)]
    times = [600 * (n // 3) + seconds * (n % 3) for n in range(72)]
    assert related(shots, times=times).sets == runs(24, 3)


@pytest.mark.parametrize(
    "stem",
    [
        "IMG_20240501_091402",
        "20240501_091402_001",
        "PXL_20240501_091402123.MP",
        "00001IMG_00001_BURST20240501091402123_COVER",
        "Photo 2024-05-01 at 09.14.02 (1)",
        "vlcsnap-2024-05-01-09h14m02s517",
    ],
)
def test_a_name_gives_the_time_that_exif_does_not(tmp_path, stem):
    (image,), exif, file = scenes(1, seed=0), Image.Exif(), tmp_path / f"{stem}.jpg"
    image.save(file)
    assert capture_time(file) == 1714554842
    exif.get_ifd(0x8769)[0x9003] = "2024:05:01 09:14:00"
    image.save(file, exif=exif)
    assert capture_time(file) == 1714554840


@pytest.mark.parametrize("stem", ["IMG-20240501-WA0001", "20241301_091402", "920240501091402"])
def test_other_numbers_are_no_time(stem):
    assert time_in(stem) is None


@pytest.mark.parametrize("pattern", ["video{}_frame{}.jpg", "frame{1}_of_{0}.jpg", "clip{}/{}.jpg"])
def test_frames_that_are_named_so_need_little_likeness_but_some(pattern):
    frames = [frame for scene in scenes(20, seed=16) for frame in panned(scene, 4, 14)]
    names = [pattern.format(n // 4, 30 * (n % 4)) for n in range(80)]
    assert related(frames, names=names).sets == runs(20, 4)
    assert related(scenes(80, seed=17), names=names).sets == []


def test_an_unlabelled_frame_is_related_to_its_labelled_clip_and_a_part_to_no_other():
    rng = np.random.default_rng(0)
    frames = [frame for scene in scenes(12, seed=10) for frame in clip(scene, 6, rng)]
    labels = ["" if n % 6 > 3 else "ab"[n // 36] for n in range(72)]
    assert related(frames, labels, numbered(72)).sets == runs(12, 6)
    shots = parts(scenes(1, seed=11)[0], 90, rng)
    assert related(shots, ["a", "b", ""] * 30).sets == []


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_inspect_reads_bursts_from_the_files_and_lists_every_set(tmp_path, suffix):
    names = [f"{'ab'[n // 9]}/{n:02}.{suffix}" for n in range(18)]
    images = [shot for scene in scenes(5, seed=12) for shot in panned(scene, 3, 12)]
    for n, (name, image) in enumerate(zip(names, images + scenes(3, seed=15), strict=True)):
        exif = Image.Exif()
        when = f"2025:01:0{1 + n // 3} 12:00:0{n % 3}" if n < 15 else "0000:00:00 00:00:00"
        exif.get_ifd(0x8769)[0x9003] = when
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / name, exif=exif.tobytes())
    (tmp_path / names[17]).write_bytes((tmp_path / names[16]).read_bytes())
    expected = [names[n : n + 3] for n in range(0, 15, 3)] + [names[16:]]
    assert inspect_source(tmp_path).near_duplicates == expected
