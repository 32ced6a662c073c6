"""From an nnet3 graph to the operations of the tuned path, with its components as Kaldi runs them in test mode."""

from collections.abc import Callable

import numpy as np

from voxstage.errors import VoxstageError, require
from voxstage.extractors.nnet3.signals import Operation, Signal, appended, summed
from voxstage.extractors.tdnn.networks import Ops, Value
from voxstage.kaldi.nnet3 import Call, Component, Descriptor, Nnet, Node

EXTRACTION, POOLING = "StatisticsExtractionComponent", "StatisticsPoolingComponent"
ADVICE = "extract.config names the layer that gives the x-vector, as in 'output-node name=output input=tdnn6.affine'"


def _affine(component: Component, x: Signal) -> Signal:
    return x.affine(component.array("LinearParams"), component.array("BiasParams"))


def _tdnn(component: Component, x: Signal) -> Signal:
    spliced = appended([x.offset(frames) for frames in component.reader("TimeOffsets").integers()])
    bias = component.array("BiasParams")
    return spliced.affine(component.array("LinearParams"), bias if bias.size else None)


def _batch_norm(component: Component, x: Signal) -> Signal:
    # Kaldi would make up random statistics.
    require(component.reader("Count").real() > 0, f"{component.label} has no statistics: the network is untrained")
    variance = np.maximum(component.array("StatsVar"), 0) + component.reader("Epsilon").real()
    scale = component.reader("TargetRms").real() / np.sqrt(variance)
    shift = -component.array("StatsMean") * scale
    blocks = component.reader("Dim").integer() // len(scale)
    return x.rescaled(np.tile(scale, blocks), np.tile(shift, blocks))


def _normalise(component: Component, x: Signal) -> Signal:
    adds_deviation = component.has("AddLogStddev") and component.reader("AddLogStddev").boolean()
    is_plain = not adds_deviation and not component.has("BlockDim")
    require(is_plain, f"{component.label} has add-log-stddev or block-dim, which are not supported")
    return x.normalised().rescaled(component.reader("TargetRms").real() if component.has("TargetRms") else 1.0)


LAYERS: dict[str, Callable[[Component, Signal], Signal]] = {
    **dict.fromkeys(["AffineComponent", "NaturalGradientAffineComponent", "FixedAffineComponent"], _affine),
    "LinearComponent": lambda component, x: x.affine(component.array("Params")),
    "TdnnComponent": _tdnn,
    "RectifiedLinearComponent": lambda component, x: x.rectified(),
    "BatchNormComponent": _batch_norm,
    "NormalizeComponent": _normalise,
    "DropoutComponent": lambda component, x: x.rescaled(1 - component.reader("DropoutProportion").real()),
    **dict.fromkeys(["GeneralDropoutComponent", "NoOpComponent"], lambda component, x: x),
}


class Translation:
    """Of the nodes that the output depends on. Those after the x-vector's layer may be of any kind."""

    def __init__(self, nnet: Nnet) -> None:
        self._nnet = nnet
        self._input = Operation(lambda ops: None)  # `build` is given its value
        self._signals: dict[str, Signal | None] = {}  # None while a node's inputs are being translated
        self.features = 0
        self.min_frames = 0  # that leave the pooling one frame
        self.max_frames = 0  # that the pooling reaches
        try:
            self._output = self._node("output")
        except (KeyError, ValueError, ZeroDivisionError, RecursionError) as error:
            raise VoxstageError(f"{nnet.path} is damaged ({error!r})") from None
        except VoxstageError as error:
            raise VoxstageError(f"{nnet.path}: {str(error).removeprefix(f'{nnet.path}: ')}") from None
        require(self._output.is_pooled, f"{nnet.path}: no statistics pooling comes before the output. {ADVICE}")

    @property
    def dim(self) -> int:
        return self._output.dim

    @property
    def wiring(self) -> list[object]:
        """All that a config can change. Fingerprints are made from it, so its form is fixed."""
        used = ((name, self._nnet.nodes[name].settings) for name in sorted(self._signals))
        return [(name, own.get("component"), "".join(own.get("input", "").split())) for name, own in used]

    def build(self, ops: Ops, frames: Value) -> Value:
        return self._output.value().build(ops, {self._input: frames})

    def _node(self, name: str) -> Signal:
        if name not in self._signals:
            require(name in self._nnet.nodes, f"there is no node {name}. {ADVICE}")
            self._signals[name] = None
            self._signals[name] = self._translate(name, self._nnet.nodes[name])
        signal = self._signals[name]
        if signal is None:
            raise VoxstageError(f"the node {name} is recurrent, which is not supported")
        return signal

    def _translate(self, name: str, node: Node) -> Signal:
        if node.kind == "input-node":
            require(name == "input", f"the second input {name} is not supported")
            self.features = int(node.settings["dim"])
            return Signal.plain(self._input, self.features)
        if node.kind == "output-node":
            return self._described(node.input)
        if node.kind == "dim-range-node":
            self._node(node.settings["input-node"])  # an unsupported component there is the more telling cause
            raise VoxstageError(f"the dim-range-node {name} is not supported")
        component = self._nnet.components[node.settings["component"]]
        if component.kind == POOLING:
            return self._pooling(component, node.input)
        if component.kind not in LAYERS:
            advice = f". {ADVICE}" if "Softmax" in component.kind else ""
            raise VoxstageError(f"{component.label} is a {component.kind}, which is not supported{advice}")
        return LAYERS[component.kind](component, self._described(node.input))

    def _described(self, descriptor: Descriptor) -> Signal:
        match descriptor:
            case str(name):
                return self._node(name)
            case Call("Append", parts):
                return appended(list(map(self._described, parts)))
            case Call("Sum", parts):
                return summed(list(map(self._described, parts)))
            case Call("Offset", (part, str(frames))) | Call("Offset", (part, str(frames), "0")):
                return self._described(part).offset(int(frames))
            case Call("Scale", (str(factor), part)):
                return self._described(part).rescaled(float(factor))
            case Call("Round", (part, "1")):
                return self._described(part)
        raise VoxstageError(f"this use of the descriptor {descriptor.function} is not supported")

    def _pooling(self, pooling: Component, source: Descriptor) -> Signal:
        """Kaldi asks for the output at time 0, so it pools the frames within its contexts of that time."""
        node = self._nnet.nodes[source] if isinstance(source, str) else Node("", {})
        extraction = self._nnet.components.get(node.settings.get("component", ""))
        if extraction is None or extraction.kind != EXTRACTION:
            raise VoxstageError(f"{pooling.label} does not follow a {EXTRACTION}")
        periods = {extraction.reader(name).integer() for name in ("InputPeriod", "OutputPeriod")}
        require(
            periods | {pooling.reader("InputPeriod").integer()} == {1},
            f"{pooling.label} has a period other than 1, which is not supported",
        )
        require(
            not pooling.reader("NumLogCountFeatures").integer(), f"{pooling.label} has counts, which are not supported"
        )
        frames = self._described(node.input)
        self._signals[str(source)] = frames
        require(not self.max_frames, f"{pooling.label} is a second pooling, which is not supported")
        frames = frames.within(max(frames.left, -pooling.reader("LeftContext").integer()), frames.right)
        self.min_frames = frames.left + frames.right + 1
        self.max_frames = pooling.reader("RightContext").integer() + frames.right + 1
        require(self.max_frames >= self.min_frames, f"{pooling.label} does not reach a single frame")
        has_deviations = pooling.reader("OutputStddevs").boolean()
        return frames.pooled(pooling.reader("VarianceFloor").real() if has_deviations else None)
