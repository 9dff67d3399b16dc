"""Fetching weights from a hub and a host that refuse, on loopback."""

import errno
import os

import pytest

from featherbench.core.errors import FeatherbenchError, no_room
from featherbench.core.layout import Layout
from featherbench.models import sources

NAME = "acme/net"


@pytest.fixture
def url(hub):
    hub.files[NAME] = b"weights"
    return f"{hub.url}/{NAME}/resolve/main/model.safetensors"


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    return lambda source: sources.fetch(source, Layout(tmp_path))


def test_offline_neither_the_hub_nor_any_other_host_is_asked(hub, url, fetch, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for source in (NAME, url):
        with pytest.raises(FeatherbenchError, match="HF_HUB_OFFLINE is set"):
            fetch(source)
    assert hub.requests == []


def test_a_gated_repository_gives_its_reason_at_the_first_answer(hub, fetch):
    gated = {"X-Error-Code": "GatedRepo", "X-Error-Message": "Your request awaits a review."}
    hub.refusals[NAME] = [(403, gated)] * 9
    with pytest.raises(FeatherbenchError, match=r"awaits a review.*accept its terms"):
        fetch(NAME)
    assert len(hub.requests) == 1


def test_only_a_missing_file_leads_to_the_next_name(hub, fetch):
    hub.refusals[NAME] = [(503, {})] * 99
    with pytest.raises(FeatherbenchError, match="HTTP 503"):
        fetch(NAME)
    assert set(hub.asked_files) == {"model.safetensors"}
    hub.refusals[NAME] = [(404, {"X-Error-Code": "EntryNotFound"})] * 2
    with pytest.raises(FeatherbenchError, match="no such file"):
        fetch(NAME)
    assert hub.asked_files[-1] == "pytorch_model.bin"


def test_a_url_is_asked_again_after_a_passing_failure(hub, url, fetch):
    hub.refusals[NAME] = [(503, {}), (429, {"Retry-After": "1"})]
    assert fetch(url).read_bytes() == b"weights"


def test_a_url_is_not_fetched_with_urllib_which_may_have_no_certificates(url, fetch, monkeypatch):
    monkeypatch.delattr("urllib.request.OpenerDirector.open")
    assert fetch(url).read_bytes() == b"weights"


def test_a_full_disk_is_not_taken_for_a_failed_download(hub, fetch, monkeypatch):
    def fill(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fill)
    with pytest.raises(OSError, match="space") as raised:
        fetch(NAME)
    assert no_room(raised.value)


def test_a_hub_that_is_down_does_not_change_a_checkpoints_scaling(hub, fetch):
    listed = "timm/mobilenetv3_large_100.miil_in21k"
    hub.refusals = {name: [(503, {})] * 99 for name in (NAME, listed)}
    with pytest.raises(FeatherbenchError, match="HTTP 503"):
        sources.hub_normalization(NAME)
    assert sources.hub_normalization(listed).mean == (0, 0, 0)
