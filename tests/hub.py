"""A mock of the Hugging Face hub."""

import hashlib
import http.server
import threading
import time
from contextlib import contextmanager

import timm
from safetensors.torch import save


class Hub(http.server.ThreadingHTTPServer):
    """Serves `files` by repository. A repository in `broken` answers HEAD, and not GET.

    `refusals` lists, by repository, the status and headers of its next answers.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.broken, self.stalled, self.requests = {}, set(), set(), []
        self.refusals, self.asked_files = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def publish(self, hub_id):
        """Random weights in the form of one of timm's checkpoints. Returns their MiB."""
        self.files[hub_id] = save(timm.create_model(hub_id.removeprefix("timm/")).state_dict())
        return len(self.files[hub_id]) / 2**20

    def fetched(self):
        return [name for method, name in self.requests if method == "GET"]


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        name, _, file = self.path[1:].partition("/resolve/main/")
        hub, getting = self.server, self.command == "GET"
        hub.requests.append((self.command, name))
        hub.asked_files.append(file)
        if hub.refusals.get(name):
            status, headers = hub.refusals[name].pop(0)
            self.send_response(status)
            for header in (headers | {"Content-Length": "0"}).items():
                self.send_header(*header)
            self.end_headers()
            return
        body = hub.files.get(name) if file == "model.safetensors" else None
        if getting and name in hub.stalled:
            time.sleep(30)
            return
        if body is None or (getting and name in hub.broken):
            self.send_error(403)
            return
        self.send_response(200)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if getting:
            self.wfile.write(body)

    do_GET = do_HEAD = answer

    def log_message(self, *_):
        pass


@contextmanager
def serving(tmp_path, monkeypatch):
    """A hub on loopback with an empty cache, for this process and those that it starts."""
    with Hub() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
