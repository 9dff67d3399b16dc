"""A run as a task for a node: its files in transfer, and what runs there."""

import hashlib
import io
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import atomic_folder, json_sha256
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.core.versions import layer_sha256, library_versions, release
from featherbench.data.store import load_split, open_store
from featherbench.models.user import is_user_model, model_files, module_file, module_sha256
from featherbench.models.user_code import is_installed
from featherbench.training.job import Job, JobFiles, files_of
from featherbench.training.stage import import_loop

# Pieces let a dataset be larger than a node's memory.
_PIECE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class FileTransfer:
    """Files on their way to a node.

    ``pieces`` are references, for which Ray moves nothing until a node asks.
    """

    sha256: str
    pieces: dict[str, list[Any]]


def pack(files: Mapping[str, Path]) -> FileTransfer:
    """Copy files, given by their names in the transfer, as they are now."""
    pieces: dict[str, list[Any]] = {name: [] for name in files}
    hashes = {}
    for name, path in files.items():
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                digest.update(piece)
                pieces[name].append(ray.put(piece))
        hashes[name] = digest.hexdigest()
    return FileTransfer(json_sha256(hashes), pieces)


def transfers_folder(home: Path) -> Path:
    return home / "parcels"


def unpack(transfer: FileTransfer, home: Path) -> Path:
    """Return the folder of a transfer's files on this node.

    Only the first run to need them fetches them.
    """
    folder = transfers_folder(home) / transfer.sha256
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            with atomic_folder(folder) as partial:
                for name, pieces in transfer.pieces.items():
                    (partial / name).parent.mkdir(parents=True, exist_ok=True)
                    with (partial / name).open("wb") as file:
                        file.writelines(ray.get(piece) for piece in pieces)
    return folder


_DATASET, _SPLIT = "dataset", "split.csv"
_ANY_CLASSES = 7
_LAYERS = ("core", "data", "models", "runs", "teacher", "training", "cluster")


@dataclass(frozen=True)
class Task:
    job: Job
    data: FileTransfer
    weights: FileTransfer | None
    soft_targets: FileTransfer | None
    unlabelled: FileTransfer | None
    refit_targets: FileTransfer | None
    modules: FileTransfer | None
    code: dict[str, str]


def identity() -> dict[str, str]:
    """Identify the code that would train here: our layers' hashes and the libraries' versions."""
    return {f"featherbench.{layer}": layer_sha256(layer) for layer in _LAYERS} | library_versions()


def longest_first(layout: Layout, jobs: list[Job]) -> list[Job]:
    """Rank by epochs × training images × operations for an image. Early stopping is unknown."""

    @cache
    def images(name: str) -> int:
        return len(load_split(layout.split(name), open_store(layout.dataset(name)))["train"])

    several = len({(job.model.model, job.shape) for job in jobs}) > 1

    def work(job: Job) -> float:
        gmacs = _try_model(job.model.model, job.shape) if several else 1
        return job.duration.epochs * job.epoch_images(images(job.key.dataset)) * gmacs

    return sorted(jobs, key=work, reverse=True)


def make_tasks(layout: Layout, jobs: list[Job]) -> list[Task]:
    """Pack each dataset, weights file, set of soft targets and user's model only once."""

    @cache
    def data(dataset: Path, split: Path) -> FileTransfer:
        return pack({f"{_DATASET}/{f.name}": f for f in dataset.iterdir()} | {_SPLIT: split})

    @cache
    def one(path: Path | None) -> FileTransfer | None:
        # The suffix tells the readers the format.
        return pack({f"file{path.suffix}": path}) if path else None

    own = {job.model.model for job in jobs if is_user_model(job.model.model)}
    # One transfer for all, since a worker's process imports a module once and serves many runs.
    sources = {k: v for name in sorted(own) for k, v in _module_files(name).items()}
    modules = pack(sources) if sources else None
    return [
        Task(
            job,
            data(files.dataset, files.split),
            one(files.weights),
            one(files.soft_targets),
            one(files.unlabelled),
            one(files.refit_targets),
            modules,
            identity(),
        )
        for job in jobs
        for files in [files_of(job, layout)]
    ]


def files_in(task: Task, home: Path) -> JobFiles:
    """Return a job's files, unpacked on this node."""
    data = unpack(task.data, home)
    others = (task.weights, task.soft_targets, task.unlabelled, task.refit_targets)
    found = (next(unpack(transfer, home).iterdir()) if transfer else None for transfer in others)
    return JobFiles(data / _DATASET, data / _SPLIT, *found)


@cache
def _try_model(name: str, shape: InputShape) -> float:
    """Build a model and run it once. Return its GMACs, and never zero."""
    import torch

    from featherbench.models.build import build_model
    from featherbench.profiling.flops import count_gmacs

    gmacs = 0.0
    with suppress(Exception):  # The model's own runs will report this, and the others must go on.
        gmacs, _ = count_gmacs(build_model(name, _ANY_CLASSES, shape), torch.zeros(1, *shape.chw))
    return max(gmacs, 1e-9)


def _module_files(name: str) -> dict[str, Path]:
    """Return a user's model's files, by where a node must have them to import them.

    There are none if it is installed.
    """
    file = module_file(name).resolve()
    if is_installed(file):
        return {}
    base = file.parents[name.partition(":")[0].count(".") + (file.stem == "__init__")]
    found = {}
    for path in model_files(name):
        home = base
        if base not in path.parents:
            home = next(each for each in path.parents if not (each / "__init__.py").exists())
        found[path.relative_to(home).as_posix()] = path
    return found


class Mailbox:
    """A queue that carries the workers' lines to the driver.

    Ray's own log relay drops and merges lines.
    """

    def __init__(self) -> None:
        self._letters: list[tuple[str, list[str]]] = []

    def post(self, line: str, notes: list[str]) -> None:
        self._letters.append((line, notes))

    def collect(self) -> list[tuple[str, list[str]]]:
        letters, self._letters = self._letters, []
        return letters


def differences(theirs: dict[str, str], ours: dict[str, str]) -> str:
    """Describe how a node's code differs from the driver's. The text is empty when it does not."""
    return "; ".join(
        f"the code of {name} differs"
        if name.startswith("featherbench.")
        else f"it has {name} {theirs.get(name)}, not {value}"
        for name, value in ours.items()
        if release(theirs.get(name, "")) != release(value)
    )


def fill(task: Task, threads: int, home: Path | None, mailbox: Any) -> dict[str, bytes] | str:
    """Train one run. Return its files, as its stage names them, or the reason that it failed.

    ``home`` keeps received files and unfinished state, by default in Ray's folder on this node.
    """
    try:
        return _train(task, threads, home or _node_home(), mailbox)
    except ray.exceptions.RayError:
        raise  # Trouble with the cluster, for which the run is tried again.
    except FeatherbenchError as error:
        return str(error)
    except Exception as error:  # A user's model can raise anything.
        return f"{type(error).__name__}: {error}"


def _node_home() -> Path:
    context = ray.get_runtime_context()
    return Path(context.get_temp_dir(), context.get_session_name(), "featherbench")


def _train(task: Task, threads: int, home: Path, mailbox: Any) -> dict[str, bytes]:
    job = task.job
    # Set as `dvc repro` gets it, before torch loads: set_num_threads also changes MKL's mode.
    os.environ["OMP_NUM_THREADS"] = str(threads)
    import_loop()
    from featherbench.training.loop import train
    from featherbench.training.resume import claim_slot

    # The node was checked, but its files may have been replaced before this process started.
    if found := differences(identity(), task.code):
        raise FeatherbenchError(f"its worker was refused: {found}.")
    if job.model.module_sha256:
        _import_user_module(task, home)
    files = files_in(task, home)
    notes = io.StringIO()

    def say(line: str) -> None:
        ray.get(mailbox.post.remote(line, notes.getvalue().splitlines()))
        notes.seek(0)
        notes.truncate()

    with claim_slot(home, job) as slot, tempfile.TemporaryDirectory() as name:
        out = Layout(Path(name))
        run_folder, checkpoint = out.run(job.key), out.checkpoint(job.key)
        with redirect_stderr(notes):
            train(job, files, slot, run_folder, checkpoint, say=say)
        return {
            path.relative_to(run_folder.parents[1]).as_posix(): path.read_bytes()
            for path in (checkpoint, *run_folder.rglob("*"))
            if path.is_file()
        }


def _import_user_module(task: Task, home: Path) -> None:
    name = task.job.model.model
    module = name.partition(":")[0]
    if task.modules:
        sys.path.insert(0, str(unpack(task.modules, home)))
    import_module(module)
    if module_sha256(name) != task.job.model.module_sha256:
        raise FeatherbenchError(f'its worker was refused: the code of "{module}" differs there.')
