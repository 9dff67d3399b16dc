"""A model that has not been trained, as files that cost what the trained one's will."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from featherbench.core.runtimes import INT8
from featherbench.core.shape import InputShape
from featherbench.deploy.convert import Written, as_export_error, write_fp32, write_int8
from featherbench.deploy.parity import check_parity
from featherbench.deploy.runtimes import converter_of, session_of
from featherbench.deploy.session import Floats
from featherbench.models.build import build_model, check_forward

_IMAGES = 8


def write_untrained(
    network: str, classes: int, shape: InputShape, runtime: str, folder: Path
) -> Written:
    """Raise ``ExportError`` unless the FP32 files agree with PyTorch, on images of noise."""
    images, int8 = _noise(shape), runtime.endswith(INT8)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = build_model(network, classes, shape)
        check_forward(model, network, classes, shape)
        # With its initial statistics a network fades to denormal numbers, which are slow.
        with as_export_error("Setting its batch statistics"):
            torch.optim.swa_utils.update_bn([torch.from_numpy(images)], model)
    with TemporaryDirectory() as scratch:
        fp32 = Path(scratch) if int8 else folder
        written = write_fp32(runtime, model.eval(), images[:2], fp32)
        with as_export_error("Checking the exported file"):
            session = session_of(runtime)(fp32)
            check_parity(lambda run, rows: run(images[rows]), np.arange(_IMAGES), model, session)
        if int8:
            quantize_untrained(shape, runtime, fp32, folder)
    return written


def quantize_untrained(shape: InputShape, runtime: str, fp32: Path, folder: Path) -> None:
    setting = next(iter(converter_of(runtime).INT8_SETTINGS))
    write_int8(runtime, fp32, folder, setting, lambda: iter([_noise(shape)]))


def _noise(shape: InputShape) -> Floats:
    draw = np.random.default_rng(0).standard_normal
    return draw((_IMAGES, *shape.chw), np.float32) + draw((_IMAGES, 3, 1, 1), np.float32)
