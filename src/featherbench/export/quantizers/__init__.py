"""One module for each runtime that can be quantized, with what ``Tools`` lists.

A module imports its runtime's packages only inside its functions.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from importlib import import_module
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from featherbench.core.resources import fp32_form
from featherbench.inference.session import Floats

# The first layers hold few weights, and are the most sensitive to their rounding.
_EXACT_SHARE, _FEWEST_TO_SHRINK = 0.04, 2048
_FEWEST_LAYERS, _MOST_BLOCKS = 3, 14


class Operator(NamedTuple):
    """A runtime's ``node``. A layer has ``weights``, and ``is_dense`` unless it convolves."""

    node: Any
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    weights: int = 0
    is_dense: bool = False


class Network(NamedTuple):
    """The operators between an image and its logits, as ``blocks`` that follow each other.

    The ``rest`` always compute in float: the last layer, and what only gives features.
    """

    blocks: list[list[Operator]]
    rest: list[Operator]

    @classmethod
    def of(cls, operators: Sequence[Operator], image: Hashable, logits: Hashable) -> "Network":
        """Cut wherever one tensor carries everything, and no layer loses its activation."""
        varying, needed = {image}, {logits}
        for each in operators:
            varying.update(() if varying.isdisjoint(each.inputs) else each.outputs)
        for each in reversed(operators):
            needed.update(() if needed.isdisjoint(each.outputs) else each.inputs)
        live = [each for each in operators if not varying.isdisjoint(each.outputs)]
        path = [each for each in live if not needed.isdisjoint(each.outputs)]
        layers = [at for at, each in enumerate(path) if each.weights]
        last_use = {name: at for at, each in enumerate(path) for name in each.inputs}
        cuts, held, head = {}, {image}, max(layers, default=0)
        for at, each in enumerate(path[:head]):
            held = {name for name in (*held, *each.outputs) if last_use.get(name, 0) > at}
            joins = len(varying.intersection(each.inputs)) > 1
            if len(held) == 1 and (joins or path[at + 1].weights):
                cuts[sum(layer <= at for layer in layers)] = at + 1
        fewest, starts = max(_FEWEST_LAYERS, len(layers) // _MOST_BLOCKS), {0: 0}
        for before, at in cuts.items():
            if min(before - max(starts), len(layers) - 1 - before) >= fewest:
                starts[before] = at
        edges = [*starts.values(), head]
        features = [each for each in live if needed.isdisjoint(each.outputs)]
        return cls([path[a:b] for a, b in pairwise(edges) if a < b], path[head:] + features)

    @property
    def is_transformer(self) -> bool:
        """Whether most weights before the head are in matrix products."""
        operators = [each for block in self.blocks for each in block]
        return sum(each.weights if each.is_dense else -each.weights for each in operators) > 0

    @property
    def shrinkable(self) -> list[Operator]:
        """The layers whose weights are stored in 8 bits where they compute in float."""
        layers = [each for each in self.in_float(range(len(self.blocks))) if each.weights]
        totals = list(accumulate(each.weights for each in layers))
        return [
            each
            for each, total in zip(layers, totals, strict=True)
            if total > _EXACT_SHARE * totals[-1] and each.weights >= _FEWEST_TO_SHRINK
        ]

    def in_float(self, blocks: Collection[int]) -> list[Operator]:
        return [*(each for at in blocks for each in self.blocks[at]), *self.rest]


class Quantizer(NamedTuple):
    """A calibrated network. ``write`` puts its files in a folder, with some blocks in float."""

    network: Network
    write: Callable[[Collection[int], Path], None]


class Tools(Protocol):
    def shrink(self, fp32: Path, folder: Path) -> None:
        """Store the weights in 8 bits, and compute in float. OpenVINO's module lacks this."""

    def calibrate(self, fp32: Path, batches: Iterable[Floats]) -> Quantizer:
        """Do the work that every choice of blocks shares. A transformer reads no ``batches``."""


def tools_for(runtime: str) -> Tools:
    return cast(Tools, import_module(f"{__name__}.{fp32_form(runtime)}"))
