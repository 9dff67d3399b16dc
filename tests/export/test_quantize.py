import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

from featherbench.export.bundle import int8_warnings
from featherbench.export.convert import write_fp32
from featherbench.export.quantize import blocks_that_matter, drift
from featherbench.export.quantizers import tools_for
from featherbench.inference.bundle import Int8Effect, load_bundle
from featherbench.inference.runtimes import session_of
from featherbench.inference.runtimes.onnx import import_onnxruntime
from tests.export.studies import in_runtimes

IMAGES = np.random.default_rng(0).standard_normal((8, 3, 32, 32), np.float32)
# It has hard-swish, squeeze-and-excite and residual blocks.
MOBILE = "mobilenetv3_small_050"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """`converted(name, runtime)` is the folder of a network with random weights."""
    root = tmp_path_factory.mktemp("converted")

    def convert(name, runtime):
        if not (folder := root / f"{name}-{runtime}").exists():
            torch.manual_seed(0)
            size = {"img_size": 32, "dynamic_img_size": False} if "vit" in name else {}
            model = timm.create_model(name, num_classes=5, **size)
            torch.optim.swa_utils.update_bn([torch.from_numpy(IMAGES)], model)
            write_fp32(runtime, model.eval(), IMAGES[:2], folder)
        return folder

    return convert


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def error_of(runtime, folder, fp32):
    own, wanted = (session_of(runtime)(each)(IMAGES) for each in (folder, fp32))
    return np.linalg.norm(own - wanted) / np.linalg.norm(wanted - wanted.mean(axis=0))


def as_loaded(folder):
    """Return the graph that ONNX Runtime runs, after its own rewriting."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder.parent / "loaded.onnx")
    runtime.InferenceSession(folder / "model.onnx", options)
    return onnx.load(options.optimized_model_filepath).graph


def largest_integer_weights(graph):
    at = {"QLinearConv": 3, "QGemm": 3, "DynamicQuantizeMatMul": 1, "MatMulIntegerToFloat": 1}
    tensors = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    layers = (node for node in graph.node if node.op_type in at)
    return [np.abs(tensors[node.input[at[node.op_type]]].astype(int)).max() for node in layers]


@given(st.lists(st.floats(0, 0.1), max_size=12, unique=True))
def test_the_fewest_and_most_sensitive_blocks_stay_in_float(harms):
    def drift_with(in_float, images):
        return sum(harm for at, harm in enumerate(harms) if at not in in_float)

    order = np.argsort(harms)[::-1].tolist()
    enough = next(n for n in range(len(harms) + 1) if drift_with(order[:n], 0) <= 0.04)
    assert blocks_that_matter(len(harms), drift_with) == tuple(sorted(order[:enough]))


def test_drift_shows_changed_answers_however_timid_the_model_is():
    logits = np.log([[0.9, 0.1], [0.1, 0.9]])
    assert drift(np.log([[0.8, 0.2], [0.1, 0.9]]), logits) == pytest.approx(0.05)
    assert drift(-logits / 1000, logits / 1000) > 0.7
    assert drift(logits * np.nan, logits) == 1


def test_only_the_chosen_layers_compute_in_integers_and_with_7_bit_weights(converted, out):
    network, write = tools_for("onnx").calibrate(converted(MOBILE, "onnx"), [IMAGES])
    count = len(network.blocks)
    assert count >= 8
    for in_float in ((), range(0, count, 2), range(count)):
        write(in_float, out)
        layers = sum(bool(each.weights) for each in network.in_float(in_float))
        assert largest_integer_weights(as_loaded(out)) == [64] * (54 - layers)
        assert size_of(out) < 0.45 * size_of(converted(MOBILE, "onnx"))


def test_bias_correction_keeps_each_channels_mean(tmp_path, out):
    """One large weight leaves the others too small for a step, though they add up."""
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 2, 8, 8), torch.nn.Flatten(), torch.nn.Linear(32, 5)
    ).eval()
    with torch.no_grad():
        model[0].weight.fill_(0.005)[:, 0, 0, 0] = 1
    images = IMAGES / 10 + 3
    write_fp32("onnx", model, images[:2], tmp_path / "fp32")
    tools_for("onnx").calibrate(tmp_path / "fp32", [images]).write((), out)
    assert largest_integer_weights(as_loaded(out)) == [64]
    wanted = model(torch.from_numpy(images)).detach()
    np.testing.assert_allclose(session_of("onnx")(out)(images), wanted, atol=0.2)


@pytest.mark.parametrize("runtime", in_runtimes("onnx", "litert"))
def test_small_weights_take_a_third_of_the_room_and_compute_in_float(converted, out, runtime):
    fp32 = converted(MOBILE, runtime)
    tools_for(runtime).shrink(fp32, out)
    assert size_of(out) < 0.38 * size_of(fp32)
    assert 0 < error_of(runtime, out, fp32) < 0.2
    if runtime == "onnx":
        own, usual = (sorted(n.op_type for n in as_loaded(each).node) for each in (out, fp32))
        assert own == usual


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["onnx", "openvino", "litert"])
def test_blocks_go_back_to_float_in_every_runtime(converted, tmp_path, runtime):
    fp32, errors = converted(MOBILE, runtime), []
    network, write = tools_for(runtime).calibrate(fp32, [IMAGES])
    for share in (0, 0.5, 1):
        (out := tmp_path / str(share)).mkdir()
        write(range(int(share * len(network.blocks))), out)
        errors.append(error_of(runtime, out, fp32))
        if runtime == "litert":
            operators = session_of(runtime)(out)._new_interpreter()._get_ops_details()
            (delegate,) = (each for each in operators if each["op_name"] == "DELEGATE")
            ends = operators[0]["inputs"][0], session_of(runtime)(out)._outputs
            assert (ends[0] in delegate["inputs"], set(ends[1])) == (True, set(delegate["outputs"]))
    assert len(set(errors)) == 3
    assert errors[-1] < min(0.2, errors[0] / 2, errors[1] / 2)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["onnx", "openvino", "litert"])
def test_a_transformer_needs_no_calibration_and_answers_alike_in_any_batch(converted, out, runtime):
    fp32 = converted("test_vit", runtime)
    network, write = tools_for(runtime).calibrate(fp32, [])
    write((), out)
    assert network.is_transformer
    assert size_of(out) < 0.6 * size_of(fp32)
    assert 0 < error_of(runtime, out, fp32) < 0.1
    session = session_of(runtime)(out, callers=2)
    np.testing.assert_array_equal(
        session(np.concatenate([IMAGES[:1], 9 * IMAGES]))[:1], session(IMAGES[:1])
    )
    if runtime == "onnx":
        assert set(largest_integer_weights(as_loaded(out))) == {64}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
def test_int8_gives_the_same_logits_on_a_cpu_without_vnni(tmp_path):
    """valgrind's CPU has AVX2 alone, where these inputs and weights would overflow at 8 bits."""
    layers = [torch.nn.Conv2d(3, 16, 1), torch.nn.Conv2d(16, 16, 1), torch.nn.Conv2d(16, 4, 1)]
    model = torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).eval()
    for parameter in model.parameters():
        torch.nn.init.uniform_(parameter, 0.9, 1)
    images = np.ones((2, 3, 8, 8), np.float32)
    write_fp32("onnx", model, images, tmp_path / "fp32")
    tools_for("onnx").calibrate(tmp_path / "fp32", [images]).write((), tmp_path)
    code = (
        "import numpy, onnxruntime; session = onnxruntime.InferenceSession('model.onnx');"
        "print(session.run(None, {'images': numpy.ones((1, 3, 8, 8), 'f4')})[0][0, 0])"
    )
    command = ["valgrind", "--tool=none", "-q", sys.executable, "-c", code]
    found = float(subprocess.check_output(command, cwd=tmp_path))
    assert found == pytest.approx(model(torch.from_numpy(images))[0, 0].item(), rel=0.02)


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

    effect = Int8Effect.model_construct(
        setting="static", diff=diff, ci_low=-3, ci_high=1, fp32_costs=costs(1)
    )
    check = bundle.check.model_copy(update={"agreement": agreement})
    found = [expected in text for text in int8_warnings(effect, check, costs(int8_ms))]
    assert found == ([True] if expected else [])


class WithFeatures(torch.nn.Module):
    """Its features are an output, and also feed the last layer, which stays in float."""

    def __init__(self):
        super().__init__()
        self.body, self.head = torch.nn.Conv2d(3, 64, 3), torch.nn.Linear(64, 32)

    def forward(self, images):
        features = self.body(images).relu().mean((2, 3))
        return self.head(features), features


@pytest.mark.slow
def test_a_litert_signature_gives_the_same_float_outputs_as_the_graph(tmp_path, out):
    torch.manual_seed(0)
    write_fp32("litert", model := WithFeatures().eval(), IMAGES[:2], tmp_path / "fp32")
    tools_for("litert").calibrate(tmp_path / "fp32", [IMAGES]).write((), out)
    named = session_of("litert")(out)._new_interpreter().get_signature_runner()(args_0=IMAGES[:1])
    for index, wanted in enumerate(model(torch.from_numpy(IMAGES[:1]))):
        np.testing.assert_allclose(named[f"output_{index}"], wanted.detach(), atol=0.02)
