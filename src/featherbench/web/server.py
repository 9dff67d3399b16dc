"""A server for one user on one machine, which other users and other sites cannot use.

An app is mounted under a secret path, so its pages must link and fetch by relative URLs. The
secret is in no cookie, since a browser sends those to every port of a host.
"""

import errno
import re
import secrets
import socket
import threading
import time
import webbrowser
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import resources
from pathlib import PurePath
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, abort
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.utils import redirect
from werkzeug.wrappers import Response

from featherbench.core.errors import FeatherbenchError, note

LOOPBACK = "127.0.0.1"

# Any port, since `ssh -L` may change it. It is the name that DNS rebinding cannot forge.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_HEADERS = [
    ("Cache-Control", "no-store"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "DENY"),
]
_POLL_SECONDS = 0.02
# Not the system's own table, which on Windows may call a script plain text.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
    ".wasm": "application/wasm",
    ".onnx": "application/octet-stream",
}


def page_files(page: str) -> dict[str, bytes]:
    folder = resources.files("featherbench.web") / page
    return {f.name: f.read_bytes() for f in folder.iterdir() if PurePath(f.name).suffix in _TYPES}


def page_app(files: Mapping[str, bytes]) -> Flask:
    app = Flask(__name__, static_folder=None)

    @app.get("/")
    @app.get("/<name>")
    def file(name: str = "index.html") -> Response:
        if name not in files:
            abort(404)
        return Response(files[name], mimetype=_TYPES[PurePath(name).suffix])

    return app


def serve(app: WSGIApplication, port: int | None, open_browser: bool) -> None:
    """Print the app's URL on standard output, and serve it until Ctrl-C."""
    with running(app, port) as url, suppress(KeyboardInterrupt):
        print(url, flush=True)
        note("Open that address in a browser on this machine. Ctrl-C stops the page.")
        if open_browser:
            webbrowser.open(url)
        while True:
            time.sleep(60)


@contextmanager
def running(app: WSGIApplication, port: int | None = None) -> Iterator[str]:
    """Serve an app from other threads for the block, and yield its URL."""
    token = secrets.token_urlsafe(24)
    # Bound here, since Werkzeug exits the process when it cannot bind.
    with _listening(port) as listener:
        port = listener.getsockname()[1]
        server = make_server(
            LOOPBACK,
            port,
            _guarded(app, token),
            threaded=True,
            request_handler=_Quiet,
            fd=listener.fileno(),
        )
    thread = threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], daemon=True)
    thread.start()
    try:
        yield f"http://{LOOPBACK}:{port}/{token}/"
    finally:
        server.shutdown()
        thread.join()


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port or 0))
    except OSError as error:
        if not port:
            raise
        cause = "is in use" if error.errno == errno.EADDRINUSE else "is not open to you"
        raise FeatherbenchError(
            f"Port {port} {cause}. Give another --port, or leave it out to get a free one."
        ) from None


def _guarded(app: WSGIApplication, token: str) -> WSGIApplication:
    def guard(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
            own = {name.lower() for name, _ in headers}
            added = [header for header in _HEADERS if header[0].lower() not in own]
            return start_response(status, [*headers, *added], exc_info)

        given, slash, rest = environ["PATH_INFO"].removeprefix("/").partition("/")
        if refusal := _refusal(environ, given, token):
            return Response(refusal, 403)(environ, start)
        if not slash:
            return redirect(f"/{token}/", 308)(environ, start)
        return app(environ | {"SCRIPT_NAME": f"/{token}", "PATH_INFO": f"/{rest}"}, start)

    return guard


def _refusal(environ: WSGIEnvironment, given: str, token: str) -> str | None:
    host = environ.get("HTTP_HOST", "")
    if not _OWN_HOST.fullmatch(host):
        return f"This page answers only at {LOOPBACK} and localhost."
    if environ.get("HTTP_ORIGIN") not in (None, f"http://{host}"):
        return "This page answers no other site."
    if not secrets.compare_digest(given.encode(), token.encode()):
        return "Open the whole address that featherbench printed. It is new at each start."
    return None


class _Quiet(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Log no request, since each holds the token. An app's own errors are still logged."""
