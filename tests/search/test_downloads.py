import subprocess
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.models.sources import is_on_disk
from featherbench.search.downloads import Downloads
from featherbench.search.space import read_space
from tests.search.studies import params_with

SMALL, OTHER = "timm/test_resnet.r160_in1k", "timm/test_byobnet.r160_in1k"


@pytest.fixture
def layout(tmp_path):
    (tmp_path / "params.yaml").touch()
    return Layout(tmp_path)


@pytest.fixture
def entries(layout, hub):
    found, _ = read_space(params_with({"models": ["test_*"], "cuts": []}), layout)
    return {entry.name: entry for entry in found}


def test_the_cap_is_kept_by_the_size_that_the_hub_states(layout, hub, entries):
    sizes = [hub.publish(name) for name in (SMALL, OTHER)]
    downloads = Downloads(layout, sum(sizes) - 0.01)
    assert downloads.fetch(entries[SMALL], 60) is None
    assert "search.download_mib" in downloads.fetch(entries[OTHER], 60)
    assert (hub.fetched(), downloads.used_mib) == ([SMALL], sizes[0])
    assert [is_on_disk(name, layout) for name in (SMALL, OTHER)] == [True, False]


def test_a_download_that_stalls_is_stopped(layout, hub, entries):
    hub.publish(SMALL)
    hub.stalled.add(SMALL)
    assert "stopped after 2 s" in Downloads(layout, 100).fetch(entries[SMALL], 2)
    assert not is_on_disk(SMALL, layout)


def test_a_hub_that_refuses_everything_is_not_asked_for_the_whole_catalogue(layout, hub, entries):
    downloads = Downloads(layout, 100)
    reasons = [downloads.ask(entry) for entry in entries.values()]
    assert len(hub.requests) == sum("HTTP 403" in reason for reason in reasons) == 10
    assert "kept failing" in reasons[-1]


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only by sleeping."""
    state = SimpleNamespace(now=0, monotonic=lambda: state.now)
    state.sleep = lambda seconds: setattr(state, "now", state.now + seconds)
    monkeypatch.setattr("featherbench.search.downloads.time", state)
    return state


@pytest.mark.parametrize(
    ("refusal", "waited"),
    [
        ((429, {"RateLimit": '"resolvers";r=0;t=2'}), 3),
        ((503, {"Retry-After": "4"}), 4),
        ((408, {}), 1),
        ((500, {"RateLimit": '"resolvers";r=99;t=200'}), 1),
    ],
)
def test_a_busy_hub_is_waited_for_as_long_as_it_says(layout, hub, entries, clock, refusal, waited):
    hub.publish(SMALL)
    hub.refusals[SMALL] = [refusal]
    assert (Downloads(layout, 100).ask(entries[SMALL]), clock.now) == (None, waited)


def test_a_long_wait_rests_the_whole_hub_and_strikes_nothing_out(layout, hub, entries, clock):
    hub.publish(SMALL)
    hub.refusals[SMALL] = [(429, {"Retry-After": "200"})]
    downloads = Downloads(layout, 100)
    assert all("wait of 200 s" in downloads.ask(entries[name]) for name in (SMALL, OTHER))
    assert (len(hub.requests), clock.now) == (1, 0)
    clock.sleep(200)
    assert downloads.ask(entries[SMALL]) is None


def test_one_checkpoint_that_keeps_failing_lets_others_by_and_is_tried_later(
    layout, hub, entries, clock
):
    hub.publish(SMALL), hub.publish(OTHER)
    hub.refusals[SMALL] = [(502, {})] * 3
    downloads = Downloads(layout, 100)
    assert "HTTP 502" in downloads.ask(entries[SMALL])
    assert downloads.ask(entries[OTHER]) is None
    clock.sleep(60)
    assert downloads.ask(entries[SMALL]) is None


def test_no_room_ends_the_search_and_strikes_nothing_out(layout, hub, entries):
    resource = pytest.importorskip("resource")
    hub.publish(SMALL)
    downloads, usual = Downloads(layout, 100), resource.getrlimit(resource.RLIMIT_FSIZE)
    started = partial(
        subprocess.run,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, usual[1])),
    )
    with patch("subprocess.run", started), pytest.raises(FeatherbenchError, match="ulimit"):
        downloads.fetch(entries[SMALL], 60)
    assert downloads.obstacle(entries[SMALL]) is None


def test_a_url_is_asked_for_its_size_too(layout, hub, entries):
    hub.files["file"] = bytes(3 * 2**20)
    entry = replace(entries[SMALL], source=f"{hub.url}/file/resolve/main/model.safetensors")
    assert "search.download_mib" in Downloads(layout, 2).ask(entry)
    assert Downloads(layout, 4).ask(entry) is None


def test_offline_no_host_is_asked(layout, hub, entries, monkeypatch):
    hub.publish(SMALL)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    at_url = replace(entries[SMALL], source=f"{hub.url}/{SMALL}/resolve/main/model.safetensors")
    for entry in (entries[SMALL], at_url):
        assert "HF_HUB_OFFLINE" in Downloads(layout, 100).fetch(entry, 60)
    assert hub.requests == []
