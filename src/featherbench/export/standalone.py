"""``run.py``, put together from the definitions in this package that ``load`` and ``main`` reach.

So the script and ``featherbench predict`` cannot come to differ. What they reach may import only
the standard library, NumPy, Pillow and, inside a function, a runtime. Annotations are not followed.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from featherbench.core.files import write_text
from featherbench.core.versions import PACKAGE

SCRIPT_FILE = "run.py"

_MAIN = "featherbench.inference.runner"
_HEAD = '''"""Label images with the model in this folder, or time it: `python run.py --help`.

In a program of your own, with uint8 RGB arrays of any size, Pillow images or paths:

    from run import load

    model = load()
    (answer,) = model.predict(frame)  # prediction, confidence, unsure, unfamiliar

featherbench wrote this file from its own source (MIT licence).
"""

from __future__ import annotations
'''


def write_script(folder: Path) -> None:
    write_text(folder / SCRIPT_FILE, script_text())


@cache
def script_text() -> str:
    script = _Script()
    for name in ("load", "main"):
        script.include(_MAIN, name)
    parts = [_HEAD, "\n".join(sorted(script.imports)), *script.parts]
    return "\n\n\n".join([*parts, 'if __name__ == "__main__":\n    main()\n'])


@dataclass
class _Script:
    """A standalone script as it is assembled.

    ``parts`` has each definition after those that it uses.
    """

    imports: set[str] = field(default_factory=set)
    parts: list[str] = field(default_factory=list)
    _homes: dict[str, str] = field(default_factory=dict)
    _visited: set[str] = field(default_factory=set)

    def include(self, module: str, name: str) -> None:
        lines, statements = _source(module)
        for statement in (each for each in statements if name in _names_bound(each)):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._follow(statement, name)
            elif name not in self._homes:
                self._homes[name] = module
                self._add(module, lines, statement)
            elif self._homes[name] != module:
                raise NameError(f"{module} and {self._homes[name]} both give run.py a {name}")
        if module not in self._visited:
            self._visited.add(module)
            for statement in filter(_is_set_up, statements):
                self._add(module, lines, statement)

    def _follow(self, statement: ast.Import | ast.ImportFrom, name: str) -> None:
        if isinstance(statement, ast.Import):
            self.imports.add(ast.unparse(statement))
        elif str(statement.module).startswith("featherbench."):
            self.include(str(statement.module), name)
        else:
            self.imports.add(f"from {statement.module} import {name}")

    def _add(self, module: str, lines: list[str], statement: ast.stmt) -> None:
        for name in _names_used(statement):
            self.include(module, name)
        start = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
        self.parts.append("\n".join(lines[start - 1 : statement.end_lineno]))


@cache
def _source(module: str) -> tuple[list[str], list[ast.stmt]]:
    path = PACKAGE.joinpath(*module.split(".")[1:])
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    text = file.read_text(encoding="utf-8")
    return text.split("\n"), ast.parse(text).body


def _names_bound(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return [alias.asname or alias.name for alias in aliases]
    return []


def _is_set_up(statement: ast.stmt) -> bool:
    """Say whether a module runs a statement as it is imported, such as one that sets a limit."""
    idle = {"TYPE_CHECKING", "__name__"}
    return isinstance(statement, ast.If) and idle.isdisjoint(_names_used(statement.test))


def _names_used(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id
    annotations = (getattr(node, "annotation", None), getattr(node, "returns", None))
    for child in ast.iter_child_nodes(node):
        if child not in annotations:
            yield from _names_used(child)
