"""The demo page in Chromium, with the real ONNX Runtime Web, against `predict`."""

import json
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect

import featherbench
from featherbench.web.demo import demo_files
from featherbench.web.server import page_app, running
from featherbench.web.static_site import write_site
from tests.ports import CHROMIUM, READ_CARDS, chromium, own_cache, pick
from tests.report.studies import MARKUP
from tests.web.shipped import assert_same, awkward_files, picture, pictures

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("ports"),
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH"),
]

FAKE_CAMERA = "--use-fake-device-for-media-stream"
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    const init = {dataTransfer, bubbles: true, cancelable: true};
    return document.body.dispatchEvent(new DragEvent("drop", init));
}"""
FRAME = """() => {
    const context = new OffscreenCanvas(320, 240).getContext("2d", {willReadFrequently: true});
    context.drawImage(document.querySelector("video"), 0, 0);
    return [...context.getImageData(0, 0, 320, 240).data];
}"""
TRY_TO_SEND = """async url => {
    const image = Object.assign(new Image(), {src: url + "image"});
    await image.decode().catch(() => {});
    const request = {method: "POST", mode: "no-cors", body: "a photo"};
    return fetch(url + "post", request).then(() => "sent", () => "blocked");
}"""


def files_of(bundle, to_share=False):
    with own_cache():
        return demo_files(bundle, to_share=to_share)


@pytest.fixture(scope="module")
def url(ruled_bundle):
    with running(page_app(files_of(ruled_bundle))) as address:
        yield address


@pytest.fixture(scope="module")
def predict(ruled_bundle):
    return featherbench.load(ruled_bundle).predict


@contextmanager
def visiting(url, *flags, **options):
    """Open a page. The test fails if it throws, or asks for anything from elsewhere."""
    problems, home = [], url.rpartition("/")[0] + "/"
    with chromium(*flags) as browser:
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.context.on("request", lambda r: r.url.startswith(home) or problems.append(r.url))
        page.goto(url)
        yield page
    assert not problems


@contextmanager
def static_server(folder):
    """Yield the URL of a plain file server, and the paths that it was asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", asked
        finally:
            server.shutdown()


def saved(folder, images):
    paths = [folder / f"{number}.png" for number in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    return paths


def test_chosen_photos_get_the_answers_of_predict_and_no_request_is_made(url, predict, tmp_path):
    files, asked = saved(tmp_path, pictures()), []
    expected = predict(files)
    with visiting(url) as page:
        expect(page.locator("#status")).to_contain_text("No photo leaves", timeout=60_000)
        page.on("request", lambda request: asked.append(request.url))
        assert_same(pick(page, files), expected)
        assert page.locator("#photos .chosen .class").all_inner_texts() == [
            row["prediction"] for row in expected
        ]
        leaders = page.locator("#photos li:first-child .class").all_inner_texts()
        overruled = sum(a != b["prediction"] for a, b in zip(leaders, expected, strict=True))
        assert page.locator("#photos .overruled").count() == overruled > 0
        page.get_by_role("button", name="Clear the photos").click()
        assert page.locator("#photos .card").count() == 0
    assert not asked


def test_files_are_decoded_as_predict_decodes_them(url, predict, tmp_path):
    files = awkward_files(tmp_path, predict)
    with visiting(url) as page:
        assert_same(pick(page, files), predict(files), tolerance=0.01)
        thumbnail = page.locator(".card", has_text="turned.jpg").locator("canvas")
        assert thumbnail.evaluate("canvas => canvas.height > canvas.width")


def test_an_unreadable_file_is_named_and_the_rest_are_answered(url, predict, tmp_path):
    (good,) = saved(tmp_path, [picture(1 / 3)])
    for name, content in {"empty.jpg": b"", "cut.png": good.read_bytes()[:40]}.items():
        (tmp_path / name).write_bytes(content)
    with visiting(url) as page:
        rows = pick(page, [tmp_path / "empty.jpg", tmp_path / "cut.png", good])
        refused = page.locator(".card", has_text="cannot read that as a photo").locator(".name")
        assert refused.all_inner_texts() == ["empty.jpg", "cut.png"]
    assert_same(rows[2:], predict(good))


def test_names_stay_text_and_fit_a_phone(ruled_bundle, tmp_path):
    bundle = shutil.copytree(ruled_bundle, tmp_path / "bundle")
    record = json.loads((bundle / "bundle.json").read_text())
    record["classes"] = [f"{MARKUP}é{'w' * 60}{name}" for name in record["classes"]]
    record["provenance"]["model"] = MARKUP
    (bundle / "bundle.json").write_text(json.dumps(record))
    (photo,) = saved(tmp_path, [picture(1 / 3)])
    with (
        running(page_app(files_of(bundle))) as url,
        visiting(url, viewport={"width": 340, "height": 700}) as page,
    ):
        expect(page.locator("#choose")).to_be_enabled(timeout=60_000)
        assert not page.evaluate(DROP, [MARKUP, list(photo.read_bytes())])  # It was handled.
        expect(page.locator("#photos .name")).to_have_text(MARKUP)
        rows = page.eval_on_selector_all("#photos .card", READ_CARDS)
        assert_same(rows, featherbench.load(bundle).predict(photo))
        assert page.locator("#injected").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_the_camera_is_classified_until_it_is_stopped(url, predict, tmp_path):
    # Flat, so that the video's coding of colour barely changes it.
    scene = picture(2 / 3, noise=0, size=(320, 240))
    scene.save(tmp_path / "scene.mjpeg", "JPEG", quality=100, subsampling=2)
    flags = [FAKE_CAMERA, f"--use-file-for-fake-video-capture={tmp_path / 'scene.mjpeg'}"]
    with visiting(url, *flags, permissions=["camera"]) as page:
        page.get_by_role("button", name="Start the camera").click()
        page.locator("#live h2").wait_for()
        (row,) = page.eval_on_selector_all("#live", READ_CARDS)
        assert row["prediction"] == predict(scene)[0]["prediction"] == "class_4"
        shown = page.evaluate(FRAME)
        assert_same([row], predict(np.array(shown, np.uint8).reshape(240, 320, 4)))
        photos = saved(tmp_path, pictures()[:6])
        assert_same(pick(page, photos), predict(photos))

        stream = page.evaluate_handle("document.querySelector('video').srcObject")
        page.get_by_role("button", name="Stop the camera").click()
        expect(page.locator("#live")).to_be_hidden()
        assert not stream.evaluate("stream => stream.active")

        page.get_by_role("button", name="Start the camera").click()
        expect(page.locator("#live")).to_be_visible()
        page.evaluate("document.querySelector('video').srcObject.getTracks()[0].stop()")
        expect(page.get_by_role("alert")).to_contain_text("The camera stopped")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([FAKE_CAMERA, "--use-fake-ui-for-media-stream=deny"], "The camera was refused"),
        ([f"{FAKE_CAMERA}=device-count=0", "--use-fake-ui-for-media-stream"], "No camera was"),
    ],
)
def test_a_camera_that_cannot_be_had_is_explained(url, flags, message):
    with visiting(url, *flags) as page:
        page.get_by_role("button", name="Start the camera").click()
        expect(page.get_by_role("alert")).to_contain_text(message)
        expect(page.get_by_role("button", name="Start the camera")).to_be_enabled()


def test_the_static_files_run_from_a_plain_server_and_send_nothing(ruled_bundle, predict, tmp_path):
    write_site(files_of(ruled_bundle, to_share=True), tmp_path / "site")
    files = saved(tmp_path, pictures()[:8])
    with (
        static_server(tmp_path) as (url, asked),
        static_server(tmp_path) as (other, asked_of_other),
        chromium() as browser,
    ):
        page = browser.new_page()
        page.goto(url + "site/")
        assert_same(pick(page, files), predict(files))
        assert all(path.startswith("/site/") for path in asked)
        asked.clear()
        assert [page.evaluate(TRY_TO_SEND, to) for to in (url, other)] == ["blocked"] * 2
        assert asked == []

        # Here the model never loads, which leaves the policy that is written in the file.
        (tmp_path / "site" / "classifier.onnx").unlink()
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text("classifier.onnx gave HTTP 404")
        assert [page.evaluate(TRY_TO_SEND, to) for to in (url, other)] == ["sent", "blocked"]
        assert asked_of_other == []


def test_opened_as_a_file_it_says_what_to_do(ruled_bundle, tmp_path):
    write_site(files_of(ruled_bundle, to_share=True), tmp_path / "site")
    with visiting((tmp_path / "site" / "index.html").as_uri()) as page:
        expect(page.get_by_role("alert")).to_contain_text("python -m http.server")
        expect(page.locator("#choose")).to_be_hidden()
