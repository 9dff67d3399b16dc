import pytest

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"budgets": {"fast": {"cpu1t_ms": 2}}}, 'budgets.fast.*Did you mean "cpu_1t_ms"'),
        ({"analysis": {"joint": ["params", "gmac"]}}, 'analysis.joint.*Did you mean "gmacs"'),
        ({"analysis": {"all_pair": True}}, 'Did you mean "all_pairs"'),
        ({"analysis": {"pairs": [{"a": "x", "b": "x"}]}}, "two different models"),
        ({"budgets": {"fast": {"cpu_1t_ms": 0}}}, "greater than 0"),
        ({"budgets": {"fast": {"cpu_1t_ms": True}}}, "budgets.fast.cpu_1t_ms"),
    ],
)
def test_a_mistake_names_its_key(content, message):
    with pytest.raises(FeatherbenchError, match=message):
        Config.parse(content)
