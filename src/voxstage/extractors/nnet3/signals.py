"""A node's output over time, and what the components of a TDNN do to it.

Kaldi pads nothing: a layer has only the frames whose whole context exists, so each one loses a few at the ends.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import require
from voxstage.extractors.tdnn.networks import Ops, Value

HEAVY_INPUTS = 256  # a product with fewer, as the first layer's, gains little from int8 and loses much


@dataclass(frozen=True, eq=False)
class Operation:
    """`function` takes `Ops` and the values of the inputs."""

    function: Callable[..., Value]
    inputs: tuple["Operation", ...] = ()

    def then(self, function: Callable[[Ops, Value], Value]) -> "Operation":
        return Operation(function, (self,))

    def build(self, ops: Ops, known: dict["Operation", Value]) -> Value:
        if self not in known:
            known[self] = self.function(ops, *(operand.build(ops, known) for operand in self.inputs))
        return known[self]


@dataclass(frozen=True)
class Signal:
    """It is `raw * scale + shift`, which lets a batch norm be folded into the next product.

    Of T input frames it has those from `left` up to `T - right`. Once pooled, it has one row.
    """

    raw: Operation
    scale: Array
    shift: Array
    left: int = 0
    right: int = 0
    is_pooled: bool = False

    @classmethod
    def plain(cls, raw: Operation, dim: int) -> "Signal":
        return cls(raw, np.ones(dim, np.float32), np.zeros(dim, np.float32))

    @property
    def dim(self) -> int:
        return len(self.scale)

    def with_values(self, raw: Operation, dim: int) -> "Signal":
        """Another signal over the same frames."""
        return dataclasses.replace(Signal.plain(raw, dim), left=self.left, right=self.right, is_pooled=self.is_pooled)

    def scaled_raw(self) -> Operation:
        return self.raw if (self.scale == 1).all() else self.raw.then(lambda ops, x: x * self.scale)

    def value(self) -> Operation:
        scaled = self.scaled_raw()
        return scaled.then(lambda ops, x: x + self.shift) if self.shift.any() else scaled

    def rescaled(self, scale: Array | float, shift: Array | float = 0.0) -> "Signal":
        return dataclasses.replace(self, scale=self.scale * scale, shift=self.shift * scale + shift)

    def offset(self, frames: int) -> "Signal":
        """At time t it has what this one has at t + `frames`."""
        require(not (self.is_pooled and frames), "an Offset after the pooling is not supported")
        return dataclasses.replace(self, left=self.left - frames, right=self.right + frames)

    def within(self, left: int, right: int) -> "Signal":
        front, back = left - self.left, right - self.right
        raw = self.raw.then(lambda ops, x: ops.trim(x, front, back)) if front or back else self.raw
        return dataclasses.replace(self, raw=raw, left=left, right=right)

    def affine(self, weight: Array, bias: Array | None = None) -> "Signal":
        """`weight` is (outputs, inputs)."""
        require(
            weight.ndim == 2 and weight.shape[1] == self.dim, f"weights of shape {weight.shape} get {self.dim} inputs"
        )
        constant = weight @ self.shift + (0 if bias is None else bias)
        heavy = not self.is_pooled and self.dim >= HEAVY_INPUTS

        def product(ops: Ops, x: Value) -> Value:
            folded = weight * self.scale
            folded[np.abs(folded) < 1e-20] = 0  # denormal numbers, which dead channels have, are very slow
            return ops.linear(x, folded.T, constant if constant.any() else None, heavy=heavy)

        return self.with_values(self.raw.then(product), len(weight))

    def rectified(self) -> "Signal":
        return self.with_values(self.value().then(lambda ops, x: ops.apply("Relu", x)), self.dim)

    def normalised(self) -> "Signal":
        """Each frame to a root mean square of 1."""
        averaging = np.full((self.dim, 1), 1 / self.dim, np.float32)

        def normalise(ops: Ops, x: Value) -> Value:
            return ops.divide(x, ops.apply("Sqrt", ops.floor(ops.linear(x * x, averaging, None), 2.0**-66)))

        return self.with_values(self.value().then(normalise), self.dim)

    def pooled(self, variance_floor: float | None) -> "Signal":
        """The mean over time and, given a floor, the deviation."""
        lost = self.left + self.right

        def statistics(ops: Ops, x: Value) -> Value:
            mean = ops.mean(x, lost=lost)
            parts = [mean * self.scale + self.shift]
            if variance_floor is not None:
                centred = x - mean
                variance = ops.mean(centred * centred, lost=lost) * self.scale**2
                parts.append(ops.apply("Sqrt", ops.floor(variance, variance_floor)))
            return ops.concat(parts)

        dim = self.dim if variance_floor is None else 2 * self.dim
        return dataclasses.replace(Signal.plain(self.raw.then(statistics), dim), is_pooled=True)


def _aligned(signals: Sequence[Signal]) -> list[Signal]:
    """Cut to the frames that all of them have."""
    require(
        len({signal.is_pooled for signal in signals}) == 1, "joining frames with pooled statistics is not supported"
    )
    left = max(signal.left for signal in signals)
    right = max(signal.right for signal in signals)
    return [signal.within(left, right) for signal in signals]


def appended(signals: Sequence[Signal]) -> Signal:
    parts = _aligned(signals)
    if len(parts) == 1:
        return parts[0]
    raw = Operation(lambda ops, *values: ops.concat(list(values)), tuple(part.raw for part in parts))
    scale = np.concatenate([part.scale for part in parts])
    shift = np.concatenate([part.shift for part in parts])
    return dataclasses.replace(parts[0], raw=raw, scale=scale, shift=shift)


def summed(signals: Sequence[Signal]) -> Signal:
    parts = _aligned(signals)
    require(len({part.dim for part in parts}) == 1, "the terms of a Sum differ in dimension")
    raw = Operation(lambda ops, *values: reduce(add, values), tuple(part.scaled_raw() for part in parts))
    return parts[0].with_values(raw, parts[0].dim).rescaled(1.0, sum(part.shift for part in parts))
