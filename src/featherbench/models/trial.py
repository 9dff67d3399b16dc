"""Trying a network as a run will use it, so that it fails before anything trains."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from featherbench.core.errors import FeatherbenchError, some
from featherbench.core.shape import InputShape
from featherbench.models.build import check_forward, check_logits
from featherbench.models.failures import refusing


def check_training(model: nn.Module, name: str, num_classes: int, shape: InputShape) -> None:
    """Evaluate two images, then find their gradients in train mode. This changes the model."""
    check_forward(model, name, num_classes, shape)
    images = torch.randn(2, *shape.chw, generator=torch.Generator().manual_seed(0))
    problem = f'"{name}" cannot be trained on {shape.pixels} px images'
    with refusing(problem, "Change the model or the image size, or leave this model out."):
        output = model.train()(images)
        logits = output[0] if isinstance(output, tuple | list) and output else output
        check_logits(logits, name, num_classes, " in train mode")
        if not logits.requires_grad:
            raise FeatherbenchError(
                f"{problem}: its logits depend on no trainable parameter. Unfreeze its head."
            )
        cross_entropy(logits.float(), torch.zeros(2, dtype=torch.long)).backward()
        state = model.state_dict()
    if others := [key for key, value in state.items() if not isinstance(value, Tensor)]:
        raise FeatherbenchError(
            f'"{name}" has {some(others, 3)} in its state dict, and a checkpoint holds only '
            "tensors. Keep that state in a buffer."
        )
