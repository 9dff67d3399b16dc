import hashlib
import io
import tarfile
from types import SimpleNamespace

import pytest
from flask import Flask, request

from featherbench.web import ort_web
from featherbench.web.server import running
from tests.export.conftest import small_bundle, small_study
from tests.web.shipped import ruled_bundle

__all__ = ["ruled_bundle", "small_bundle", "small_study"]


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """A mock of npm's registry on loopback, with a tiny archive, and an empty user's cache."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in ["package/package.json", *ort_web.MEMBERS]:
            member = tarfile.TarInfo(name)
            member.size = len(name)
            archive.addfile(member, io.BytesIO(name.encode()))
    mock = SimpleNamespace(archive=packed.getvalue(), status=200, asked=[])
    app = Flask(__name__)

    @app.get(f"/onnxruntime-web/-/onnxruntime-web-{ort_web.VERSION}.tgz")
    def tarball():
        mock.asked.append(request.path)
        return mock.archive, mock.status

    mock.cached = tmp_path / "cache" / "featherbench" / ort_web.ARCHIVE
    monkeypatch.setattr(ort_web.pooch, "os_cache", lambda name: tmp_path / "cache" / name)
    monkeypatch.setattr(ort_web, "SHA256", hashlib.sha256(mock.archive).hexdigest())
    with running(app) as mock.url:
        monkeypatch.setenv("npm_config_registry", mock.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(ort_web, "_NPM", mock.url + "official")
        yield mock
