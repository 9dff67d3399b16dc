"""Running a bundle's classifier.onnx in the examples and the demo page, for tests and benchmarks.

Each of `PORTS` takes a bundle and files of its suffix, and gives a row for each, as `predict` does.
"""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

from filelock import FileLock
from playwright.sync_api import sync_playwright

from featherbench.web.demo import demo_files
from featherbench.web.server import page_app, running
from tests.report.test_browser import CHROMIUM, FLAGS
from tests.test_ranges import CHECKOUT, cache_folder
from tests.tiny import run

EXAMPLES = CHECKOUT / "examples"
DECISION = ("prediction", "unsure", "unfamiliar")
CONDA_PACKAGE = "onnxruntime-cpp=*=*cpu"
READ_CARDS = """cards => cards.map(card => ({
    prediction: card.querySelector("h2")?.textContent,
    confidence: Number(card.querySelector("data")?.value),
    unsure: !!card.querySelector(".unsure"),
    unfamiliar: !!card.querySelector(".unfamiliar"),
}))"""


def decisions(rows):
    return [tuple(row[key] for key in DECISION) for row in rows]


@contextmanager
def _copy_in_cache(example):
    folder = cache_folder() / "examples" / example
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        # Not what someone installed or built in the checkout.
        built = shutil.ignore_patterns("node_modules", "package-lock.json", "ort", "classify")
        yield shutil.copytree(EXAMPLES / example, folder, ignore=built, dirs_exist_ok=True)


def python_example():
    return [sys.executable, EXAMPLES / "python" / "classify.py"]


def node_example():
    with _copy_in_cache("node") as folder:
        quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--prefer-offline"]
        run(folder, "npm", "install", "--ignore-scripts", *quiet)
    return ["node", folder / "classify.mjs"]


def cpp_example():
    with _copy_in_cache("cpp") as folder:
        if not (folder / "ort" / "lib" / "libonnxruntime.so").exists():
            channel = ["--override-channels", "-c", "conda-forge"]
            run(folder, "micromamba", "create", "-y", "-p", "./ort", *channel, CONDA_PACKAGE)
        run(folder, "make", "--always-make")
    return [folder / "classify"]


def _printed_by(example):
    def answers(bundle, files):
        printed = run(CHECKOUT, *example(), bundle.resolve(), *files).stdout
        lines = [line.split("\t") for line in printed.splitlines()]
        assert all(len(line) == 4 for line in lines), printed
        return [
            {
                "prediction": name,
                "confidence": float(confidence),
                "unsure": {"unsure=0": False, "unsure=1": True}[unsure],
                "unfamiliar": {"unfamiliar=0": False, "unfamiliar=1": True}[unfamiliar],
            }
            for name, confidence, unsure, unfamiliar in lines
        ]

    return answers


def own_cache():
    """Keep the download of ONNX Runtime Web in the tests' cache, and out of the user's."""
    return mock.patch.dict(os.environ, XDG_CACHE_HOME=str(cache_folder()))


@contextmanager
def chromium(*flags):
    with sync_playwright() as playwright:
        quiet = [f"--disable-{flag}" for flag in FLAGS.split()]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*quiet, *flags])


def pick(page, files):
    """Choose files as a user does, and return the rows of their cards."""
    count = page.locator("#photos .card").count() + len(files)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose photos").click()
    chooser.value.set_files(files)
    page.locator("#photos .card").nth(count - 1).wait_for(timeout=30_000 + 2_000 * len(files))
    return page.eval_on_selector_all("#photos .card", READ_CARDS)[: len(files)]


def in_chromium(bundle, files):
    with own_cache():
        app = page_app(demo_files(bundle, to_share=False))
    with running(app) as url, chromium() as browser:
        page = browser.new_page()
        page.goto(url)
        return pick(page, files)


class Port(NamedTuple):
    answers: Callable
    suffix: str
    programs: dict[str, str | None]

    @property
    def lacks(self):
        absent = [name for name, path in self.programs.items() if not path]
        return f"needs {' and '.join(absent)} on PATH" if absent else None


def _found(*names):
    return {name: shutil.which(name) for name in names}


PORTS = {
    "Python": Port(_printed_by(python_example), ".ppm", {}),
    "Node": Port(_printed_by(node_example), ".png", _found("node", "npm")),
    "C++": Port(_printed_by(cpp_example), ".ppm", _found("g++", "make", "micromamba")),
    "Chromium": Port(in_chromium, ".png", {"chromium": CHROMIUM}),
}


def write_pixels(image, path):
    """Save an image's pixels alone, with no orientation, profile or comment to apply."""
    bare = image.copy()
    bare.info.clear()
    bare.save(path, compress_level=1)
    return path
