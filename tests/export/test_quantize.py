import onnx
import pytest

from featherbench.export import checked
from featherbench.export.bundle import int8_warnings
from featherbench.export.trained import choose_run
from featherbench.inference.bundle import Int8Effect, load_bundle
from tests.export.studies import SMALL


@pytest.mark.parametrize(
    ("agreements", "setting", "largest_weight"),
    [([80, 85, 97, 90], "8bit_minmax", 127), ([90, 90, 90, 90], "7bit_minmax", 64)],
)
def test_the_best_setting_is_kept_and_a_tie_goes_to_the_portable_one(
    small_study, tmp_path, monkeypatch, agreements, setting, largest_weight
):
    trained, scores = choose_run(small_study, SMALL, None, None, None), iter(agreements)
    fp32 = checked.export_fp32(trained, "onnx", tmp_path / "fp32")
    monkeypatch.setattr(checked, "agreement", lambda a, b: next(scores))
    found = checked.export_int8(trained, "onnx_int8", fp32, tmp_path / "fp32", tmp_path).int8
    assert (found.setting, list(found.val_agreement.values())) == (setting, agreements)
    path = tmp_path / "model.onnx"
    kernels = [t for t in onnx.load(path).graph.initializer if len(t.dims) == 4]
    assert {onnx.numpy_helper.to_array(t).max() for t in kernels} == {largest_weight}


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
