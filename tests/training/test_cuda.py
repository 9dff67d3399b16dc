import random
import time
from itertools import chain

import pytest
import torch

from featherbench.core.errors import FeatherbenchError
from featherbench.training import backend
from tests.teacher.studies import TAUGHT, furnished
from tests.training.conftest import Bench

pytestmark = pytest.mark.cuda

CUDA = {"compute.device": "cuda"}
STEADY = {"study.scratch": ["tiny_nets:steady"]}


def losses_of(trainer, *epochs):
    return [loss.item() for epoch in epochs for loss in trainer.steps(epoch)]


def eager(trainer):
    trainer.step.capturable = False
    return trainer


@pytest.mark.parametrize("precision", ["auto", "bf16", "fp32"])
def test_training_learns_and_repeats(bench, precision):
    first, again = (bench(CUDA | {"compute.precision": precision}) for _ in range(2))
    run = first.train()
    again.train()
    assert run.environment.precision == {"auto": "fp16"}.get(precision, precision)
    assert {"cuda_graph", "resident_data"} <= set(run.environment.fast_paths)
    assert run.test.top1 > 80
    assert first.results() == again.results()


def test_a_store_too_large_for_the_device_streams_to_the_same_result(bench, monkeypatch):
    resident, streamed = bench(CUDA), bench(CUDA)
    resident.train()
    monkeypatch.setattr(backend, "_MOST_OF_FREE_MEMORY", 0)
    assert "resident_data" not in streamed.train().environment.fast_paths
    assert streamed.results() == resident.results()


def test_a_non_finite_loss_stops_the_run(bench):
    with pytest.raises(FeatherbenchError, match="not finite"):
        bench(CUDA | {"recipe.lr": 1e30}).train()


def test_a_resumed_run_matches(bench):
    steady, broken = bench(CUDA, classes=12), bench(CUDA, classes=12)
    steady.train()
    with pytest.raises(KeyboardInterrupt):
        broken.train(stop_after=1)
    broken.train()
    assert broken.results() == steady.results()


def test_a_student_learns(tmp_path):
    run = Bench(furnished(tmp_path), TAUGHT | CUDA).train()
    assert "cuda_graph" in run.environment.fast_paths
    assert run.test.top1 > 80


@pytest.mark.parametrize("model", ["tiny_nets:steady", "mobilenetv3_small", "efficientnet_b0"])
def test_graph_replay_matches_eager_steps(bench, model):
    study = bench(CUDA | {"study.scratch": [model], "recipe.lr": 3e-4})
    plain = eager(study.trainer())
    expected = losses_of(plain, 1, 2, 3)
    graphed = study.trainer()
    assert losses_of(graphed, 1, 2, 3) == pytest.approx(expected, rel=1e-4)
    assert "cuda_graph" in graphed.fast_paths
    assert "cuda_graph" not in plain.fast_paths


def test_trainers_that_take_turns_learn_as_they_would_alone(bench):
    studies = bench(CUDA), bench(CUDA | STEADY)
    alone = [losses_of(study.trainer(), 1, 2, 3, 4) for study in studies]
    trainers = [study.trainer() for study in studies]
    turns = [[losses_of(trainer, epoch) for trainer in trainers] for epoch in (1, 2, 3, 4)]
    assert [list(chain(*own)) for own in zip(*turns, strict=True)] == alone


def test_waiting_trainers_keep_no_activations(bench):
    study = bench(CUDA | {"study.scratch": ["mobilenetv2"], "image_size": 224})
    trainers, reserved = [study.trainer() for _ in range(3)], []
    for trainer in trainers:
        losses_of(trainer, 1, 2, 3)
        torch.cuda.empty_cache()
        reserved.append(sum(each["total_size"] for each in graphs_memory()))
    assert reserved[0] > 2**26
    assert reserved[2] < 1.5 * reserved[0]


def graphs_memory():
    return [each for each in torch.cuda.memory_snapshot() if each["segment_pool_id"] != (0, 0)]


def test_a_steps_estimate_leaves_out_the_capture(bench):
    trainer = bench(CUDA | {"study.scratch": ["mobilenetv3_small"]}).trainer()
    trainer.model.register_forward_hook(lambda *_: time.sleep(0.5))
    assert trainer.step_seconds() < 0.1


def count_steps(model, _):
    model.seen = getattr(model, "seen", 0) + 1


def replace_a_buffer(model, logits):
    model.register_buffer("mean", logits.detach().mean())


@pytest.mark.parametrize(
    "on_the_host",
    [
        lambda _, logits: logits.sum().item(),
        lambda *_: random.random(),
        lambda *_: torch.rand(1),
        count_steps,
        replace_a_buffer,
    ],
    ids=["reads a value", "python's random", "torch's random", "a counter", "a new buffer"],
)
def test_a_model_that_needs_the_host_runs_its_python_at_every_step(bench, capsys, on_the_host):
    trainer, seen = bench(CUDA).trainer(), []
    trainer.model.register_forward_hook(lambda model, _, out: seen.append(on_the_host(model, out)))
    steps = len(losses_of(trainer, 1, 2, 3))
    assert len(seen) == steps > 4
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
