"""Where a study keeps its files. ``dvc.yaml`` names the same paths."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from featherbench.core.errors import FeatherbenchError
from featherbench.core.study import RunKey, Schedule

Place = Literal["study", "focus"]

TRAINING_STAGES = ("train", "scratch", "scratch_long", "train_focus")

# Where this machine has what params.yaml names outside the study. Git does not take it.
LOCAL_PATHS = "paths.local.json"
# The start of a path in params.yaml that only that file resolves.
LOCAL_PREFIX = "@local/"
_FOLDERS_OF_A_PATH = re.compile(
    r"""(?<![^\s'"(=])(?:~|[A-Za-z]:|[\\/]+[^\s\\/'"]+)[\\/]+(?:[^\s\\/'"]+[\\/]+)*"""
)


def without_folders(text: str) -> str:
    """Cut each absolute path in a message down to its last name, for what others will read."""
    with suppress(RuntimeError):  # The home may have spaces, at which the pattern would stop.
        text = text.replace(f"{Path.home()}{os.sep}", f"~{os.sep}")
    return _FOLDERS_OF_A_PATH.sub("", text)


def training_stage(key: RunKey, place: Place) -> str:
    """Return the name of a run's stage in ``dvc.yaml``."""
    group = "train" if key.schedule == "pretrained" else key.schedule
    return f"{'train_focus' if place == 'focus' else group}@{key}"


@dataclass(frozen=True)
class Layout:
    root: Path

    @classmethod
    def find(cls, start: Path | None = None) -> Self:
        """Return the study that holds a folder, by default the current one."""
        here = start or Path.cwd()
        if not here.is_dir():
            raise FeatherbenchError(f"{here} is not a folder. Give the folder of a study.")
        for folder in (here, *here.parents):
            if (folder / "params.yaml").is_file():
                return cls(folder)
        raise FeatherbenchError(
            f"There is no params.yaml in {here} or above it. Run this inside a study, or start "
            "one with `featherbench init DIR`."
        )

    @property
    def workspace(self) -> Path:
        """The user's own folder, which is not ``root`` in a queued or temporary experiment."""
        home = Path(os.environ.get("DVC_ROOT", self.root))
        return home if self.root.is_relative_to(home / ".dvc") else self.root

    @property
    def is_experiment(self) -> bool:
        """Whether ``dvc exp run`` is what runs the stages."""
        return "DVC_EXP_NAME" in os.environ

    @property
    def scratch(self) -> Path:
        """Untracked caches and unfinished work, shared by a workspace and its experiments."""
        return self.workspace / ".featherbench"

    @property
    def local_paths(self) -> dict[str, str]:
        file = self.workspace / LOCAL_PATHS
        try:
            return {text: os.fspath(path) for text, path in json.loads(file.read_bytes()).items()}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (ValueError, AttributeError, TypeError):
            raise FeatherbenchError(
                f"{file} is damaged. It maps a path in params.yaml to its place on this machine, "
                f'as in {{"{LOCAL_PREFIX}photos": "/mnt/photos"}}.'
            ) from None

    def user_path(self, text: str) -> Path:
        """Resolve a path from ``params.yaml``.

        Experiments find files that git lacks in the workspace, and a study that has moved finds
        them where they were.
        """
        path = Path(text).expanduser()
        places = [self.root / path, self.workspace / path]
        if local := self.local_paths.get(text):
            places.append(self.workspace / Path(local).expanduser())
        found = next((place for place in places if place.exists()), places[-1])
        return found.resolve() if ".." in found.parts else found

    def has_source(self, text: str) -> bool:
        """Say whether a dataset is there. An empty folder is what an unmounted drive leaves."""
        path = self.user_path(text)
        return any(path.iterdir()) if path.is_dir() else path.exists()

    @property
    def inputs(self) -> Path:
        return self.root / "data" / "inputs"

    def code_input(self, layer: str) -> Path:
        return self.inputs / "code" / f"{layer}.json"

    @property
    def machine_input(self) -> Path:
        return self.inputs / "machine.json"

    @property
    def precision_input(self) -> Path:
        return self.inputs / "precision.json"

    @property
    def locations_input(self) -> Path:
        return self.inputs / "locations.json"

    def dataset_input(self, name: str) -> Path:
        return self.inputs / "datasets" / f"{name}.json"

    def model_input(self, model: str, schedule: Schedule) -> Path:
        return self.inputs / "models" / f"{model}-{schedule}.json"

    def dataset(self, name: str) -> Path:
        return self.root / "data" / "datasets" / name

    def split(self, name: str) -> Path:
        return self.root / "data" / "splits" / f"{name}.csv"

    def ledger(self, dataset: str) -> Path:
        return self.user_path(f"ledger/{dataset}.csv")

    @property
    def require_input(self) -> Path:
        return self.inputs / "require.json"

    @property
    def teacher_input(self) -> Path:
        return self.inputs / "teacher.json"

    def teacher(self, dataset: str) -> Path:
        return self.root / "data" / "teacher" / dataset

    def run(self, key: RunKey, place: Place = "study") -> Path:
        return self.root / "data" / place / "runs" / str(key)

    def checkpoint(self, key: RunKey, place: Place = "study") -> Path:
        return self.root / "data" / place / "checkpoints" / f"{key}.safetensors"

    def profile(self, place: Place = "study") -> Path:
        return self.root / "data" / "profiles" / f"{place}.json"

    def runtime(self, name: str) -> Path:
        return self.root / "data" / "runtimes" / name

    @property
    def search(self) -> Path:
        return self.root / "search.json"

    @property
    def search_input(self) -> Path:
        return self.inputs / "search.json"

    @property
    def analysis(self) -> Path:
        return self.root / "data" / "analysis"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics"

    @property
    def plots(self) -> Path:
        return self.root / "plots"
