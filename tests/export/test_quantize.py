from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import timm
import torch

from featherbench.core.study import RunKey
from featherbench.export import quantize
from featherbench.export.bundle import int8_warnings
from featherbench.export.convert import write_fp32
from featherbench.export.exporter import export_run
from featherbench.export.trained import Trained
from featherbench.inference.bundle import Int8Effect, load_bundle
from featherbench.inference.runtimes.onnx import INT8_SETTINGS, calibrate, import_onnxruntime
from tests.export.studies import SMALL


@pytest.mark.parametrize(
    ("agreements", "setting", "largest_weight"),
    [
        ([80, 85, 97, 90], "8bit_minmax", 127),
        ([90, 90, 90, 90], "7bit_minmax", 64),
        ([90, 100], "7bit_averaged", 64),
    ],
)
def test_the_best_setting_is_kept_and_a_tie_goes_to_the_portable_one(
    small_study, tmp_path, monkeypatch, agreements, setting, largest_weight
):
    key, scores = RunKey(SMALL, "hues", "scratch", 0), iter(agreements)
    trained, fp32 = Trained.open(small_study, key), export_run(small_study, key, "onnx")
    monkeypatch.setattr(quantize, "agreement", lambda a, b: next(scores))
    found, _ = quantize.quantize_run(trained, "onnx_int8", fp32.folder, fp32.val, tmp_path)
    assert (found.setting, list(found.val_agreement.values())) == (setting, agreements)
    path = tmp_path / "model.onnx"
    kernels = [t for t in onnx.load(path).graph.initializer if len(t.dims) == 4]
    assert {onnx.numpy_helper.to_array(t).max() for t in kernels} == {largest_weight}


@pytest.mark.parametrize(
    "name", ["test_efficientnet", pytest.param("test_vit", marks=pytest.mark.slow)]
)
def test_one_calibration_gives_each_setting_the_numbers_of_quantize_static(name, tmp_path):
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

    def numbers(path):
        tensors = onnx.load(path).graph.initializer
        return {each.name: onnx.numpy_helper.to_array(each) for each in tensors}

    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=5, **{"img_size": 32} if "vit" in name else {})
    batches = [torch.randn(4, 3, 32, 32) * scale for scale in (1, 3, 0.5)]
    torch.optim.swa_utils.update_bn(batches, model)
    write_fp32("onnx", model.eval(), batches[0][:2].numpy(), tmp_path / "fp32")
    write = calibrate(tmp_path / "fp32", (batch.numpy() for batch in batches))
    folded = tmp_path / "folded.onnx"
    quant_pre_process(tmp_path / "fp32/model.onnx", folded, skip_symbolic_shape=True)
    for setting in INT8_SETTINGS:
        write(setting, tmp_path)
        feeds = iter([*({"images": batch.numpy()} for batch in batches), None])
        quantize_static(
            folded,
            tmp_path / "theirs.onnx",
            SimpleNamespace(get_next=feeds.__next__),
            per_channel=True,
            reduce_range=setting.startswith("7bit"),
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            extra_options={
                "CalibMovingAverage": setting.endswith("averaged"),
                "OpTypesToExcludeOutputQuantization": ["Gemm"],
            },
        )
        ours, theirs = numbers(tmp_path / "model.onnx"), numbers(tmp_path / "theirs.onnx")
        assert ours.keys() == theirs.keys()
        for key, values in theirs.items():
            np.testing.assert_allclose(ours[key], values, rtol=1e-6, err_msg=key)


@pytest.mark.parametrize(
    ("diff", "agreement", "int8_ms", "expected"),
    [
        (-0.5, 98, 0.5, None),
        (-2, 98, 0.5, "much worse"),
        (0, 80, 0.5, "changes the answer for 20.0%"),
        (0, 98, 0.99, "no faster"),
    ],
)
def test_int8_is_warned_of_only_when_worse_or_no_faster(
    small_bundle, diff, agreement, int8_ms, expected
):
    bundle = load_bundle(small_bundle)

    def costs(latency_ms):
        return [
            row.model_copy(update={"value": latency_ms}) if row.threads == 1 else row
            for row in bundle.costs
        ]

    effect = Int8Effect.model_construct(diff=diff, ci_low=-3, ci_high=1, fp32_costs=costs(1))
    check = bundle.check.model_copy(update={"agreement": agreement})
    found = [expected in text for text in int8_warnings(effect, check, costs(int8_ms))]
    assert found == ([True] if expected else [])
