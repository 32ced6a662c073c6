"""An ECAPA or x-vector extractor on the tuned path."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.training_record import RECORD
from voxstage.errors import VoxstageError
from voxstage.extractors.base import CommonOptions
from voxstage.extractors.checkpoints import read_weights
from voxstage.extractors.folder import read_card
from voxstage.extractors.neural import Network, NeuralExtractor
from voxstage.extractors.onnx_model import OWN_METADATA
from voxstage.extractors.tdnn.networks import Architecture, embed
from voxstage.features.frontend import FrontEnd

WEIGHTS = "weights.npz"
INT8_MIN_COSINE = 0.995
INT8_CHECK_FIRST, INT8_CHECK_EVERY = 3, 100  # in each job


class Tdnn(NeuralExtractor):
    def __init__(
        self, path: Path, weights: Path, architecture: Architecture, front_end: FrontEnd, options: CommonOptions
    ) -> None:
        self.architecture, self.min_frames = architecture, architecture.min_frames
        self.has_int8 = architecture.kind == "ecapa"
        self.kind = "an ECAPA network" if self.has_int8 else "an x-vector network"
        super().__init__(path, [weights], front_end, options)
        if options.precision == "int8" and options.device.startswith("cuda"):
            raise VoxstageError("--precision int8 runs on the CPU; with a GPU, use float32")

    @property
    def dim(self) -> int:
        return int(self.architecture.setting("lin_neurons"))

    @property
    def settings(self) -> tuple[object, ...]:
        return (self.architecture.kind, list(self.architecture.setting("dilations")))

    def trainable_network(self) -> Architecture:
        return self.architecture

    def weights(self) -> dict[str, Array]:
        """Under the names that SpeechBrain's modules give them."""
        if self.files[0].suffix != ".npz":
            state = read_weights(self.files[0])
        else:
            try:
                state = dict(np.load(self.files[0]))
            except (ValueError, EOFError, zipfile.BadZipFile):
                raise VoxstageError(f"{self.files[0]} is damaged") from None
            state.pop("allow_pickle", None)  # a stray array, where 0.1.0 trained under numpy 2.1
        # Weight decay leaves dead channels with denormal numbers, which are very slow to compute with.
        return {name: np.asarray(values * (np.abs(values) > 1e-20), np.float32) for name, values in state.items()}

    @contextmanager
    def _fitting(self) -> Iterator[dict[str, Array]]:
        weights = _Tracked(self.weights())
        try:
            first = weights["blocks.0.conv.conv.weight" if self.has_int8 else "blocks.0.conv.weight"]
            if first.shape[1] != self.feature_dim:
                raise ValueError(f"they take {first.shape[1]} features, not {self.feature_dim}")
            yield weights
            if unused := [name for name in weights if name not in weights.used and name.endswith("weight")]:
                raise ValueError(f"{unused[0]} is left over")
        except (KeyError, ValueError, IndexError, VoxstageError) as error:
            raise VoxstageError(
                f"the weights in {self.files[0]} do not fit the model's description ({error})"
            ) from None

    def load(self, device: str) -> Network:
        if device != "cpu" and self.options.precision == "float32":
            from voxstage.extractors.tdnn.padded import PaddedNetwork

            with self._fitting() as weights:
                return PaddedNetwork(self.architecture, weights, device)
        from voxstage.extractors.tdnn.graph import INPUT, Graph, int8_weight_range

        sessions = []
        with self._fitting() as weights:
            for weight_range in [0, int8_weight_range()] if self.options.precision == "int8" else [0]:
                graph = Graph(self.feature_dim, weight_range)
                sessions.append(graph.session(embed(graph, graph.input, self.architecture, weights), self.dim))
        calls = count()

        def run(frames: Array) -> Array:
            inputs, call = {INPUT: np.ascontiguousarray(frames[None])}, next(calls)
            vector, self.remark = sessions[-1].run(None, inputs)[0][0], ""
            if len(sessions) > 1 and (call < INT8_CHECK_FIRST or call % INT8_CHECK_EVERY == 0):
                self._check_int8(vector, sessions[0].run(None, inputs)[0][0])
            return np.asarray(vector)

        return lambda batch: list(map(run, batch))

    def _check_int8(self, vector: Array, exact: Array) -> None:
        cosine = float(vector @ exact / np.linalg.norm(vector) / np.linalg.norm(exact))
        if not cosine >= INT8_MIN_COSINE:
            raise VoxstageError(
                f"int8 does not suit this model and audio: its cosine to float32 is {cosine:.4f} on a sample, "
                f"and {INT8_MIN_COSINE} is required. Use --precision float32."
            )
        self.remark = f"int8 checked against float32, cosine {min(int(1000 * cosine), 999) / 1000} or more"

    def as_onnx(self) -> bytes:
        from voxstage.extractors.tdnn.graph import Graph

        graph = Graph(self.feature_dim)
        with self._fitting() as weights:
            model = graph.model(embed(graph, graph.input, self.architecture, weights), self.dim)
        front_end = self.front_end
        about = {"version": front_end.format_version, "front_end": front_end.to_json(), "min_frames": self.min_frames}
        model.metadata_props.add(key=OWN_METADATA, value=json.dumps(about))
        model.metadata_props.add(key=RECORD, value=json.dumps(self.training_record().to_json()))
        return bytes(model.SerializeToString())


class _Tracked(dict[str, Array]):
    """Notes what is read: a layer that the description leaves out would otherwise be dropped in silence."""

    def __init__(self, weights: dict[str, Array]) -> None:
        super().__init__(weights)
        self.used: set[str] = set()

    def __getitem__(self, name: str) -> Array:
        self.used.add(name)
        return super().__getitem__(name)


class TrainedTdnn(Tdnn):
    """A folder that a training step wrote."""

    def __init__(self, path: Path, options: CommonOptions) -> None:
        card, front_end = read_card(path)
        if not (path / WEIGHTS).is_file():
            raise VoxstageError(f"{path / WEIGHTS} is missing: the training has not finished")
        super().__init__(path, path / WEIGHTS, Architecture(card["architecture"], card["network"]), front_end, options)
        self.name = f"train-{self.architecture.kind}"
        self.held_out = card.get("held_out", [])
        self._features: int = card["features"]

    @property
    def feature_dim(self) -> int:
        return self._features
