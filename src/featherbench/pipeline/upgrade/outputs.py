"""A stage's inputs and outputs by their hash, whether the workspace or DVC's cache has them."""

import os
import shutil
import tempfile
from pathlib import Path

from featherbench.core.dvc_adapter import Project, content_entry
from featherbench.core.files import atomic_file, atomic_folder


class Outputs:
    """An index of old files and folders, and of what takes the place of each.

    New ones are made under ``staging``, so the workspace changes only with ``apply``.
    """

    def __init__(self, project: Project | None, staging: Path) -> None:
        self.project, self._staging = project, staging
        self._workspace: dict[Path, str] = {}
        self._paths: dict[str, Path] = {}
        self._replacements: dict[str, str] = {}
        self.entries: dict[str, dict[str, object]] = {}

    def add_from_workspace(self, path: Path) -> str:
        """Hash a file or folder of the study, which ``apply`` will then bring up to date."""
        self._workspace[path] = md5 = self._add(path)
        return md5

    def find(self, md5: str) -> Path | None:
        """Return a file or folder with this content, which must not be changed."""
        if md5 not in self._paths and self.project and (files := self.project.cached(md5)):
            if md5.endswith(".dir"):
                self._paths[md5] = folder = self.new_folder()
                for name, file in files.items():
                    link(file, folder / name)
            else:
                self._paths[md5] = files[""]
        return self._paths.get(md5)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._staging))

    def replace(self, md5: str, path: Path) -> None:
        """Let a new file or folder stand for the old one with this hash."""
        self._replacements[md5] = self._add(path)

    def replacement(self, md5: str) -> str | None:
        return self._replacements.get(md5)

    def apply(self) -> None:
        """Put the replacements into DVC's cache, and into the workspace."""
        changed = {old: new for old, new in self._replacements.items() if new != old}
        for new in changed.values():
            if self.project:
                self.project.add_to_cache(self._paths[new])
        for path, md5 in self._workspace.items():
            if md5 in changed:
                copy(self._paths[changed[md5]], path)

    def _add(self, path: Path) -> str:
        entry = content_entry(path)
        md5 = str(entry["md5"])
        self._paths[md5], self.entries[md5] = path, entry
        return md5


def link(file: Path, target: Path) -> None:
    """Give a file a second name, since a store's pixels may be gigabytes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file.resolve(), target)
    except OSError:
        shutil.copyfile(file, target)


def copy(source: Path, target: Path) -> None:
    """Replace a file or folder whole, with a copy that can be written to."""
    if source.is_dir():
        with atomic_folder(target) as partial:
            shutil.copytree(source, partial, copy_function=shutil.copyfile, dirs_exist_ok=True)
            partial.chmod(target.parent.stat().st_mode)
    else:
        with atomic_file(target) as partial:
            shutil.copyfile(source, partial)
