"""The networks in torch, over a padded batch: the form that fills a GPU. Padding never reaches a real frame."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from voxstage.arrays import Array
from voxstage.extractors.tdnn.networks import Ops, Value

MAX_PADDED_FRAMES = 24_000  # about 3 GB of activations for ECAPA-1024
FUNCTIONS = {
    "Relu": torch.relu,
    "LeakyRelu": torch.nn.functional.leaky_relu,
    "Tanh": torch.tanh,
    "Sigmoid": torch.sigmoid,
    "Sqrt": torch.sqrt,
}


@dataclass
class Lengths:
    """Of the batch in hand."""

    counts: torch.Tensor  # (batch, 1, 1)
    real: torch.Tensor  # (batch, frames, 1)


@dataclass(eq=False)
class Step:
    """A value of the network, with how to compute it. The weights are folded and moved to the device only once."""

    ops: "Recording"
    function: Any
    inputs: tuple[Any, ...]
    users: int = field(default=0)

    def __add__(self, other: Any) -> "Step":
        return self.ops.step(torch.add, self, other)

    def __sub__(self, other: Any) -> "Step":
        return self.ops.step(torch.sub, self, other)

    def __mul__(self, other: Any) -> "Step":
        return self.ops.step(torch.mul, self, other)


class Recording:
    """`Ops` on (batch, frames, channels) tensors, recorded as a list of steps."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.steps: list[Step] = []
        self.input, self.lengths = Step(self, None, ()), Step(self, None, ())

    def step(self, function: Any, *inputs: Any) -> Step:
        placed = [
            torch.tensor(value, dtype=torch.float32, device=self.device) if isinstance(value, np.ndarray) else value
            for value in inputs
        ]
        for value in placed:
            if isinstance(value, Step):
                value.users += 1
        self.steps.append(Step(self, function, tuple(placed)))
        return self.steps[-1]

    def run(self, frames: torch.Tensor, lengths: Lengths) -> torch.Tensor:
        """The last step's value. Each value is freed after its last use."""
        values: dict[Step, Any] = {self.input: frames, self.lengths: lengths}
        left = {step: step.users for step in [self.input, self.lengths, *self.steps]}
        for step in self.steps:
            values[step] = step.function(
                *(values[value] if isinstance(value, Step) else value for value in step.inputs)
            )
            for value in step.inputs:
                if isinstance(value, Step):
                    left[value] -= 1
                    if not left[value]:
                        del values[value]
        return values[self.steps[-1]]

    def linear(self, x: Step, weight: Array, bias: Array | None, *, heavy: bool = False) -> Step:
        return self.step(torch.nn.functional.linear, x, weight.T, bias)

    def context(self, x: Step, size: int, dilation: int) -> Step:
        return self.step(_context, x, self.lengths, size, dilation)

    def trim(self, x: Step, front: int, back: int) -> Step:
        return self.step(lambda values: values[:, front : values.shape[1] - back], x)

    def apply(self, function: str, x: Step) -> Step:
        return self.step(FUNCTIONS[function], x)

    def floor(self, x: Step, least: float) -> Step:
        return self.step(torch.clamp, x, least)

    def split(self, x: Step, parts: int) -> list[Step]:
        return [self.step(lambda whole, part: whole.chunk(parts, 2)[part], x, part) for part in range(parts)]

    def concat(self, parts: list[Step]) -> Step:
        return self.step(lambda *values: torch.cat(values, 2), *parts)

    def mean(self, x: Step, *, unbiased: bool = False, lost: int = 0) -> Step:
        def average(values: torch.Tensor, lengths: Lengths) -> torch.Tensor:
            total = values.where(lengths.real[:, lost:], 0).sum(1, keepdim=True)
            return total / (lengths.counts - (lost + unbiased))

        return self.step(average, x, self.lengths)

    def attend(self, logits: Step) -> Step:
        return self.step(lambda values, n: values.where(n.real, -torch.inf).softmax(1), logits, self.lengths)

    def divide(self, x: Step, by: Step) -> Step:
        return self.step(torch.div, x, by)


def _context(x: torch.Tensor, lengths: Lengths, size: int, dilation: int) -> torch.Tensor:
    offsets = (torch.arange(size, device=x.device) - size // 2) * dilation
    places, last = (torch.arange(x.shape[1], device=x.device)[:, None] + offsets).abs(), lengths.counts - 1
    reflected = (last - (last - places).abs()).clamp(min=0)
    return x[torch.arange(len(x), device=x.device)[:, None, None], reflected].flatten(2)


class PaddedNetwork:
    def __init__(self, build: Callable[[Ops, Value], Value], device: str) -> None:
        self.ops = Recording(device)
        build(self.ops, self.ops.input)

    @torch.inference_mode()
    def __call__(self, batch: list[Array]) -> list[Array]:
        """Utterances of like length go together, so that little is padding."""
        order, vectors = sorted(range(len(batch)), key=lambda index: -len(batch[index])), dict[int, Array]()
        while order:
            count = max(1, MAX_PADDED_FRAMES // len(batch[order[0]]))
            group, order = order[:count], order[count:]
            frames = torch.nn.utils.rnn.pad_sequence([torch.tensor(batch[index]) for index in group], batch_first=True)
            counts = torch.tensor([len(batch[index]) for index in group], device=self.ops.device)[:, None, None]
            real = torch.arange(frames.shape[1], device=self.ops.device)[:, None] < counts
            result = self.ops.run(frames.to(self.ops.device), Lengths(counts, real))
            vectors |= dict(zip(group, result[:, 0].cpu().numpy(), strict=True))
        return [vectors[index] for index in range(len(batch))]
