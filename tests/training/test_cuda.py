import pytest

from featherbench.core.errors import FeatherbenchError
from tests.teacher.studies import TAUGHT, furnished
from tests.training.conftest import Bench

pytestmark = pytest.mark.cuda

CUDA = {"compute.device": "cuda"}
FAST = CUDA | {"compute.cuda_graph": True, "compute.resident_data": True}
STEADY = {"study.scratch": ["tiny_nets:steady"]}
both_paths = pytest.mark.parametrize("path", [CUDA, FAST], ids=["default", "fast"])


@both_paths
def test_mixed_precision_learns_and_repeats(bench, path):
    first, again = bench(path), bench(path)
    run = first.train()
    again.train()
    assert (run.environment.precision, run.test.top1 > 80) == ("fp16", True)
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
    assert Bench(furnished(tmp_path), TAUGHT | path).train().test.top1 > 80


def test_graph_replay_matches_eager_steps(bench):
    eager, graphed = (bench(path | STEADY).trainer() for path in (CUDA, FAST))
    assert {"cuda_graph", "resident_data"} <= set(graphed.fast_paths)
    for epoch in (1, 2, 3):
        expected = [loss.item() for loss in eager.steps(epoch)]
        assert [loss.item() for loss in graphed.steps(epoch)] == pytest.approx(expected, rel=1e-2)
