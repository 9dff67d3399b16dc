import json

import pytest
from pydantic import TypeAdapter

from featherbench.core.errors import FeatherbenchError
from featherbench.core.resources import Limits


def test_the_lower_of_two_flags_holds_and_the_flags_read_back():
    limits = Limits.from_flags(["cpu_1t_ms=5", "params = 5e6", "cpu_1t_ms=2.5"])
    assert limits == {"cpu_1t_ms": 2.5, "params": 5_000_000}
    assert limits.text == "cpu_1t_ms <= 2.5, params <= 5,000,000"
    assert Limits.from_flags(limits.flags[1::2]) == limits


def test_only_a_measured_cost_above_its_limit_is_over():
    limits = Limits(cpu_1t_ms=2, file_mib=4, gmacs=1)
    costs = {"cpu_1t_ms": 2, "file_mib": 4.00002, "gmacs": None, "params": 9}
    assert limits.over(costs) == {"file_mib": pytest.approx(1.000005)}
    assert limits.excess(costs) == "file_mib is 4.00002, over the limit of 4"


@pytest.mark.parametrize("given", [5, {"gmac": 1}, {"gmacs": 0}, {"gmacs": "1"}, {"gmacs": True}])
def test_a_mistake_is_refused(given):
    with pytest.raises(FeatherbenchError, match="max: "):
        Limits.of(given)


def test_a_record_holds_them_as_a_plain_mapping():
    field = TypeAdapter(Limits)
    limits = field.validate_json('{"gmacs": 1}')
    assert (limits.text, json.loads(field.dump_json(limits))) == ("gmacs <= 1", {"gmacs": 1})
