"""A user's own architecture, named as ``module:function``."""

import hashlib
import sys
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from featherbench.core.errors import FeatherbenchError, suggest
from featherbench.core.files import json_sha256
from featherbench.core.layout import Layout
from featherbench.core.study import HUB_PREFIXES
from featherbench.models.user_code import source_files

if TYPE_CHECKING:
    from torch import nn

# The hash that each file had when it was imported. A notebook outlives edits to it.
_IMPORTED: dict[Path, str] = {}


def is_user_model(name: str) -> bool:
    return ":" in name and not name.startswith(HUB_PREFIXES)


def module_file(name: str) -> Path:
    """Find the module in the study's folder (or the current one), else among installed packages."""
    module = name.partition(":")[0]
    try:
        layout = Layout.find()
        folders = [layout.root, layout.workspace]
    except FeatherbenchError:
        folders = [Path.cwd()]
    sys.path[:] = list(dict.fromkeys([*map(str, folders), *sys.path]))
    invalidate_caches()
    loaded = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    top = module.partition(".")[0]
    elsewhere = loaded.resolve() in _IMPORTED and not any(map(loaded.is_relative_to, folders))
    if elsewhere and PathFinder.find_spec(top, list(map(str, folders))):
        _forget(top)  # It came from another study that this process has opened.
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if spec is None or spec.origin is None or not spec.has_location:
        raise FeatherbenchError(
            f'no module "{module}" for the model "{name}". '
            f"Put {module.replace('.', '/')}.py in {folders[0]}, or install it."
        )
    return Path(spec.origin)


def _forget(package: str) -> None:
    for name in [name for name in sys.modules if f"{name}.".startswith(f"{package}.")]:
        del sys.modules[name]


def model_files(name: str) -> list[Path]:
    """Return the file that defines a user's model, and those of theirs that it imports."""
    return source_files(name, module_file(name))


def source_sha256(file: Path) -> str:
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def module_sha256(name: str) -> str | None:
    """Return the hash of a user's model's files, wherever they lie. Any other model has none."""
    if not is_user_model(name):
        return None
    # A set, since a worker can see a file both in the study and among those sent to it.
    files = sorted({(file.name, source_sha256(file)) for file in model_files(name)})
    return files[0][1] if len(files) == 1 else json_sha256(files)


def _forget_outdated(files: list[Path]) -> None:
    """Have a model's modules imported anew if any was edited, or came from another study."""
    now = {file: source_sha256(file) for file in files}
    names = {file.name for file in _IMPORTED}
    if any(file.name in names and _IMPORTED.get(file) != now[file] for file in files):
        for name, module in list(sys.modules.items()):
            file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
            if file.name in names and file.resolve() in _IMPORTED:
                del sys.modules[name]
        _IMPORTED.clear()
    _IMPORTED.update(now)


def build_user_model(name: str, num_classes: int) -> "nn.Module":
    from torch import nn

    path = module_file(name)
    module_name, _, function_name = name.partition(":")
    _forget_outdated(source_files(name, path))
    try:
        module = import_module(module_name)
    except Exception as error:
        raise FeatherbenchError(f"importing {path} failed with {error!r}.") from None
    if not callable(getattr(module, function_name, None)):
        hint = suggest(function_name, vars(module))
        raise FeatherbenchError(f'{path} has no function "{function_name}".{hint}')
    try:
        model = getattr(module, function_name)(num_classes=num_classes)
    except Exception as error:
        raise FeatherbenchError(
            f"{function_name}(num_classes={num_classes}) in {path} failed with {error!r}."
        ) from None
    if not isinstance(model, nn.Module):
        raise FeatherbenchError(
            f"{function_name} in {path} must return a torch.nn.Module, "
            f"and returned {type(model).__name__}."
        )
    return model
