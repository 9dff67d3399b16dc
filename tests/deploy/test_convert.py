import numpy as np
import onnx
import pytest
import torch

from featherbench.core.shape import InputShape
from featherbench.deploy.convert import write_onnx
from featherbench.deploy.session import Session
from featherbench.models.build import build_model
from featherbench.models.catalogue import CATALOGUE

FUSABLE = ("repvit_m1", "mobileone_s0", "fastvit_t8")
QUICK = ("repvit_m1",)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow)
        for name in dict.fromkeys((*CATALOGUE, *FUSABLE))
    ],
)
def test_models_export_with_pytorchs_logits_at_batches_of_1_and_7(name, tmp_path):
    torch.manual_seed(0)
    images = torch.randn(32, 3, 64, 64) + torch.randn(32, 3, 1, 1)
    model = build_model(name, 10, InputShape.of(64))
    # With its initial statistics, a network can give the same logits for every image.
    torch.optim.swa_utils.update_bn([images], model)
    expected = model.eval()(images[:7]).detach().numpy()
    assert np.ptp(expected, axis=0).max() > 0.02

    path = tmp_path / "model.onnx"
    assert write_onnx(model, images[-2:].numpy(), path) == (name in FUSABLE)
    session = Session(path, threads=1)
    for batch in (1, 7):
        np.testing.assert_allclose(session(images[:batch].numpy()), expected[:batch], 0, 1e-3)
    in_file = sum(node.op_type == "Conv" for node in onnx.load(path).graph.node)
    in_model = sum(isinstance(module, torch.nn.Conv2d) for module in model.modules())
    assert in_file < in_model if name in FUSABLE else in_file == in_model
