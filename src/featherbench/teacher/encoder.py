"""Running the teacher's network: pixels in, features out."""

import inspect
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from featherbench.core.config import DEFAULT_TEACHER
from featherbench.core.errors import FeatherbenchError, refusing, some
from featherbench.core.files import file_sha256
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.models import sources
from featherbench.models.build import build_model
from featherbench.models.devices import choose_device, multiplies_in_bf16, without_tf32
from featherbench.models.features import find_heads, head_inputs
from featherbench.models.records import Teacher
from featherbench.models.threads import share_cores
from featherbench.models.weights import build_pretrained
from featherbench.teacher.dinov2 import load_dinov2
from featherbench.teacher.identity import file_of, require_transformers

Network = tuple[nn.Module, Callable[[Tensor], Tensor]]

_ANY_CLASSES = 7
_ADVICE = "Set teacher.model to an image encoder, and teacher.image_size to a size that it takes."


class Encoder:
    def __init__(self, teacher: Teacher, layout: Layout, device: str) -> None:
        self.teacher, self.device = teacher, choose_device(device)
        is_default = teacher.model == DEFAULT_TEACHER
        other = _from_transformers if teacher.library == "transformers" else _from_classifier
        build = _default if is_default else other
        # A student's draws must not depend on whether its teacher had to be built first.
        with torch.random.fork_rng([]), refusing(f"{teacher.model} cannot be loaded", _ADVICE):
            model, self._features = build(teacher, layout)
        model.eval().to(self.device)
        # Only the default teacher is known to be quicker in bf16, and to lose nothing by it.
        self._in_bf16 = is_default and multiplies_in_bf16(self.device)
        scaling = teacher.normalization
        self._mean, self._std = 255 * torch.tensor([scaling.mean, scaling.std], device=self.device)

    @torch.no_grad()
    def __call__(self, images: Sequence[NDArray[np.uint8]]) -> NDArray[np.float32]:
        share_cores()
        pixels = torch.from_numpy(np.stack(images)).to(self.device)
        inputs = ((pixels - self._mean) / self._std).permute(0, 3, 1, 2)
        # One at a time, an image's rounding cannot depend on which others came with it.
        batches = inputs.split(1) if self.device.type == "cpu" else [inputs]
        problem = f"{self.teacher.model} cannot take {self.teacher.image_size} px images"
        precision = torch.autocast("cpu", torch.bfloat16, self._in_bf16)
        with without_tf32(), precision, refusing(problem, _ADVICE):
            features = torch.cat([self._features(batch).float().cpu() for batch in batches])
        if not features.isfinite().all():
            raise FeatherbenchError(f"{self.teacher.model} gives NaN or infinite features.")
        return features.numpy()


def _default(teacher: Teacher, layout: Layout) -> Network:
    """Load the default teacher, which needs no transformers although its file is in that format.

    The features are the class token, beside the mean over the patches.
    """
    file = file_of(teacher.model, sources.HUB_FILES, layout)
    _check_unchanged(teacher, file_sha256(file))
    model = load_dinov2(file, teacher.image_size)

    def features(batch: Tensor) -> Tensor:
        states = model.forward_features(batch)
        return torch.cat([states[:, 0], states[:, 1:].mean(1)], 1)

    return model, features


def _from_classifier(teacher: Teacher, layout: Layout) -> Network:
    """Load a classifier as the teacher's encoder.

    The features are what the network's own head would be given.
    """
    shape, source = InputShape.of(teacher.image_size), teacher.weights.source
    file = sources.fetch(source, layout)
    _check_unchanged(teacher, file_sha256(file))
    model = build_pretrained(teacher.model, _ANY_CLASSES, shape, source, file)
    heads = find_heads(model, build_model(teacher.model, _ANY_CLASSES + 1, shape))
    return model, lambda batch: torch.cat([*head_inputs(heads, lambda: model(batch)).values()], 1)


def _from_transformers(teacher: Teacher, layout: Layout) -> Network:
    """Load a transformers model as the teacher's encoder.

    The features are the mean over the patches, beside the class token if there is one.
    """
    require_transformers(teacher.model)
    file = file_of(teacher.model, sources.HUB_FILES, layout)
    _check_unchanged(teacher, file_sha256(file))
    file_of(teacher.model, ("config.json",), layout)
    # Neither a repository's own code nor the hub's kernels may be fetched and run.
    os.environ["USE_HUB_KERNELS"] = "0"
    # transformers imports torchao if that is installed, which logs deprecations of its own.
    logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    whole, loading = transformers.AutoModel.from_pretrained(
        file.parent,
        local_files_only=True,
        trust_remote_code=False,
        use_kernels=False,
        dtype=torch.float32,
        output_loading_info=True,
    )
    if lacking := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
        raise FeatherbenchError(f"{file} lacks weights of {teacher.model}: {some(lacking, 3)}.")
    model = getattr(whole, "vision_model", whole)
    options: dict[str, Any] = {}
    if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
        options["interpolate_pos_encoding"] = True
    shapes = {name.rpartition(".")[2]: each.shape for name, each in model.named_parameters()}
    has_token = "cls_token" in shapes or "class_embedding" in shapes
    # These stand between the class token and the patches.
    others = [
        shapes[name][1] for name in ("register_tokens", "distillation_token") if name in shapes
    ]
    if is_masked := model.config.model_type == "vit_mae":
        model.config.mask_ratio = 0.0  # It hides and shuffles patches even in eval mode.

    def features(batch: Tensor) -> Tensor:
        if is_masked:
            patches = (teacher.image_size // model.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=batch.device).expand(len(batch), -1)
        states: Tensor = model(pixel_values=batch, **options).last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        if not has_token:
            return states.mean(1)
        return torch.cat([states[:, 0], states[:, 1 + sum(others) :].mean(1)], 1)

    return model, features


def _check_unchanged(teacher: Teacher, sha256: str) -> None:
    if sha256 != teacher.weights.sha256:
        raise FeatherbenchError(f"{teacher.weights.source} has changed. Run `dvc repro` again.")
