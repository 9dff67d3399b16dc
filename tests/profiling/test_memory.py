import pytest
import torch
from torch import nn

from featherbench.profiling.worker import peak_cpu_mib


def one_mib():
    return torch.zeros(2**18)


@pytest.mark.parametrize(
    ("layers", "peak_mib"),
    [
        ([nn.ReLU(inplace=True)], 1),
        ([nn.ReLU()], 2),
        ([nn.ReLU() for _ in range(6)], 3),
    ],
    ids=["in place", "one output", "earlier outputs are freed"],
)
def test_the_peak_is_the_most_held_at_once(layers, peak_mib):
    assert peak_cpu_mib(nn.Sequential(*layers), one_mib()) == peak_mib


def test_weights_and_buffers_count_but_another_model_does_not():
    large, small = nn.ReLU(), nn.ReLU()
    large.weight = nn.Parameter(torch.zeros(8, 2**18))
    large.register_buffer("statistics", one_mib())
    assert [peak_cpu_mib(model, one_mib()) for model in (small, large, small)] == [2, 11, 2]
