import numpy as np
import onnx
import pytest
import torch
from torch import nn

from featherbench.core.shape import InputShape
from featherbench.export.convert import write_fp32
from featherbench.export.errors import ExportError
from featherbench.export.quantize import quantize_untrained
from featherbench.inference.runtimes import SESSIONS, session_of
from featherbench.models.build import build_model
from featherbench.models.catalogue import CATALOGUE
from tests.export.networks import Unsupported
from tests.export.studies import in_runtimes

FUSABLE = ("repvit_m1", "mobileone_s0", "fastvit_t8")


def with_images(model, side=64):
    images = torch.randn(32, 3, side, side) + torch.randn(32, 3, 1, 1)
    # With its initial statistics, a network can give the same logits for every image.
    torch.optim.swa_utils.update_bn([images], model)
    with torch.no_grad():
        expected = model.eval()(images[:7]).numpy()
    assert np.ptp(expected, axis=0).max() > 0.02
    return images.numpy(), expected


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "runtime"),
    [
        pytest.param(*pair, marks=[] if pair == ("repvit_m1", "onnx") else pytest.mark.slow)
        for pair in [
            *((name, runtime) for name in CATALOGUE for runtime in SESSIONS),
            *((name, "onnx") for name in FUSABLE[1:]),
            *(("mobilenetv3_small_100 cut by 1", runtime) for runtime in SESSIONS),
        ]
    ],
)
def test_models_export_with_pytorchs_logits_at_batches_of_1_and_7(name, runtime, tmp_path):
    model = build_model(name, 10, InputShape.of(64))
    images, expected = with_images(model)
    written = write_fp32(runtime, model, images[-2:], tmp_path)
    session = session_of(runtime)(tmp_path)
    for batch in (1, 7):
        np.testing.assert_allclose(session(images[:batch]), expected[:batch], 0, 1e-3)

    params, unfused = written.counts[0]["value"], sum(p.numel() for p in model.parameters())
    assert written.fused == (name in FUSABLE) == (params < unfused)
    if " cut by " in name:
        assert len(session.outputs(images[:1])) > 1  # Features, for the flag on unfamiliar images.
    if runtime == "onnx":
        in_file = sum(
            node.op_type == "Conv" for node in onnx.load(tmp_path / "model.onnx").graph.node
        )
        in_model = sum(isinstance(module, nn.Conv2d) for module in model.modules())
        assert in_file < in_model if name in FUSABLE else in_file == in_model


@pytest.mark.parametrize("runtime", in_runtimes(*SESSIONS))
@pytest.mark.parametrize(
    "pool",
    [nn.AdaptiveAvgPool2d(5), nn.AdaptiveAvgPool2d((4, None)), nn.AdaptiveMaxPool2d((3, 2))],
    ids=str,
)
def test_adaptive_pooling_to_any_size_exports(runtime, pool, tmp_path):
    body = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), pool, nn.Flatten())
    model = nn.Sequential(body, nn.Linear(body(torch.zeros(1, 3, 32, 32)).shape[1], 3))
    images, expected = with_images(model, 32)
    write_fp32(runtime, model, images[:2], tmp_path)
    np.testing.assert_allclose(session_of(runtime)(tmp_path)(images[:7]), expected, 0, 1e-4)


@pytest.mark.parametrize("runtime", in_runtimes("onnx", "ncnn"))
def test_an_operator_that_a_runtime_lacks_is_named_and_nothing_is_printed(runtime, tmp_path, capfd):
    with pytest.raises(ExportError, match="lgamma"):
        write_fp32(runtime, Unsupported(3), np.zeros((2, 3, 24, 24), np.float32), tmp_path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("runtime", in_runtimes("onnx", "openvino", "litert"))
@pytest.mark.parametrize("head", ["convolution", "linear"])
def test_int8_logits_are_not_rounded_to_8_bits(runtime, head, tmp_path):
    pooling = (nn.AdaptiveAvgPool2d(1), nn.Flatten())
    squeezenets, usual = (nn.Conv2d(64, 40, 1), nn.ReLU(), *pooling), (*pooling, nn.Linear(64, 40))
    body = (nn.Conv2d(3, 64, 3, 2), nn.ReLU(), nn.Conv2d(64, 64, 3, 4), nn.ReLU())
    model = nn.Sequential(*body, *(usual if head == "linear" else squeezenets))
    images, expected = with_images(model, 8)
    write_fp32(runtime, model, images[:2], tmp_path / "fp32")
    (tmp_path / "int8").mkdir()
    quantize_untrained(f"{runtime}_int8", tmp_path / "fp32", tmp_path / "int8", images)
    logits = session_of(runtime)(tmp_path / "int8")(images)
    assert len(np.unique(logits)) > 256
    assert 1e-5 < np.abs(logits[:7] - expected).mean() < 0.02
    fp32, int8 = (
        sum(file.stat().st_size for file in (tmp_path / n).iterdir()) for n in ("fp32", "int8")
    )
    assert int8 < 0.5 * fp32
