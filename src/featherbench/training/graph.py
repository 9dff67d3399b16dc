"""Replaying a training step as a CUDA graph, which saves launching its kernels one by one."""

import pickle
import random
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from featherbench.core.errors import note

_WARMUP_STEPS = 3


class GraphedStep:
    """Wraps a step whose arguments keep their shapes. Each call is exactly one step.

    A graph repeats the kernels of one step and none of its Python. So a step that reads a value
    from the device, or draws a random number on the host, is never captured.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self.step = step
        self.calls = 0
        self.capturable = True
        self.stream = torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *batch: Tensor) -> Tensor:
        if not self.capturable:
            return self.step(*batch)
        self.calls += 1
        if self.calls <= _WARMUP_STEPS:
            return self._warm_up(batch)
        if self.graph is None:
            self.batch, self.graph = [tensor.clone() for tensor in batch], torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.loss = self.step(*self.batch)
        for held, tensor in zip(self.batch, batch, strict=True):
            held.copy_(tensor)
        self.graph.replay()
        return self.loss

    def _warm_up(self, batch: tuple[Tensor, ...]) -> Tensor:
        """Run eagerly on the capture's stream, where the optimizer's state must be made."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            # The first steps also set things up, which may wait for the device.
            loss = self._watch(batch) if self.calls == _WARMUP_STEPS else self.step(*batch)
        torch.cuda.synchronize()
        return loss

    def _watch(self, batch: tuple[Tensor, ...]) -> Tensor:
        """Run a step, and find out whether the host takes part in it."""
        before = _host_random_state()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            caught.clear()  # Turning the mode on has a warning of its own.
            try:
                loss = self.step(*batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        # torch gives these warnings no class of their own.
        waits = any("synchronizing CUDA operation" in str(each.message) for each in caught)
        if waits or _host_random_state() != before:
            self.capturable = False
            cause = "waits for the GPU" if waits else "draws random numbers on the CPU"
            note(f"note: training without a CUDA graph, which is slower, since the model {cause}.")
        return loss


def _host_random_state() -> bytes:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
    return pickle.dumps(states)
