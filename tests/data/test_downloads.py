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
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(asked)
        start = asked if self.server.ranges else 0
        if isinstance(fault, int) or start >= len(CONTENT):
            self.send_error(fault or 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(CONTENT) - start)
        self.end_headers()
        self.wfile.write(CONTENT[start : start + PART if fault else None])
        if fault == "stall":
            self.rfile.read()  # Until the client gives up.

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(builtin, "PAUSES_SECONDS", (0, 0))
    monkeypatch.setattr(builtin, "TIMEOUT_SECONDS", 2)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.starts, server.ranges = [], [], True
        url = f"http://127.0.0.1:{server.server_port}/set.zip"
        monkeypatch.setitem(DOWNLOADS, "cifar10", Download(url, hashlib.md5(CONTENT).hexdigest()))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "downloads").mkdir()
    return tmp_path / "downloads"


@pytest.mark.parametrize(
    ("faults", "ranges", "parts"),
    [
        ([503, "cut", 429, "stall"], True, [0, 0, 1, 1, 2]),
        (["cut"] * 6, True, range(7)),
        (["cut"], False, [0, 1]),
    ],
)
def test_a_broken_download_goes_on_where_it_was(server, folder, faults, ranges, parts):
    server.faults, server.ranges = faults, ranges
    assert download("cifar10", folder).read_bytes() == CONTENT
    assert server.starts == [part * PART for part in parts]
    assert [path.name for path in folder.iterdir()] == ["set.zip"]


def test_what_arrived_is_kept_for_the_next_command(server, folder):
    server.faults = ["cut", 503, 503, 503]
    with pytest.raises(FeatherbenchError, match=r"503.*goes on from there"):
        download("cifar10", folder)
    assert download("cifar10", folder).read_bytes() == CONTENT
    assert server.starts[-1] == PART


@pytest.mark.parametrize("kept", [CONTENT, bytes(PART), CONTENT * 2], ids=["all", "bad", "long"])
def test_any_kept_part_ends_in_the_right_file(server, folder, kept):
    (folder / "set.zip.partial").write_bytes(kept)
    assert download("cifar10", folder).read_bytes() == CONTENT
    assert server.starts == [len(kept)] + [0] * (kept != CONTENT)


@pytest.mark.parametrize(("faults", "tries"), [([404] * 9, 1), (["cut"] * 9, 4)])
def test_a_hopeless_download_ends(server, folder, faults, tries):
    server.faults, server.ranges = faults, False
    with pytest.raises(FeatherbenchError, match="by hand"):
        download("cifar10", folder)
    assert len(server.starts) == tries
