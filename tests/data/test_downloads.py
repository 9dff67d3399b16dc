"""Downloads from a server on loopback that breaks as it is told to."""

import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from featherbench import FeatherbenchError
from featherbench.data import builtin
from featherbench.data.builtin import DOWNLOADS, Download, download

PART = 2**16
CONTENT = random.Random(0).randbytes(8 * PART)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.server.requests += 1
        if isinstance(fault, int):
            self.send_error(fault)
            return
        self.send_response(200)
        self.send_header("Content-Length", len(CONTENT))
        self.end_headers()
        self.wfile.write(CONTENT[: PART if fault else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.requests = [], 0
        url = f"http://127.0.0.1:{server.server_port}/set.zip"
        monkeypatch.setitem(DOWNLOADS, "cifar10", Download(url, hashlib.md5(CONTENT).hexdigest()))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "downloads").mkdir()
    return tmp_path / "downloads"


def test_a_broken_download_is_tried_again_and_a_whole_one_is_kept(server, folder):
    server.faults = [503, "cut"]
    for _ in range(2):
        assert download("cifar10", folder).read_bytes() == CONTENT
    assert server.requests == 3
    assert [path.name for path in folder.iterdir()] == ["set.zip"]


def test_a_damaged_copy_is_replaced(server, folder):
    (folder / "set.zip").write_bytes(CONTENT[:PART])
    assert download("cifar10", folder).read_bytes() == CONTENT


def test_a_hopeless_download_ends(server, folder):
    server.faults = ["cut"] * 9
    with pytest.raises(FeatherbenchError, match="by hand"):
        download("cifar10", folder)
    assert (server.requests, list(folder.iterdir())) == (builtin.RETRIES + 1, [])
