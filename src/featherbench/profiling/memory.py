"""Peak memory of inference on a CPU."""

from itertools import accumulate

import torch
from torch import nn
from torch.autograd.profiler import profile


def peak_cpu_mib(model: nn.Module, image: torch.Tensor) -> float:
    """The most tensor memory held during one pass: weights, input, activations and workspaces.

    It is read from torch's allocator, so unlike a process's size it repeats exactly and holds
    nothing of Python or of another model.
    """
    with torch.inference_mode():
        model(image)  # What a model builds lazily, once, is no part of a steady pass.
        with profile(profile_memory=True) as trace:
            model(image)
    events = [event for event in trace.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    working = max(accumulate((event.nbytes() for event in events), initial=0))
    held = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers(), image))
    return (held + working) / 2**20
