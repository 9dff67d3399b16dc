"""Writing ONNX graphs as expressions, such as ``graph.Floor(x * 2 + 0.5)``."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, partialmethod
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

_TESTS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_GIVES = dict.fromkeys(_TESTS, "bool") | {"ArgMax": "i8", "Shape": "i8", "MatMulInteger": "i4"}


def indices(values: ArrayLike) -> NDArray[np.int64]:
    """Mark numbers as positions or sizes, whatever the type of the tensors beside them."""
    return np.asarray(values, np.int64)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a ``Graph``."""

    graph: "Graph"
    name: str
    dtype: np.dtype[Any]

    def _with(self, operator: str, other: "Value | ArrayLike") -> "Value":
        return self.graph.node(operator, self, other)

    __add__, __sub__ = partialmethod(_with, "Add"), partialmethod(_with, "Sub")
    __mul__, __truediv__ = partialmethod(_with, "Mul"), partialmethod(_with, "Div")
    __lt__, __le__ = partialmethod(_with, "Less"), partialmethod(_with, "LessOrEqual")
    __gt__, __ge__ = partialmethod(_with, "Greater"), partialmethod(_with, "GreaterOrEqual")
    __and__, __or__ = partialmethod(_with, "And"), partialmethod(_with, "Or")

    def __getitem__(self, index: "Value | ArrayLike") -> "Value":
        return self._with("Gather", index if isinstance(index, Value) else indices(index))

    def astype(self, dtype: DTypeLike) -> "Value":
        cast = self.graph.node("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        return Value(self.graph, cast.name, np.dtype(dtype))

    def reshape(self, *shape: int) -> "Value":
        return self._with("Reshape", indices(shape))

    def info(self, shape: list[int | str] | None = None) -> ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, shape)


@dataclass
class Graph:
    """Nodes and constants in the making. Any ONNX operator is a method.

    A Python number or list among an operator's inputs takes the type of the tensors beside it.
    """

    nodes: list[NodeProto] = field(default_factory=list)
    constants: dict[bytes, TensorProto] = field(default_factory=dict)
    _names: Iterator[str] = field(default_factory=lambda: (f"_{n}" for n in count()))

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return partial(self.node, operator)

    def value(self, name: str, dtype: DTypeLike) -> Value:
        """Refer to a tensor that something else defines."""
        return Value(self, name, np.dtype(dtype))

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        array = np.asarray(values, dtype)
        tensor = numpy_helper.from_array(array)
        if self.constants.setdefault(content := tensor.SerializeToString(), tensor) is tensor:
            tensor.name = next(self._names)
        return self.value(self.constants[content].name, array.dtype)

    def node(self, operator: str, *inputs: "Value | ArrayLike", **attributes: Any) -> Value:
        data = inputs[1:] if operator == "Where" else inputs
        dtype = next((each.dtype for each in data if isinstance(each, Value)), np.dtype(float))
        names = [
            each.name
            if isinstance(each, Value)
            else self.constant(each, getattr(each, "dtype", dtype)).name
            for each in inputs
        ]
        # ONNX Runtime 1.20 cannot load a graph in which it fuses nodes that have no names.
        name = next(self._names)
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return self.value(name, _GIVES.get(operator, dtype))

    def named(self, name: str, value: Value) -> Value:
        self.nodes.append(helper.make_node("Identity", [value.name], [name], name))
        return self.value(name, value.dtype)

    def either(self, test: Value, then: Callable[[], Value], other: Callable[[], Value]) -> Value:
        """Like ``Where``, but only the chosen side is computed."""
        branches: dict[str, GraphProto] = {}
        for name, side in (("then_branch", then), ("else_branch", other)):
            outer, self.nodes = self.nodes, []
            result = side()
            branches[name] = helper.make_graph(self.nodes, name, [], [result.info()])
            self.nodes = outer
        return self.value(self.node("If", test, **branches).name, result.dtype)
