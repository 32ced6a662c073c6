"""ECAPA and x-vector networks as matrix products over (frames, channels), from SpeechBrain's weights.

They are written once against `Ops`, which builds an ONNX graph for the CPU or computes with torch on a GPU.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from voxstage.arrays import Array

Value = Any  # supports + - * among its kind and with arrays; (frames, channels), or (1, channels) once pooled
DEFAULTS: dict[str, dict[str, Any]] = {
    "ecapa": {"kernel_sizes": [5, 3, 3, 3, 1], "dilations": [1, 2, 3, 4, 1], "lin_neurons": 192, "groups": [1]},
    "xvector": {
        "tdnn_kernel_sizes": [5, 3, 3, 1, 1],
        "tdnn_dilations": [1, 2, 3, 1, 1],
        "lin_neurons": 512,
        "tdnn_blocks": 5,
    },
}
BATCH_NORM_EPSILON = 1e-5
POOLING_NOISE = 5e-5  # the mean of the noise that SpeechBrain's x-vector pooling adds


@dataclass(frozen=True)
class Architecture:
    kind: str  # "ecapa" or "xvector"
    keywords: dict[str, Any]  # of SpeechBrain's class

    def setting(self, name: str) -> Any:
        return (DEFAULTS[self.kind] | self.keywords)[
            name if self.kind == "ecapa" or name == "lin_neurons" else f"tdnn_{name}"
        ]

    def as_wide_as_pooling(self) -> "Architecture":
        """With a last layer that keeps every mean and deviation."""
        return Architecture(self.kind, self.keywords | {"lin_neurons": 2 * self.setting("channels")[-1]})

    @property
    def is_tuned(self) -> bool:
        sizes, dilations = self.setting("kernel_sizes"), self.setting("dilations")
        if not all(
            isinstance(part, list | tuple) and all(isinstance(n, int) for n in part) for part in (sizes, dilations)
        ):
            return False
        odd = len(sizes) == len(dilations) and all(size % 2 for size in sizes)
        return odd and (self.kind == "xvector" or (set(self.setting("groups")) == {1} and sizes[-1] == 1))

    @property
    def min_frames(self) -> int:
        """Reflection at the ends needs more frames than a convolution reaches."""
        pairs = zip(self.setting("kernel_sizes"), self.setting("dilations"), strict=True)
        return max(2, 1 + max(size // 2 * dilation for size, dilation in pairs))


class Ops(Protocol):
    def linear(self, x: Value, weight: Array, bias: Array | None, *, heavy: bool = False) -> Value:
        """`x @ weight + bias`. A heavy one may be computed in int8."""

    def context(self, x: Value, size: int, dilation: int) -> Value:
        """Each frame beside its neighbours, reflected at the ends: (frames, size * channels)."""

    def trim(self, x: Value, front: int, back: int) -> Value:
        """Without so many frames at each end."""

    def apply(self, function: str, x: Value) -> Value:
        """Relu, LeakyRelu, Tanh, Sigmoid or Sqrt."""

    def floor(self, x: Value, least: float) -> Value: ...

    def split(self, x: Value, parts: int) -> list[Value]: ...

    def concat(self, parts: list[Value]) -> Value: ...

    def mean(self, x: Value, *, unbiased: bool = False, lost: int = 0) -> Value:
        """Over time. The unbiased one divides by one less than the number of frames. `lost` of them were trimmed."""

    def attend(self, logits: Value) -> Value:
        """Positive weights over time, in proportion to the exponential."""

    def divide(self, x: Value, by: Value) -> Value: ...


class Affine(NamedTuple):
    """A batch norm, which is folded into the next product wherever one follows."""

    scale: Array
    shift: Array


class _Layers:
    def __init__(self, ops: Ops, weights: Mapping[str, Array]) -> None:
        self.ops, self.weights = ops, weights

    def norm(self, name: str) -> Affine:
        gain, bias, mean, variance = (
            self.weights[f"{name}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
        return Affine(scale, bias - mean * scale)

    def matrix(self, name: str, before: Affine | None = None) -> tuple[Array, Array, int]:
        """The (size * inputs, outputs) matrix of a convolution, its bias and its size."""
        kernel, bias = np.atleast_3d(self.weights[f"{name}.weight"]), self.weights[f"{name}.bias"]
        if before:
            kernel, bias = kernel * before.scale[:, None], bias + np.einsum("oik,i->o", kernel, before.shift)
        return kernel.transpose(0, 2, 1).reshape(len(kernel), -1).T, bias, kernel.shape[2]

    def conv(
        self, name: str, x: Value, dilation: int = 1, before: Affine | None = None, *, heavy: bool = False
    ) -> Value:
        weight, bias, size = self.matrix(name, before)
        return self.ops.linear(self.ops.context(x, size, dilation) if size > 1 else x, weight, bias, heavy=heavy)

    def block(self, name: str, x: Value, dilation: int = 1, *, heavy: bool = False) -> tuple[Value, Affine]:
        """Convolution and ReLU, with the batch norm still to be applied."""
        return self.ops.apply("Relu", self.conv(f"{name}.conv.conv", x, dilation, heavy=heavy)), self.norm(
            f"{name}.norm.norm"
        )

    def normed(self, name: str, x: Value, dilation: int = 1, *, heavy: bool = False) -> Value:
        x, norm = self.block(name, x, dilation, heavy=heavy)
        return x * norm.scale + norm.shift

    def se_res2net(self, name: str, x: Value, dilation: int) -> Value:
        ops, branches = (
            self.ops,
            sum(key.startswith(f"{name}.res2net") and key.endswith("conv.weight") for key in self.weights),
        )
        residual = (
            self.conv(f"{name}.shortcut.conv", x, heavy=True) if f"{name}.shortcut.conv.weight" in self.weights else x
        )
        parts = ops.split(self.normed(f"{name}.tdnn1", x, heavy=True), branches + 1)
        for index in range(1, len(parts)):
            source = parts[index] + parts[index - 1] if index > 1 else parts[index]
            parts[index] = self.normed(f"{name}.res2net_block.blocks.{index - 1}", source, dilation, heavy=True)
        x, norm = self.block(f"{name}.tdnn2", ops.concat(parts), heavy=True)
        squeezed = ops.apply("Relu", self.conv(f"{name}.se_block.conv1.conv", ops.mean(x), before=norm))
        gate = ops.apply("Sigmoid", self.conv(f"{name}.se_block.conv2.conv", squeezed))
        return x * (gate * norm.scale) + gate * norm.shift + residual

    def attentive_pooling(self, x: Value, norm: Affine) -> Value:
        """The batch norm before it is never applied to the frames: only to their statistics, and in the weights."""
        ops, channels, centre = self.ops, len(norm.scale), self.ops.mean(x)
        x = x - centre  # so that the variance below is no small difference of large numbers

        def statistics(mean: Value, variance: Value) -> Value:
            deviation = ops.apply("Sqrt", ops.floor(variance * norm.scale**2, 1e-12))
            return ops.concat([mean * norm.scale + norm.shift, deviation])

        weight, bias, _ = self.matrix("asp.tdnn.conv.conv")
        own, squares = weight[:channels], x * x
        # All that is the same for each frame, the global context too, is computed once.
        constant = ops.linear(centre * norm.scale + norm.shift, own, bias)
        if len(weight) > channels:
            constant = constant + ops.linear(statistics(centre, ops.mean(squares)), weight[channels:], None)
        hidden = ops.apply("Relu", ops.linear(x, own * norm.scale[:, None], None, heavy=True) + constant)
        inner = self.norm("asp.tdnn.norm.norm")
        # The softmax over time does not see a bias.
        logits = ops.linear(
            ops.apply("Tanh", hidden * inner.scale + inner.shift), self.matrix("asp.conv.conv")[0], None, heavy=True
        )
        attention = ops.attend(logits)
        total = ops.mean(attention)
        mean = ops.divide(ops.mean(attention * x), total)
        return statistics(mean + centre, ops.divide(ops.mean(attention * squares), total) - mean * mean)


def embed(ops: Ops, x: Value, architecture: Architecture, weights: Mapping[str, Array]) -> Value:
    """(frames, features) to (1, dim)."""
    layers, dilations = _Layers(ops, weights), architecture.setting("dilations")
    if architecture.kind == "ecapa":
        outputs = [layers.normed("blocks.0", x, dilations[0])]
        for index in range(1, len(dilations) - 1):
            outputs.append(layers.se_res2net(f"blocks.{index}", outputs[-1], dilations[index]))
        pooled = layers.attentive_pooling(*layers.block("mfa", ops.concat(outputs[1:]), heavy=True))
        return layers.conv("fc.conv", pooled, before=layers.norm("asp_bn.norm"))

    count, norm = architecture.setting("blocks"), None
    for index in range(count):
        x = ops.apply("LeakyRelu", layers.conv(f"blocks.{3 * index}.conv", x, dilations[index], before=norm))
        norm = layers.norm(f"blocks.{3 * index + 2}.norm")
    assert norm is not None
    centred = x - (mean := ops.mean(x))
    deviation = ops.apply("Sqrt", ops.mean(centred * centred, unbiased=True)) * np.abs(norm.scale) + np.array([1e-5])
    return layers.conv(
        f"blocks.{3 * count + 1}.w", ops.concat([mean * norm.scale + (norm.shift + POOLING_NOISE), deviation])
    )
