"""Which files a user's model is made of."""

import hashlib
import sys

import pytest

from featherbench.models.records import ModelInput
from featherbench.models.user import build_user_model, model_files, module_sha256
from featherbench.pipeline.upgrade.user_models import with_imports_hashed

BUILD = """
def build(num_classes):
    from torch import nn
    return nn.Linear(WIDTH, num_classes)
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = set(sys.modules)

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    yield write_files
    for name in set(sys.modules) - before:
        if name.partition(".")[0] in ("net", "sizes", "parts"):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("module", "files"),
    [
        ("net", {"net.py": "import json, numpy, sizes", "sizes.py": "import net"}),
        ("net", {"net.py": "def late():\n  import parts.a.b", "parts/a/b.py": ""}),
        ("net", {"net.py": "import a", "a.py": "from b import c", "b/c.py": ""}),
        (
            "parts.in_.net",
            {
                "parts/__init__.py": "",
                "parts/in_/net.py": "from .. import sizes\nfrom .layers import Block",
                "parts/in_/layers.py": "",
                "parts/sizes.py": "",
            },
        ),
        (
            "net",
            {"net.py": "from parts import *", "parts/__init__.py": "__all__ = ['a']"}
            | {"parts/a.py": ""},
        ),
        ("net", {"net.py": "import sys\nsys.path.append('lib')\nimport a", "lib/a.py": ""}),
        ("net", {"net.py": "import importlib\nimportlib.import_module('a' * 2)", "aa.py": ""}),
    ],
)
def test_a_model_is_its_module_and_what_that_imports_of_the_users(tmp_path, write, module, files):
    write(files | {"unused.py": "", "parts/unused.py": ""})
    name = f"{module}:build"
    assert model_files(name) == sorted(tmp_path / each for each in files)
    hashes = [module_sha256(name)]
    for each, text in files.items():
        write({each: f"{text}\nEDITED = True\n"})
        hashes.append(module_sha256(name))
    assert len(set(hashes)) == len(hashes)


def test_a_librarys_model_does_not_follow_that_library():
    assert len(model_files("torchvision.models.resnet:resnet18")) == 1


def test_a_process_that_outlives_an_edit_to_an_imported_file_builds_the_new_model(write):
    write({"net.py": f"from sizes import WIDTH\n{BUILD}"})
    for width in (3, 50):
        write({"sizes.py": f"WIDTH = {width}"})
        assert build_user_model("net:build", 2).in_features == width


def test_an_upgrade_keeps_the_runs_of_a_model_of_several_files_unless_it_was_edited(write):
    write({"net.py": "import sizes", "sizes.py": ""})
    alone = hashlib.sha256(b"import sizes").hexdigest()
    old = ModelInput(model="net:build", library="user", architecture="net", module_sha256=alone)
    assert with_imports_hashed(old).module_sha256 == module_sha256("net:build") != alone
    write({"net.py": "import sizes  # Edited."})
    assert with_imports_hashed(old) == old
