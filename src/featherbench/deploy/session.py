"""What every runtime's loaded model is: a function from a batch of images to their logits."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from featherbench.core.shape import InputShape
from featherbench.deploy.familiar import Familiar

INPUT = "images"
OUTPUT = "logits"
FEATURES = "features_{}"
Floats = NDArray[np.float32]


class Session(ABC):
    """The files in a folder, on the CPU and in full precision unless they are int8.

    ``PACKAGE`` is what pip installs to run ``FILES``, and ``USAGE`` is the card's way to get
    ``logits`` from ``folder`` and a ``batch`` of one image.
    """

    TITLE: ClassVar[str]
    PACKAGE: ClassVar[str]
    FILES: ClassVar[tuple[str, ...]]
    USAGE: ClassVar[str]

    @abstractmethod
    def __init__(self, folder: Path, threads: int = 1, callers: int = 1) -> None:
        """Each of ``callers`` Python threads may call at once, and keep ``threads`` cores busy."""

    @abstractmethod
    def outputs(self, images: Floats) -> list[Floats]:
        """From ``[images, 3, height, width]`` to ``[images, classes]``, and then any features."""

    def __call__(self, images: Floats) -> Floats:
        return self.outputs(images)[0]


def joined(outputs: list[list[Floats]]) -> list[Floats]:
    """The outputs of several passes, as those of one."""
    return (
        outputs[0] if len(outputs) == 1 else list(map(np.concatenate, zip(*outputs, strict=True)))
    )


def one_pass(session: Session, shape: InputShape) -> Callable[[], object]:
    """What a latency is the time of: the network, and the test for an unfamiliar image."""
    image = np.random.default_rng(0).standard_normal((1, *shape.chw), np.float32)
    if not (features := session.outputs(image)[1:]):
        return lambda: session.outputs(image)
    familiar = Familiar.costing_as([each.shape[1] for each in features])
    return lambda: familiar.flags(session.outputs(image)[1:])
