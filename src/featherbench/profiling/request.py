"""What is asked of the code that builds and measures models, and what it answers."""

from typing import NamedTuple

from featherbench.core.config import ProfileConfig
from featherbench.core.records import Record
from featherbench.core.shape import ImageSize, InputShape
from featherbench.core.study import split_cut
from featherbench.models.user import module_sha256
from featherbench.profiling.records import Measurement


class Subject(NamedTuple):
    """What is built and measured under a name, which may be a variant's."""

    network: str
    shape: InputShape

    @property
    def key(self) -> tuple[str, ImageSize]:
        """The architecture and the input size. Subjects that share these do the same arithmetic."""
        name, cut = split_cut(self.network)
        if name.startswith(("timm/", "torchvision/")):
            name = name.partition(".")[0]  # The rest names a checkpoint.
        own = f"-cut{cut}" if cut else ""
        return name + own + (module_sha256(self.network) or ""), self.shape.size


class WorkerRequest(Record):
    """What a profiling worker is asked to measure.

    ``threads`` asks for CPU latency, ``static`` for counts, ``memory`` for the CPU's peak of
    memory, and ``gpu`` for the GPU's latency and memory.
    """

    models: dict[str, Subject]
    classes: int
    machine: str
    protocol: ProfileConfig
    threads: int | None = None
    static: bool = False
    memory: bool = False
    gpu: bool = False

    def row(self, model: str, resource: str, **fields: object) -> Measurement:
        """Make a row of this request, which is not measured unless ``fields`` holds a value."""
        key: dict[str, object] = {"model": model, "classes": self.classes, "machine": self.machine}
        key["image_size"] = self.models[model].shape.size
        return Measurement.model_validate(key | {"resource": resource, "value": None} | fields)


class WorkerResult(Record):
    measurements: list[Measurement]
    error: str | None = None
