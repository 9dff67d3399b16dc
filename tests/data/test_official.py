"""The official formats, as small archives served on loopback."""

import hashlib
import pickle
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from featherbench import FeatherbenchError
from featherbench.data import builtin
from featherbench.data.builtin import DOWNLOADS, Download, download


def md5(path):
    return hashlib.md5(Path(path).read_bytes()).hexdigest()


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """`serve(name, archive)` makes a file in tmp_path the official download of a dataset."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(builtin, "RETRIES", 0)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def publish(name, archive):
            url = f"http://127.0.0.1:{server.server_port}/{Path(archive).name}"
            monkeypatch.setitem(DOWNLOADS, name, Download(url, md5(archive)))

        yield publish
        server.shutdown()


def write_cifar(folder, edition):
    """Write an edition's files with ten images each, and return their checksums."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for name in edition.md5:
        content = {
            "data": rng.integers(0, 256, (10, 3072), dtype=np.uint8),
            "coarse_labels": [0] * 10,
            edition.labels_key: rng.permutation([0, 1] * 5).tolist(),
        }
        meta = {edition.names_key: ["zebra", "ant"]}
        (folder / name).write_bytes(pickle.dumps(meta if name == edition.meta else content, 2))
    return {name: md5(folder / name) for name in edition.md5}


@pytest.mark.parametrize("edition", ["CIFAR10", "CIFAR100"])
def test_cifar_matches_torchvision_from_every_source(
    run_stages, serve, tmp_path, monkeypatch, edition
):
    from torchvision import datasets

    theirs, ours, name = getattr(datasets, edition), getattr(builtin, edition), edition.lower()
    assert DOWNLOADS[name] == Download(theirs.url, theirs.tgz_md5)
    meta = [theirs.meta["filename"], theirs.meta["md5"]]
    assert ours.md5 == dict([meta, *theirs.train_list, *theirs.test_list])

    folder = tmp_path / "root" / theirs.base_folder
    monkeypatch.setattr(builtin, edition, replace(ours, md5=write_cifar(folder, ours)))
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    train, test = (theirs(folder.parent, train=flag) for flag in (True, False))
    archive = shutil.make_archive(tmp_path / name, "gztar", folder.parent, folder.name)
    serve(name, archive)
    for path in (None, archive, folder, folder.parent):
        store, rows = run_stages(path, name=name, size=224)
        assert (store.images == np.concatenate([train.data, test.data])).all()
        names = [train.classes[label] for label in train.targets + test.targets]
        assert [store.info.classes[label] for label in store.labels] == names
        assert [store.ids[row] for row in rows["test"]] == [f"test/{i:05}" for i in range(10)]


def test_a_pickle_with_another_checksum_is_never_loaded(run_stages, tmp_path, monkeypatch):
    write_cifar(tmp_path / "cifar", builtin.CIFAR10)
    monkeypatch.setattr(builtin.pickle, "loads", lambda *_, **__: pytest.fail("unpickled"))
    with pytest.raises(FeatherbenchError, match=r"batches\.meta does not have the official"):
        run_stages(tmp_path / "cifar")


def test_tiny_imagenet_takes_its_test_labels_from_the_annotations(run_stages, serve, tmp_path):
    root = tmp_path / "tiny-imagenet-200"
    shades = {f"train/n{k}/images/n{k}_{i}.JPEG": 100 * k + 8 * i for k in (1, 2) for i in range(5)}
    shades |= {"val/images/val_0.JPEG": 250, "val/images/val_1.JPEG": 150}
    for name, shade in (shades | {"test/images/test_0.JPEG": 0}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(shade).integers(0, 256, (4, 4), np.uint8)
        noise[0, 0] = shade  # Plain pictures would all be near-copies.
        Image.fromarray(noise).resize((64, 64), Image.Resampling.NEAREST).save(root / name)
    (root / "wnids.txt").write_text("n2\nn1\n")
    (root / "train/n1/n1_boxes.txt").write_text("n1_0.JPEG\t0\t0\t9\t9\n")
    (root / "val/val_annotations.txt").write_text(
        "val_0.JPEG\tn2\t0\t0\t9\t9\nval_1.JPEG\tn1\t0\t0\t9\t9\n"
    )
    serve("tiny_imagenet", shutil.make_archive(root, "zip", tmp_path, root.name))
    store, rows = run_stages(name="tiny_imagenet", size=224)
    assert store.images.shape == (12, 64, 64, 3)
    assert (store.labels == (store.images[:, 0, 0, 0] > 175)).all()
    assert [store.ids[row] for row in rows["test"]] == list(shades)[-2:]
    assert store.info.classes == ["n1", "n2"]
    assert store.info.derived_from_imagenet


@pytest.mark.parametrize("cause", ["404", "wrong checksum"])
def test_a_failed_download_says_how_to_supply_it_and_leaves_nothing(serve, tmp_path, cause):
    archive = tmp_path / "official.tar.gz"
    archive.write_bytes(b"whole")
    serve("cifar10", archive)
    archive.unlink() if cause == "404" else archive.write_bytes(b"who")
    with pytest.raises(FeatherbenchError, match=rf"official\.tar\.gz: .*{cause}") as raised:
        download("cifar10", tmp_path / "cache")
    assert "datasets.cifar10.path" in str(raised.value)
    assert list((tmp_path / "cache").iterdir()) == []

    by_hand = tmp_path / "cache" / archive.name
    assert str(by_hand) in str(raised.value)
    by_hand.write_bytes(b"whole")
    assert download("cifar10", tmp_path / "cache") == by_hand


@pytest.mark.parametrize(
    ("name", "shape", "classes", "counts"),
    [
        ("cifar10_subset", (3000, 32, 32, 3), 10, [1800, 200, 1000]),
        ("cifar100_subset", (1400, 32, 32, 3), 100, [900, 100, 400]),
        ("tiny_imagenet_subset", (1400, 64, 64, 3), 20, [900, 100, 400]),
    ],
)
def test_the_real_subsets_have_their_known_counts(
    run_stages, real_data, name, shape, classes, counts
):
    store, rows = run_stages(real_data / f"{name}.zip", size=224)
    assert (store.images.shape, len(store.info.classes)) == (shape, classes)
    assert [len(part) for part in rows.values()] == counts
