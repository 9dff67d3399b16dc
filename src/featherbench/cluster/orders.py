"""Turning jobs into orders that a node can fill without the study's folder, longest first."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from featherbench.cluster.parcels import Parcel, pack, unpack
from featherbench.core.code import layer_sha256, library_versions
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.data.split_file import load_split
from featherbench.data.store import open_store
from featherbench.models.user import is_user_model, module_file
from featherbench.training.job import Job, JobFiles, files_of

_DATASET, _SPLIT = "dataset", "split.csv"
_ANY_CLASSES = 7
_LAYERS = ("core", "data", "models", "runs", "teacher", "training", "cluster")


@dataclass(frozen=True)
class Order:
    job: Job
    data: Parcel
    weights: Parcel | None
    lesson: Parcel | None
    unlabelled: Parcel | None
    modules: Parcel | None
    code: dict[str, str]


def identity() -> dict[str, str]:
    """The code that would train here: our layers' hashes and the libraries' versions."""
    return {f"featherbench.{layer}": layer_sha256(layer) for layer in _LAYERS} | library_versions()


def longest_first(layout: Layout, jobs: list[Job]) -> list[Job]:
    """Rank by epochs × training images × operations for an image. Early stopping is unknown."""

    @cache
    def images(name: str) -> int:
        return len(load_split(layout.split(name), open_store(layout.dataset(name)))["train"])

    several = len({(job.model.model, job.shape) for job in jobs}) > 1

    def work(job: Job) -> float:
        gmacs = _try_model(job.model.model, job.shape) if several else 1
        return job.duration.epochs * images(job.key.dataset) * gmacs

    return sorted(jobs, key=work, reverse=True)


def make_orders(layout: Layout, jobs: list[Job]) -> list[Order]:
    """Pack each dataset, weights file, lesson and user's model once, however many runs share it."""

    @cache
    def data(dataset: Path, split: Path) -> Parcel:
        return pack({f"{_DATASET}/{f.name}": f for f in dataset.iterdir()} | {_SPLIT: split})

    @cache
    def one(path: Path | None) -> Parcel | None:
        # The suffix tells the readers the format.
        return pack({f"file{path.suffix}": path}) if path else None

    own = {job.model.model: job.shape for job in jobs if is_user_model(job.model.model)}
    # One parcel for all, since a worker's process imports a module once and serves many runs.
    sources = {k: v for name, shape in own.items() for k, v in _module_files(name, shape).items()}
    modules = pack(sources) if sources else None
    return [
        Order(
            job,
            data(files.dataset, files.split),
            one(files.weights),
            one(files.lesson),
            one(files.unlabelled),
            modules,
            identity(),
        )
        for job in jobs
        for files in [files_of(job, layout)]
    ]


def files_in(order: Order, home: Path) -> JobFiles:
    """A job's files, unpacked on this node."""
    data = unpack(order.data, home)
    others = (order.weights, order.lesson, order.unlabelled)
    found = (next(unpack(parcel, home).iterdir()) if parcel else None for parcel in others)
    return JobFiles(data / _DATASET, data / _SPLIT, *found)


@cache
def _try_model(name: str, shape: InputShape) -> float:
    """Build a model and run it once. Return its GMACs, and never zero."""
    import torch

    from featherbench.models.build import build_model
    from featherbench.profiling.static import count_gmacs

    gmacs = 0.0
    with suppress(Exception):  # The model's own runs will report this, and the others must go on.
        gmacs, _ = count_gmacs(build_model(name, _ANY_CLASSES, shape), torch.zeros(1, *shape.chw))
    return max(gmacs, 1e-9)


def _module_files(name: str, shape: InputShape) -> dict[str, Path]:
    """A user's module, with all that it imports from beside it. Nothing if it is installed."""
    file = module_file(name)
    base = file.parents[name.partition(":")[0].count(".") + (file.stem == "__init__")]
    if base.name in ("site-packages", "dist-packages"):
        return {}
    _try_model(name, shape)
    files = {file}
    for module_name, module in list(sys.modules.items()):
        top = module_name.partition(".")[0]
        path = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        # A virtual environment may lie in the same folder, so being under it is not enough.
        if top != "featherbench" and (path == base / f"{top}.py" or base / top in path.parents):
            files.add(path)
    return {path.relative_to(base).as_posix(): path for path in files}
