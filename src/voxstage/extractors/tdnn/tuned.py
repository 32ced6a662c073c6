"""What the networks on the tuned path share: a session on the CPU or batches on a GPU, int8, and the export."""

import dataclasses
import json
from abc import abstractmethod
from itertools import count
from pathlib import Path

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.training_record import RECORD
from voxstage.errors import VoxstageError
from voxstage.extractors.base import CommonOptions
from voxstage.extractors.neural import Network, NeuralExtractor
from voxstage.extractors.onnx_model import CHUNKS_VERSION, OWN_METADATA
from voxstage.extractors.tdnn.networks import Ops, Value
from voxstage.features.frontend import FrontEnd

INT8_MIN_COSINE = 0.995
INT8_CHECK_FIRST, INT8_CHECK_EVERY = 3, 100  # in each job


class TunedNetwork(NeuralExtractor):
    exact_means = False  # in int8: see `Graph`

    def __init__(self, path: Path, files: list[Path], front_end: FrontEnd, options: CommonOptions) -> None:
        super().__init__(path, files, front_end, options)
        if options.precision == "int8" and options.device.startswith("cuda"):
            raise VoxstageError("--precision int8 runs on the CPU; with a GPU, use float32")

    @abstractmethod
    def build(self, ops: Ops, frames: Value) -> Value:
        """(frames, features) to (1, dim)."""

    def load(self, device: str) -> Network:
        if device != "cpu" and self.options.precision == "float32":
            from voxstage.extractors.tdnn.padded import PaddedNetwork

            return PaddedNetwork(self.build, device)
        from voxstage.extractors.tdnn.graph import INPUT, Graph, int8_weight_range

        sessions = []
        for weight_range in [0, int8_weight_range()] if self.options.precision == "int8" else [0]:
            graph = Graph(self.feature_dim, weight_range, exact_means=self.exact_means)
            sessions.append(graph.session(self.build(graph, graph.input), self.dim))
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

        front_end = self.front_end
        graph = Graph(self.feature_dim)
        model = graph.model(self.build(graph, graph.input), self.dim)
        about = {"version": front_end.format_version, "front_end": front_end.to_json(), "min_frames": self.min_frames}
        if self.chunks:
            front_end.need_analysis()
            about |= {"version": CHUNKS_VERSION, "chunks": dataclasses.asdict(self.chunks)}
        model.metadata_props.add(key=OWN_METADATA, value=json.dumps(about))
        model.metadata_props.add(key=RECORD, value=json.dumps(self.training_record().to_json()))
        return bytes(model.SerializeToString())
