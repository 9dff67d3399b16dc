"""Getting ONNX Runtime Web, from a mock of npm's registry."""

import shutil

import pytest

from featherbench.core.errors import FeatherbenchError
from featherbench.web import ort_web

FILES = {name: member.encode() for member, name in ort_web.MEMBERS.items()}


def test_it_is_fetched_once_and_again_if_the_copy_is_damaged(registry):
    assert ort_web.library_files() == ort_web.library_files() == FILES
    assert len(registry.asked) == 1
    registry.cached.write_bytes(registry.archive[:-9])
    assert ort_web.library_files() == FILES
    assert len(registry.asked) == 2


@pytest.mark.parametrize(
    ("change", "cause"), [({"status": 503}, "503"), ({"archive": b"other"}, "wrong checksum")]
)
def test_a_failed_download_says_how_to_supply_it_by_hand(registry, change, cause):
    genuine = registry.archive
    vars(registry).update(change)
    with pytest.raises(FeatherbenchError, match=cause) as error:
        ort_web.library_files()
    assert f"save it as {registry.cached}." in str(error.value)
    assert not list(registry.cached.parent.iterdir())
    registry.cached.write_bytes(b"a page of HTML")
    with pytest.raises(FeatherbenchError, match="there now has the wrong checksum"):
        ort_web.library_files()
    registry.cached.write_bytes(genuine)
    assert ort_web.library_files() == FILES
    assert len(registry.asked) == 2


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm on PATH")
def test_the_registry_of_the_users_npmrc_is_used(registry, tmp_path, monkeypatch):
    (tmp_path / "npmrc").write_text(f"registry={registry.url}\n")
    monkeypatch.setenv("npm_config_userconfig", str(tmp_path / "npmrc"))
    monkeypatch.delenv("npm_config_registry")
    monkeypatch.delenv("NPM_CONFIG_REGISTRY", raising=False)
    assert ort_web.library_files() == FILES
    assert len(registry.asked) == 1
