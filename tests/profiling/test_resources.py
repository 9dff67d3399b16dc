import pytest

from featherbench.core.errors import FeatherbenchError
from featherbench.core.resources import resource


@pytest.mark.parametrize(
    ("name", "heading", "kind", "target"),
    [
        ("params", "Parameters", "static", None),
        ("cpu_1t_ms", "CPU latency, 1 thread (ms)", "latency", None),
        ("cpu_16t_p95_ms", "CPU latency, 16 threads, p95 (ms)", "latency", None),
        ("pi.4b.peak_cpu_mib", "Peak CPU tensor memory on pi.4b (MiB)", "memory", "pi.4b"),
    ],
)
def test_any_valid_column_is_described(name, heading, kind, target):
    found = resource(name)
    assert (found.name, found.heading, found.kind, found.target) == (name, heading, kind, target)


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("gmac", "gmacs"),
        ("cpu_0t_ms", "cpu_4t_ms"),
        ("pi.gpu", "pi.gpu_ms"),
        ("cpu_ms", "cpu_1t_ms"),
        ("latency", "cpu_1t_ms"),
        ("pi.latency", "pi.latency_ms"),
    ],
)
def test_a_mistyped_column_gets_the_nearest_name(name, nearest):
    with pytest.raises(FeatherbenchError, match=f'Did you mean "{nearest}"'):
        resource(name)
