"""The networks as ONNX graphs, in float32 or with their large products in int8. One utterance at a time."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from voxstage.arrays import Array
from voxstage.runtime.sessions import open_session

INPUT, OUTPUT = "features", "embedding"
OPSET, IR_VERSION = 18, 8
LARGE = 4096  # elements from which a weight is handed over beside the graph, not copied into it


@dataclass(frozen=True)
class Node:
    graph: "Graph"
    name: str

    def __add__(self, other: Any) -> "Node":
        return self.graph.node("Add", self, other)

    def __sub__(self, other: Any) -> "Node":
        return self.graph.node("Sub", self, other)

    def __mul__(self, other: Any) -> "Node":
        return self.graph.node("Mul", self, other)


class Graph:
    """`Ops` that record what they are asked. The input is [1, frames, features], and the output [1, dim]."""

    def __init__(self, features: int, weight_range: int = 0, *, exact_means: bool = False) -> None:
        """`weight_range` is the largest int8 weight, or 0 for float32.

        With `exact_means`, only an input's distance from its mean over time goes through int8. The rounding of the
        weights then gives errors that a pooling averages away.
        """
        self.features, self.weight_range = features, weight_range
        self.exact_means = exact_means
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self._neighbours: dict[tuple[int, int], Node] = {}
        self.input = self.node("Squeeze", Node(self, INPUT), np.array([0]))
        self._frames = self.node("Squeeze", self.node("Shape", self.input, end=1))

    def nodes_out(self, kind: str, inputs: tuple[Any, ...], count: int, **attributes: Any) -> list[Node]:
        names = []
        for value in inputs:
            if not isinstance(value, Node | None):
                value = np.asarray(value)
                self.constants[name := f"c{len(self.constants)}"] = np.asarray(
                    value, np.float32 if value.dtype.kind == "f" else None, "C"
                )
                value = Node(self, name)
            names.append(value.name if value else "")
        outputs = [f"v{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return [Node(self, name) for name in outputs]

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> Node:
        return self.nodes_out(kind, inputs, 1, **attributes)[0]

    def linear(self, x: Node, weight: Array, bias: Array | None, *, heavy: bool = False) -> Node:
        if heavy and self.weight_range and self.exact_means:
            mean = self.node("ReduceMean", x, np.array([0]))
            return self._int8_linear(x - mean, weight, None) + self.linear(mean, weight, bias)
        if heavy and self.weight_range:
            return self._int8_linear(x, weight, bias)
        return (
            self.node("Gemm", x, weight.T, bias, transB=1)
            if bias is not None
            else self.node("Gemm", x, weight.T, transB=1)
        )

    def _int8_linear(self, x: Node, weight: Array, bias: Array | None) -> Node:
        """A scale for each output channel of the weights, and one for each frame of the input."""
        steps = np.maximum(np.abs(weight).max(0), 1e-20) / self.weight_range
        peaks = self.floor(self.node("ReduceMax", self.node("Abs", x), np.array([1])), 1e-20)
        levels = self.node("QuantizeLinear", x * self.node("Reciprocal", peaks), 1 / 127, np.uint8(128))
        whole = np.rint(weight / steps).astype(np.int8)
        product = (
            self.node("MatMulIntegerToFloat", levels, whole, 1 / 127, steps, np.uint8(128), domain="com.microsoft")
            * peaks
        )
        return product if bias is None else product + bias

    def context(self, x: Node, size: int, dilation: int) -> Node:
        if (size, dilation) not in self._neighbours:
            frames = self.node("Unsqueeze", self.node("Range", 0, self._frames, 1), np.array([1]))
            places, last = self.node("Abs", frames + (np.arange(size) - size // 2) * dilation), self._frames - 1
            self._neighbours[size, dilation] = last - self.node("Abs", last - places)
        return self.node("Flatten", self.node("Gather", x, self._neighbours[size, dilation]))

    def trim(self, x: Node, front: int, back: int) -> Node:
        return self.node("Slice", x, np.array([front]), np.array([-back or np.iinfo(np.int64).max]))

    def apply(self, function: str, x: Node) -> Node:
        return self.node(function, x)

    def floor(self, x: Node, least: float) -> Node:
        return self.node("Max", x, least)

    def split(self, x: Node, parts: int) -> list[Node]:
        return self.nodes_out("Split", (x,), parts, axis=1, num_outputs=parts)

    def concat(self, parts: list[Node]) -> Node:
        return self.node("Concat", *parts, axis=1)

    def mean(self, x: Node, *, unbiased: bool = False, lost: int = 0) -> Node:
        count = self.node("Cast", self._frames - (lost + unbiased), to=TensorProto.FLOAT)
        return self.divide(self.node("ReduceSum", x, np.array([0])), count)

    def attend(self, logits: Node) -> Node:
        return self.node("Exp", logits - self.node("ReduceMax", logits, np.array([0])))

    def divide(self, x: Node, by: Node) -> Node:
        return self.node("Div", x, by)

    def model(self, output: Node, dim: int, apart: dict[str, Array] | None = None) -> onnx.ModelProto:
        """The weights in `apart` are only declared."""
        tensors = []
        for name, values in self.constants.items():
            if apart and name in apart:
                kind = helper.np_dtype_to_tensor_dtype(values.dtype)
                tensors.append(
                    TensorProto(name=name, data_type=kind, dims=values.shape, data_location=TensorProto.EXTERNAL)
                )
                tensors[-1].external_data.add(key="location", value="memory")
            else:
                tensors.append(numpy_helper.from_array(values, name))
        graph = helper.make_graph(
            [*self.nodes, helper.make_node("Identity", [output.name], [OUTPUT])],
            "voxstage",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [1, "frames", self.features])],
            [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, [1, dim])],
            tensors,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        if self.weight_range:
            opsets.append(helper.make_opsetid("com.microsoft", 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def session(self, output: Node, dim: int) -> Any:
        apart = {name: values for name, values in self.constants.items() if values.size >= LARGE}
        return open_session(self.model(output, dim, apart).SerializeToString(), weights=apart)


@cache
def int8_weight_range() -> int:
    """127, or 63 on processors without VNNI, whose sums of two products would overflow 16 bits."""
    graph = Graph(64, 127)
    session = graph.session(graph.linear(graph.input, np.ones((64, 16), np.float32), None, heavy=True), 16)
    return 127 if np.allclose(session.run(None, {INPUT: np.ones((1, 1, 64), np.float32)})[0], 64, rtol=1e-3) else 63
