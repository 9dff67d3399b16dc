"""`featherbench demo` as a command, with a stand-in for ONNX Runtime Web."""

import json
import os
import shutil
import signal
import subprocess
import sys
import webbrowser

import pytest
import requests

from featherbench.web import ort_web

pytestmark = pytest.mark.usefixtures("registry")

FINDING = {"code": "leak", "severity": "unproven", "text": "7 of the 30 test images are odd."}


@pytest.fixture
def bundle(small_bundle, tmp_path):
    return shutil.copytree(small_bundle, tmp_path / "bundle")


def edit(bundle, **changes):
    record = json.loads((bundle / "bundle.json").read_text()) | changes
    (bundle / "bundle.json").write_text(json.dumps(record))
    return record


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_static_files_hold_the_model_and_nothing_of_the_photos(cli, bundle, tmp_path):
    record, out = edit(bundle, verdict="unproven", findings=[FINDING]), tmp_path / "site"
    done = cli("demo", bundle, "--out", out)
    assert (done.returncode, "http.server" in done.stdout) == (0, True)
    assert (out / "classifier.onnx").read_bytes() == (bundle / "classifier.onnx").read_bytes()
    shown = json.loads((out / "model.json").read_text())
    assert (shown["classes"], shown["heading"]) == (record["classes"], "Unproven")
    everything = b"".join(contents(out).values())
    for private in (*record["fingerprints"].values(), FINDING["text"], str(tmp_path), '"hues"'):
        assert private.encode()[:60] not in everything


def test_an_earlier_demo_is_replaced_and_a_users_file_never(cli, bundle, tmp_path):
    def refusal(target=None):
        before = contents(out)
        done = cli("demo", bundle, "--out", target or out)
        assert (done.returncode, contents(out)) == (2, before)
        return done.stderr

    out = tmp_path / "site"
    out.mkdir()
    (out / "index.html").write_text("mine")
    assert 'would delete "index.html"' in refusal()
    assert "is a file" in refusal(out / "index.html")
    (out / "index.html").rename(out / "featherbench-demo.json")
    assert 'would delete "featherbench-demo.json"' in refusal()
    (out / "featherbench-demo.json").unlink()
    assert cli("demo", bundle, "--out", out).returncode == 0
    edit(bundle, verdict="unfit")
    assert cli("demo", bundle, "--out", out).returncode == 0
    assert json.loads((out / "model.json").read_text())["heading"] == "Unfit"
    (out / ".git").mkdir()
    (out / "demo.css").write_text("body { color: teal }")
    assert 'would delete ".git", "demo.css"' in refusal()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda b: edit(b, runtime="openvino", files={}), "export --runtime onnx"),
        (lambda b: edit(b, files={}), "earlier release"),
        (lambda b: (b / "classifier.onnx").unlink(), "classifier.onnx is missing. Copy"),
        (lambda b: (b / "classifier.onnx").write_text("x"), "classifier.onnx is damaged"),
        (lambda b: (b / "bundle.json").write_text("{"), "bundle.json"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_bundle_that_cannot_run_is_refused_first(cli, bundle, registry, tmp_path, spoil, message):
    spoil(bundle)
    done = cli("demo", bundle, "--out", tmp_path / "site")
    assert (done.returncode, registry.asked, (tmp_path / "site").exists()) == (2, [], False)
    assert message in done.stderr


def test_out_takes_no_port(cli, small_bundle, tmp_path):
    done = cli("demo", small_bundle, "--out", tmp_path / "site", "--port", 8000)
    assert (done.returncode, "takes no --port" in done.stderr) == (2, True)


def test_it_opens_the_browser_on_a_page_with_the_deciding_finding(cli, bundle, monkeypatch):
    def browse(url):
        seen.update({name: requests.get(url + name) for name in ("", "model.json", "bundle.json")})
        raise KeyboardInterrupt

    seen = {}
    edit(bundle, verdict="unproven", findings=[FINDING])
    monkeypatch.setattr(webbrowser, "open", browse)
    done = cli("demo", bundle)
    assert (done.returncode, done.stdout) == (0, seen[""].url + "\n")
    assert "Content-Security-Policy" in seen[""].text
    assert seen["model.json"].json()["reason"] == FINDING["text"]
    assert seen["bundle.json"].status_code == 404


@pytest.mark.slow
def test_it_serves_without_torch_or_dvc_until_ctrl_c(small_bundle, tmp_path):
    code = (
        "import sys, webbrowser; sys.modules.update(torch=None, dvc=None); webbrowser.open = None\n"
        f"from featherbench.web import ort_web; ort_web.SHA256 = {ort_web.SHA256!r}\n"
        f"ort_web.pooch.os_cache = lambda name: {str(tmp_path)!r}\n"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from featherbench.cli.app import main; main()"
    )
    command = [sys.executable, "-c", code, "demo", os.fspath(small_bundle), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as it:
        try:
            served = requests.get(it.stdout.readline().strip() + "classifier.onnx", timeout=30)
            it.send_signal(signal.SIGINT)
            errors = it.communicate(timeout=30)[1]
        finally:
            it.kill()
    assert served.content == (small_bundle / "classifier.onnx").read_bytes()
    assert (it.returncode, "Traceback" in errors) == (0, False)
