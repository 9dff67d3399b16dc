"""The labelling page, driven in Chromium: the keys that it takes, and its speed on many photos.

    python benchmarks/label_page.py keys DATASET     # one of the scoreboard's, unzipped
    python benchmarks/label_page.py speed PHOTOS     # any folder, with nothing cached

For `keys`, the true labels stand in for a user who points at a wrong photo and presses its class's
key, until there are 280 chosen and 120 random labels. For `speed`, the user accepts a sheet every
20 s until every photo is read, and three more after that.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil
from huggingface_hub.constants import HF_HOME
from labelling import unsorted
from playwright.sync_api import Locator, Page

LABELS, PAUSE_SECONDS, AFTERWARDS = 400, 20, 3


@contextmanager
def opened(photos: Path, table: Path, **environment: str) -> Iterator[tuple[Page, int]]:
    """Start the command, and yield its page at the first sheet, with the process's id."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.ports import chromium

    command = [sys.executable, "-m", "featherbench", "label", photos, "--out", table]
    command += ["--labels", "none", "--no-browser"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment)
    try:
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.set_default_timeout(120_000)
            page.goto(server.stdout.readline().decode())
            settle(page)
            yield page, server.pid
    finally:
        server.terminate()
        server.wait()


def settle(page: Page) -> None:
    page.locator("main[aria-busy=false]").wait_for(state="attached")


def shown(page: Page, what: str) -> str:
    return page.locator("main").get_attribute(f"data-{what}")


class User:
    """One who knows every label, and counts each key. Moving the pointer is free."""

    def __init__(self, page: Page, truth: dict[str, str]) -> None:
        self.page, self.truth, self.counts = page, truth, Counter()

    def press(self, key: str, purpose: str) -> None:
        self.page.keyboard.press(key)
        self.counts[purpose] += 1
        settle(self.page)

    def keys(self) -> dict[str, str]:
        pairs = "all => all.map(each => [each.dataset.class, each.dataset.key])"
        return dict(self.page.eval_on_selector_all("#classes [data-class]", pairs))

    def type_name(self, name: str, purpose: str) -> None:
        """Type until the box holds the name, which completion may do early."""
        is_new, box = name not in self.keys(), self.page.locator("input:focus")
        for letter in name:
            self.press(letter, "spelling a new class" if is_new else purpose)
            if box.input_value() == name and not is_new:
                break
        if box.input_value() != name:
            self.press("Delete", purpose)
        self.press("Enter", purpose)

    def class_of(self, tile: Locator) -> str:
        return self.truth[tile.get_attribute("data-path")]

    def give(self, name: str, purpose: str) -> None:
        if key := self.keys().get(name):
            self.press(key, purpose)
        else:
            self.press("+", purpose)
            self.type_name(name, purpose)

    def label_sheet(self) -> None:
        page, number, kind = self.page, shown(self.page, "sheet"), shown(self.page, "kind")
        while kind == "blind" and shown(page, "sheet") == number:
            self.give(self.class_of(page.locator(".tile[aria-current=true]")), "random photos")
        while kind == "groups" and page.locator(".section input:focus").count():
            tiles = page.locator(".section:has(input:focus) .tile").all()
            self.type_name(Counter(map(self.class_of, tiles)).most_common(1)[0][0], "naming groups")
        for section in page.locator(".section").all() if kind != "blind" else ():
            for tile in section.locator(".tile").all():
                if self.class_of(tile) != section.get_attribute("data-label"):
                    tile.locator(".photo").hover()
                    self.give(self.class_of(tile), "fixing chosen photos")
        while shown(page, "sheet") == number:
            self.press("Enter", "accepting")


def count_keys(data: Path, work: Path) -> dict[str, object]:
    truth, table, rows = unsorted(data, work), work / "labels.csv", []
    with opened(work / "photos", table) as (page, _):
        user = User(page, truth)
        while len(rows) < LABELS:
            user.label_sheet()
            rows = list(csv.DictReader(table.read_text(encoding="utf-8").splitlines()))
    if wrong := [row["path"] for row in rows if row["label"] != truth[row["path"]]]:
        raise SystemExit(f"The table has {len(wrong)} labels that the user did not mean.")
    splits = Counter(row["split"] for row in rows)
    return {"labels": splits, "keys": user.counts.total(), "by_purpose": user.counts}


def next_sheet(page: Page) -> float:
    """Finish a sheet with any labels, and return the seconds from its last key to the next one."""
    number, kind = shown(page, "sheet"), shown(page, "kind")
    for at, box in enumerate(page.locator(".section input").all()):
        box.fill(f"class {at}")
        box.press("Escape")
    keys = page.eval_on_selector_all("#classes [data-key]", "all => all.map(e => e.dataset.key)")
    while shown(page, "sheet") == number:
        keys.append(keys.pop(0))
        started = time.perf_counter()
        page.keyboard.press(keys[0] if kind == "blind" else "Enter")
        page.wait_for_function("() => document.querySelector('main').ariaBusy === 'false'")
    return time.perf_counter() - started


def time_sheets(photos: Path, work: Path) -> dict[str, object]:
    started, waits, left, peak = time.perf_counter(), [], AFTERWARDS, 0
    caches = {"XDG_CACHE_HOME": str(work / "cache"), "HF_HOME": HF_HOME}
    with opened(photos, work / "labels.csv", **caches) as (page, pid):
        found = {"first_sheet_s": time.perf_counter() - started}
        while left:
            for _ in range(10 * PAUSE_SECONDS):
                peak = max(peak, psutil.Process(pid).memory_info().rss)
                time.sleep(0.1)
            state = page.evaluate("fetch('state').then(answer => answer.json())")
            if not state["reading"]:
                found.setdefault("all_read_s", time.perf_counter() - started)
                left -= 1
            waits.append(next_sheet(page))
    started = time.perf_counter()
    with opened(photos, work / "labels.csv", **caches):
        found["restart_s"] = time.perf_counter() - started
    found |= {"next_sheet_s": {"median": median(waits), "most": max(waits), "n": len(waits)}}
    return found | {"peak_mib": peak / 2**20, "counts": state["counts"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("keys", "speed"))
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        measure = count_keys if options.what == "keys" else time_sheets
        print(json.dumps(measure(options.folder.resolve(), Path(work)), indent=2))


if __name__ == "__main__":
    main()
