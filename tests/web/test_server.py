"""The guards of the local server, over real sockets on loopback."""

import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
from flask import Flask, request, url_for

from featherbench.core.errors import FeatherbenchError
from featherbench.web.server import running


def app_with_an_api():
    app = Flask(__name__)

    @app.route("/", methods=["GET", "POST"])
    def index():
        return {"body": request.get_data(as_text=True), "self": url_for("index")}

    return app


@pytest.fixture(scope="module")
def address():
    with running(app_with_an_api()) as url:
        yield urlsplit(url)


def ask(address, path=None, method="GET", body=None, **headers):
    connection = HTTPConnection(address.hostname, address.port, timeout=10)
    connection.request(method, path or address.path, body, headers)
    response = connection.getresponse()
    return response, response.read().decode()


def test_its_own_page_may_get_and_post_and_no_request_is_logged(address, capfd, caplog):
    response, text = ask(address)
    assert (response.status, response.headers["X-Frame-Options"]) == (200, "DENY")
    assert f'"self":"{address.path}"' in text
    assert '"body":"a"' in ask(address, None, "POST", "a", Origin=f"http://{address.netloc}")[1]
    forwarded = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert ask(address, None, "POST", **forwarded)[0].status == 200
    assert ask(address, address.path[:-1])[0].headers["Location"] == address.path
    assert capfd.readouterr().err + caplog.text == ""


@pytest.mark.parametrize("path", ["/", "/{short}/", "/{token}x/", "/x/{token}/", "/%C3%A9%FF/"])
def test_a_request_needs_the_token(address, path):
    token = address.path.strip("/")
    response, text = ask(address, path.format(token=token, short=token[:-1]))
    assert (response.status, token in text + str(response.headers)) == (403, False)
    assert "whole address" in text


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.invalid"},
        {"Host": "localhost.site.invalid"},
        {"Host": ""},
        {"Origin": "http://site.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_another_host_or_origin_is_refused_even_with_the_token(address, headers):
    assert [ask(address, None, verb, **headers)[0].status for verb in ("GET", "POST")] == [403, 403]


def test_it_listens_on_loopback_alone_and_each_start_has_its_own_token(address):
    def listening():
        sockets = psutil.Process().net_connections()
        return {s.laddr.ip for s in sockets if s.status == "LISTEN" and s.laddr.port == second.port}

    with running(app_with_an_api()) as url:
        second = urlsplit(url)
        assert listening() == {"127.0.0.1"}
        assert ask(second, address.path)[0].status == 403
    assert not listening()
    with running(app_with_an_api(), second.port) as url:
        assert urlsplit(url).port == second.port


def test_a_port_in_use_is_an_error_with_a_remedy():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with (
            pytest.raises(FeatherbenchError, match=f"Port {port} is in use. Give another --port"),
            running(app_with_an_api(), port),
        ):
            pass
