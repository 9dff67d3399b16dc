"""A training step that is replayed as a CUDA graph.

A small network at a small batch is bound by kernel launches, and a graph launches a whole step at
once. It repeats the kernels of one step and none of its Python, so a step in which the host takes
part is never captured.
"""

import pickle
import random
import warnings
from collections.abc import Callable
from typing import ClassVar
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn

from featherbench.core.errors import note

WARMUP_STEPS = 3


class GraphedStep:
    """A model's step whose arguments keep their shapes. Each call is exactly one step."""

    # A graph keeps the memory of a step's activations for as long as it lives. So of the trainers
    # in a process, such as a search's, only the one that is at work has a graph.
    _holders: ClassVar[WeakSet["GraphedStep"]] = WeakSet()

    def __init__(self, step: Callable[..., Tensor], model: nn.Module) -> None:
        self.step, self.model = step, model
        self.calls = 0
        self.capturable, self.was_captured = True, False
        self.stream = torch.cuda.Stream()
        self._held: tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor] | None = None

    def __call__(self, *batch: Tensor) -> Tensor:
        if self._held is None:
            while self._holders:
                self._holders.pop()._release()
            if not self.capturable:
                return self.step(*batch)
            self.calls += 1
            if self.calls <= WARMUP_STEPS:
                return self._warm_up(batch)
            self._held = self._capture(batch)
        graph, inputs, loss = self._held
        for held, tensor in zip(inputs, batch, strict=True):
            held.copy_(tensor)
        graph.replay()
        return loss

    def _capture(
        self, batch: tuple[Tensor, ...]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in batch]
        with torch.cuda.graph(graph, stream=self.stream):
            loss = self.step(*inputs)
        self._holders.add(self)
        self.was_captured = True
        return graph, inputs, loss

    def _release(self) -> None:
        torch.cuda.synchronize()
        self.model.zero_grad()
        self._held = None
        torch.cuda.empty_cache()

    def _warm_up(self, batch: tuple[Tensor, ...]) -> Tensor:
        """Run eagerly on the capture's stream, where the optimizer's state must be made."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            # The first steps also set things up, which may wait for the device.
            loss = self._watch(batch) if self.calls == WARMUP_STEPS else self.step(*batch)
        torch.cuda.synchronize()
        return loss

    def _watch(self, batch: tuple[Tensor, ...]) -> Tensor:
        """Run a step, and find out whether the host takes part in it."""
        random_state, attributes = _host_random_state(), _attributes(self.model)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            caught.clear()  # Turning the mode on has a warning of its own.
            try:
                loss = self.step(*batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        # torch gives these warnings no class of their own.
        if any("synchronizing CUDA operation" in str(each.message) for each in caught):
            self._stay_eager("waits for the GPU")
        elif _host_random_state() != random_state:
            self._stay_eager("draws random numbers on the CPU")
        elif _attributes(self.model) != attributes:
            self._stay_eager("changes its own attributes as it runs")
        return loss

    def _stay_eager(self, cause: str) -> None:
        self.capturable = False
        note(f"note: training without a CUDA graph, which is slower, since the model {cause}.")


def _host_random_state() -> bytes:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
    return pickle.dumps(states)


def _attributes(model: nn.Module) -> list[object]:
    """List the numbers and tensors that a model's layers hold, such as a count of steps."""
    held = [*(each for layer in model.modules() for each in vars(layer).values()), *model.buffers()]
    # Tuples compare by id first, and keep their tensor alive so that its id is not used again.
    return [
        (id(each), each) if isinstance(each, Tensor) else each
        for each in held
        if isinstance(each, int | float | Tensor)
    ]
