import json

import pytest


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """`repository("acme/net", config)` is that repository's folder in an offline hub cache."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def add(hub_id, config):
        folder = tmp_path / "hub" / f"models--{hub_id.replace('/', '--')}"
        (snapshot := folder / "snapshots" / "abc").mkdir(parents=True)
        (folder / "refs").mkdir()
        (folder / "refs" / "main").write_text("abc")
        (snapshot / "config.json").write_text(json.dumps(config))
        return snapshot

    return add
