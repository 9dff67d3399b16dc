"""The source files that a user's model is made of: its module, and all of theirs that it imports.

Import statements are followed without running anything, which would load torch. Only code that
decides at run time what to import is run, in a process of its own.
"""

import ast
import json
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from pathlib import Path
from pkgutil import get_importer
from types import CodeType

from featherbench.core.files import file_sha256
from featherbench.core.versions import library_versions

# Names by which code imports what no import statement shows.
_AT_RUN_TIME = {"__import__", "addsitedir", "exec", "importlib", "runpy", "sys.path"}
_TRIAL_CLASSES = 7
# For a model that had to be run: its files, with the hash that each had then.
_OBSERVED: dict[tuple[str, Path], dict[Path, str]] = {}


def source_files(name: str, file: Path) -> list[Path]:
    """Return the files of the model ``module:function``, whose module is ``file``."""
    module, file = name.partition(":")[0], file.resolve()
    files = {file, *_reached([module], module)}
    if module.partition(".")[0] in library_versions() or not any(
        _read(each.read_bytes())[1] for each in files
    ):
        return sorted(files)
    then = _OBSERVED.get((name, file), {})
    if not then or any(not p.is_file() or file_sha256(p) != sha256 for p, sha256 in then.items()):
        command = [sys.executable, "-m", __name__, name, json.dumps(list(map(str, sys.path)))]
        printed = subprocess.run(command, capture_output=True, check=False).stdout
        observed = map(Path, json.loads(printed.splitlines()[-1]) if printed else [])
        then = {path: file_sha256(path) for path in (file, *observed) if path.is_file()}
        _OBSERVED[name, file] = then
    return sorted(then)


def is_installed(file: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _is_own(file: Path, module: str) -> bool:
    """Say whether a file is the user's. Of installed code, only the model's own package is."""
    if is_installed(file):
        if (top := module.partition(".")[0]) in library_versions():
            return False
        return any(map(file.is_relative_to, _places(top)))
    return not any(map(file.is_relative_to, _library_folders()))


@cache
def _library_folders() -> list[Path]:
    """Return where Python's own modules are, and our libraries if they are editable installs."""
    python = (Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib"))
    return [*python, *(folder for name in library_versions() for folder in _places(name))]


def _places(top: str) -> list[Path]:
    spec = _top_spec(top)
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place).resolve() for place in places if place]


def _top_spec(name: str) -> ModuleSpec | None:
    """Find a module as a first import would, whatever this process has imported under that name."""
    return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)


def _files_of(name: str) -> Iterator[tuple[str, Path]]:
    """Yield the files that importing ``a.b.c`` runs, each with the package that it belongs to."""
    parts = name.split(".")
    spec = _top_spec(parts[0])
    for depth in range(1, len(parts) + 1):
        if not spec:
            return
        places = list(spec.submodule_search_locations or ())
        if spec.origin and spec.has_location:
            yield ".".join(parts[: depth if places else depth - 1]), Path(spec.origin).resolve()
        spec = _spec_in(places, parts[depth]) if parts[depth:] else None


def _spec_in(places: list[str], name: str) -> ModuleSpec | None:
    """Find a package's module without importing the package, as ``PathFinder`` would need to."""
    finders = filter(None, map(get_importer, places))
    specs = [spec for finder in finders if (spec := finder.find_spec(name, None))]
    return next((spec for spec in specs if spec.loader), specs[0] if specs else None)


def _reached(names: Sequence[str], module: str) -> set[Path]:
    pending, seen, files = list(names), set(names), set()
    while pending:
        for package, file in _files_of(pending.pop()):
            if file in files or not _is_own(file, module):
                continue
            files.add(file)
            for name in _read(file.read_bytes())[0]:
                with suppress(ImportError):
                    if (name := resolve_name(name, package)) not in seen:
                        seen.add(name)
                        pending.append(name)
    return files


@cache
def _read(source: bytes) -> tuple[list[str], bool]:
    """Return the names that a source may import, and whether it can import others too."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # Compiled code, or a fault that building it will report.
        return [], False
    names, used = [], set()
    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level):
                start = "." * level + (f"{module}." if module else "")
                names += [start + alias.name for alias in aliases]
            case ast.Assign(
                targets=[ast.Name(id="__all__")], value=ast.List(elts=items) | ast.Tuple(elts=items)
            ):  # `from package import *` imports the modules among these.
                names += [f".{item.value!s}" for item in items if isinstance(item, ast.Constant)]
            case ast.Attribute(value=ast.Name(id=owner), attr=attribute):
                used |= {attribute, f"{owner}.{attribute}"}
            case ast.Name(id=name):
                used.add(name)
    used |= {*names, *(name.partition(".")[0] for name in names)}
    return names, not _AT_RUN_TIME.isdisjoint(used)


def _observe(name: str) -> list[str]:
    """Build a model, and return the user's files that ran, with those that they may yet import."""
    module, _, function = name.partition(":")
    ran: set[str] = set()

    def watch(event: str, given: tuple[object, ...]) -> None:
        if event == "exec" and isinstance(given[0], CodeType):
            ran.add(given[0].co_filename)

    sys.addaudithook(watch)
    with suppress(Exception), redirect_stdout(sys.stderr):  # The caller builds it too, and reports.
        getattr(import_module(module), function)(num_classes=_TRIAL_CLASSES)
    files = (Path(each).resolve() for each in list(ran))
    own = {file for file in files if file.is_file() and _is_own(file, module)}
    named = (each for file in own for each in _read(file.read_bytes())[0] if each[0] != ".")
    return [str(file) for file in own | _reached([module, *named], module)]


if __name__ == "__main__":
    sys.path[:] = json.loads(sys.argv[2])
    print(json.dumps(_observe(sys.argv[1])))
