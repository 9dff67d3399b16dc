"""A study where only its own folder and the temporary ones can be written, as in a container."""

import json
import os
import shutil

import pytest

from featherbench.core.versions import PACKAGE
from tests.tiny import commit, run, tiny_study

NAME = "timm/test_resnet.r160_in1k"
CACHES = ("XDG_", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "MPLCONFIGDIR")


@pytest.fixture
def confined(tmp_path, monkeypatch, hub):
    """`confined(folder, *command)` runs a command with a read-only package and home."""
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    if drop and not shutil.which("setpriv"):
        pytest.skip("root can write anywhere")
    locked = tmp_path / "locked"
    shutil.copytree(PACKAGE, locked / "featherbench", ignore=shutil.ignore_patterns("__pycache__"))
    for name in [name for name in os.environ if name.startswith(CACHES)]:
        monkeypatch.delenv(name)

    def there(folder, *command, **options):
        return run(folder, *drop, *command, HOME=str(locked), PYTHONPATH=str(locked), **options)

    run(tmp_path, "chmod", "-R", "a-w", locked)
    assert there(tmp_path, "touch", locked / "file", check=False).returncode
    yield there
    run(tmp_path, "chmod", "-R", "u+w", locked)


def test_weights_are_downloaded_into_the_study_and_found_there_again(tmp_path, hub, confined):
    hub.files[NAME] = b"weights"
    (tmp_path / "params.yaml").touch()
    code = (
        "import sys; from featherbench.models.sources import Layout, fetch;"
        "print(*(fetch(each, Layout.find()).read_text() for each in sys.argv[1:] * 2))"
    )
    url = f"{hub.url}/{NAME}/resolve/main/model.safetensors"
    output = confined(tmp_path, "python", "-c", code, NAME, url).stdout
    assert (output.split()[-4:], len(hub.fetched())) == (["weights"] * 4, 2)
    assert len(list((tmp_path / ".featherbench").rglob("model.safetensors"))) == 2


@pytest.mark.slow
def test_a_study_trains_reports_exports_and_predicts(tmp_path, hub, confined):
    hub.publish(NAME)
    (root := tmp_path / "study").mkdir()
    tiny_study(root, {"study.pretrained": [NAME]})
    commit(root)
    assert "Traceback" not in confined(root, "dvc", "repro").stdout
    assert NAME in (root / "plots/report.html").read_text("utf-8")
    confined(root, "featherbench", "export", NAME, "--out", "bundle")
    confined(root, "sh", "-c", "featherbench predict bundle images --json > rows.json")
    rows = json.loads((root / "rows.json").read_bytes())
    assert len(rows) == len(list((root / "images").rglob("*.png")))
