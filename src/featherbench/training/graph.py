"""Replaying a training step as a CUDA graph, which saves launching its kernels one by one."""

from collections.abc import Callable

import torch
from torch import Tensor

_EAGER_STEPS = 3


class GraphedStep:
    """Wraps a step whose arguments keep their shapes. Each call is exactly one step."""

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self.step = step
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, *batch: Tensor) -> Tensor:
        self.calls += 1
        if self.calls <= _EAGER_STEPS:
            # Capture needs the optimizer's state and cuDNN's plans to exist, made on a side stream.
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                loss = self.step(*batch)
            torch.cuda.synchronize()
            return loss
        if self.calls == _EAGER_STEPS + 1:
            self.batch = [tensor.clone() for tensor in batch]
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.loss = self.step(*self.batch)
        for held, tensor in zip(self.batch, batch, strict=True):
            held.copy_(tensor)
        self.graph.replay()
        return self.loss
