"""A model that has not been trained, as files that cost what the trained one's will."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from featherbench.core.runtimes import INT8
from featherbench.core.shape import InputShape
from featherbench.deploy.convert import as_export_error, write_fp32, write_int8
from featherbench.deploy.parity import check_parity
from featherbench.deploy.runtimes import converter_of, session_of
from featherbench.models.build import build_model, check_forward

_IMAGES = 8


def write_untrained(
    network: str, classes: int, shape: InputShape, runtime: str, folder: Path
) -> None:
    """Raise ``ExportError`` unless the FP32 files agree with PyTorch, on images of noise."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = build_model(network, classes, shape)
        check_forward(model, network, classes, shape)
        noise = torch.randn(_IMAGES, *shape.chw) + torch.randn(_IMAGES, 3, 1, 1)
        # With its initial statistics a network fades to denormal numbers, which are slow.
        torch.optim.swa_utils.update_bn([noise], model)
    images, int8 = noise.numpy(), runtime.endswith(INT8)
    with TemporaryDirectory() as scratch:
        fp32 = Path(scratch) if int8 else folder
        write_fp32(runtime, model.eval(), images[:2], fp32)
        with as_export_error("Checking the exported file"):
            session = session_of(runtime)(fp32)
            check_parity(lambda run, rows: run(images[rows]), np.arange(_IMAGES), model, session)
        if int8:
            setting = next(iter(converter_of(runtime).INT8_SETTINGS))
            write_int8(runtime, fp32, folder, setting, lambda: iter([images]))
