"""What every runtime's loaded model is: a function from a batch of images to their logits."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from featherbench.core.shape import InputShape

INPUT = "images"
OUTPUT = "logits"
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
    def __call__(self, images: Floats) -> Floats:
        """From ``[images, 3, height, width]`` to ``[images, classes]``."""


def one_pass(session: Session, shape: InputShape) -> Callable[[], object]:
    """What a latency is the time of."""
    return partial(session, np.random.default_rng(0).standard_normal((1, *shape.chw), np.float32))
