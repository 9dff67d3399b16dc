import random

import pytest
import torch

from featherbench.core.errors import FeatherbenchError
from tests.teacher.studies import TAUGHT, furnished
from tests.training.conftest import Bench

pytestmark = pytest.mark.cuda

CUDA = {"compute.device": "cuda"}
FAST = CUDA | {"compute.cuda_graph": True, "compute.resident_data": True}
both_paths = pytest.mark.parametrize("path", [CUDA, FAST], ids=["default", "fast"])
STEADY = {"study.scratch": ["tiny_nets:steady"]}


@both_paths
@pytest.mark.parametrize("precision", ["auto", "bf16", "fp32"])
def test_training_learns_and_repeats(bench, path, precision):
    first, again = (bench(path | {"compute.precision": precision}) for _ in range(2))
    run = first.train()
    again.train()
    assert run.environment.precision == {"auto": "fp16"}.get(precision, precision)
    assert ({"cuda_graph", "resident_data"} <= set(run.environment.fast_paths)) == (path is FAST)
    assert run.test.top1 > 80
    assert first.results() == again.results()


@both_paths
def test_a_non_finite_loss_stops_the_run(bench, path):
    with pytest.raises(FeatherbenchError, match="not finite"):
        bench(path | {"recipe.lr": 1e30}).train()


@both_paths
def test_a_resumed_run_matches(bench, path):
    steady, broken = bench(path, classes=12), bench(path, classes=12)
    steady.train()
    with pytest.raises(KeyboardInterrupt):
        broken.train(stop_after=1)
    broken.train()
    assert broken.results() == steady.results()


@both_paths
def test_a_student_learns(tmp_path, path):
    run = Bench(furnished(tmp_path), TAUGHT | path).train()
    assert ("cuda_graph" in run.environment.fast_paths) == (path is FAST)
    assert run.test.top1 > 80


def test_graph_replay_matches_eager_steps(bench):
    eager, graphed = (bench(path | STEADY).trainer() for path in (CUDA, FAST))
    for epoch in (1, 2, 3):
        expected = [loss.item() for loss in eager.steps(epoch)]
        assert [loss.item() for loss in graphed.steps(epoch)] == pytest.approx(expected, rel=1e-4)
    assert "cuda_graph" in graphed.fast_paths
    assert "cuda_graph" not in eager.fast_paths


@pytest.mark.parametrize(
    "on_the_host",
    [lambda logits: logits.sum().item(), lambda _: random.random(), lambda _: torch.rand(1)],
    ids=["reads a value", "python's random", "torch's random"],
)
def test_a_model_that_needs_the_host_runs_its_python_at_every_step(bench, capsys, on_the_host):
    trainer, seen = bench(FAST).trainer(), []
    trainer.model.register_forward_hook(lambda _, __, logits: seen.append(on_the_host(logits)))
    losses = [loss.item() for epoch in (1, 2, 3) for loss in trainer.steps(epoch)]
    assert len(seen) == len(losses) > 4
    assert "cuda_graph" not in trainer.fast_paths
    assert "without a CUDA graph" in capsys.readouterr().err


def test_fp32_convolutions_keep_every_bit(bench):
    trainer, errors = bench(CUDA | {"compute.precision": "fp32"}).trainer(), []
    images, kernel = torch.randn(8, 256, 16, 16).cuda(), torch.randn(256, 256, 3, 3).cuda()
    exact = torch.conv2d(images.double(), kernel.double())
    trainer.model.register_forward_hook(
        lambda *_: errors.append((torch.conv2d(images, kernel) - exact).std() / exact.std())
    )
    next(trainer.steps(1))
    # TF32 is out by about 3e-4.
    assert errors[0] < 2e-5
