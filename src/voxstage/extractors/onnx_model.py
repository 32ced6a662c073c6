"""ONNX models that take filterbanks: WeSpeaker's, 3D-Speaker's and our own exports."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.training_record import RECORD, UNKNOWN, TrainingRecord
from voxstage.errors import VoxstageError, some
from voxstage.extractors.base import CommonOptions, Family
from voxstage.extractors.neural import KaldiChunks, Network, NeuralExtractor
from voxstage.features.frontend import FrontEnd
from voxstage.features.spectra import Fbank
from voxstage.files import Card
from voxstage.kaldi.options import read_options
from voxstage.runtime.sessions import NoCuda, open_session, read_graph

MAKERS = {"wespeaker": {"window_type": "hamming"}, "3d-speaker": {"sample_scale": 1.0}}
INPUT_NAMES = {"feats": "wespeaker", "feature": "3d-speaker"}
OWN_METADATA, OWN_VERSION = "voxstage", 3
CHUNKS_VERSION = 3  # the first that can describe Kaldi's chunks


@dataclass(frozen=True)
class OnnxOptions(CommonOptions):
    front_end: Annotated[str, "for an ONNX model: wespeaker, 3d-speaker, or an fbank.conf file"] = ""

    def files(self) -> dict[str, str]:
        return {"front_end": self.front_end} if self.front_end.lower() not in ("", *MAKERS) else {}


def _own_card(path: Path, metadata: dict[str, str]) -> Card:
    return Card(path, json.loads(metadata[OWN_METADATA]), OWN_VERSION)


def _front_end(path: Path, stated: str, metadata: dict[str, str], input_name: str) -> FrontEnd:
    if not stated and OWN_METADATA in metadata:
        return FrontEnd.from_json(_own_card(path, metadata)["front_end"])
    maker = (stated or metadata.get("framework") or INPUT_NAMES.get(input_name, "")).lower()
    if maker in MAKERS:
        rate = metadata.get("sample_rate", "")
        analysis = Fbank(float(rate) if rate.isdecimal() else 16000.0, num_mel_bins=80, **MAKERS[maker])  # type: ignore[arg-type]
    elif stated and Path(stated).is_file():
        analysis = read_options(Path(stated), Fbank())
    else:
        problem = (
            f"--front-end {stated} is no known name and no file"
            if stated
            else f"{path} does not say which features it takes"
        )
        raise VoxstageError(
            f"{problem}, and a wrong guess would give wrong vectors. State them with --front-end wespeaker, "
            "3d-speaker, or a file of Kaldi's filterbank options."
        )
    return FrontEnd(analysis, utterance_mean=True)


class OnnxExtractor(NeuralExtractor):
    kind = "an ONNX model"
    min_frames = 16  # ResNets shorten time eightfold, and a variance needs two frames

    def __init__(self, path: Path, options: OnnxOptions) -> None:
        graphs = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
        if len(graphs) > 1:
            raise VoxstageError(f"{path} holds several ONNX files; name one of {some(graph.name for graph in graphs)}")
        model = read_graph(graphs[0])
        constants = {tensor.name for tensor in model.graph.initializer}
        inputs = [value for value in model.graph.input if value.name not in constants]
        if len(inputs) != 1 or len(shape := inputs[0].type.tensor_type.shape.dim) != 3 or not model.graph.output:
            raise VoxstageError(f"{graphs[0]} must have one input, of shape [batch, frames, features]")
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        outside = {
            entry.value
            for tensor in model.graph.initializer
            for entry in tensor.external_data
            if entry.key == "location"
        }
        files = [graphs[0], *(graphs[0].with_name(Path(name).name) for name in sorted(outside))]
        super().__init__(path, files, _front_end(graphs[0], options.front_end, metadata, inputs[0].name), options)
        if shape[1].dim_value or shape[2].dim_value not in (0, self.feature_dim):
            found = [axis.dim_value or "any" for axis in shape]
            raise VoxstageError(f"{graphs[0]} takes {found}, but its front end gives [batch, any, {self.feature_dim}]")
        self._record = metadata.get(RECORD)
        if OWN_METADATA in metadata:
            card = _own_card(path, metadata)
            self.min_frames = card["min_frames"]
            self.chunks = KaldiChunks(**card["chunks"]) if "chunks" in card else None
        outputs = model.graph.output
        output = next((value for value in outputs if value.name in ("embs", "embedding")), outputs[-1])
        self._input, self._output = inputs[0].name, output.name
        self._stated_dim: int = [0, *(axis.dim_value for axis in output.type.tensor_type.shape.dim)][-1]

    @cached_property
    def dim(self) -> int:
        return self._stated_dim if self._stated_dim > 1 else self.probe_dim()

    def training_record(self) -> TrainingRecord:
        return TrainingRecord.from_json(self.files[0], json.loads(self._record)) if self._record else UNKNOWN

    def load(self, device: str) -> Network:
        try:
            session = open_session(self.files[0], device)
        except NoCuda as error:
            if self.options.device != "auto":
                raise
            self.remark = f"computed on the CPU: {error}"
            session = open_session(self.files[0])

        def run(frames: Array) -> Array:
            # These models take no lengths, so padding would change the result: each utterance runs alone.
            try:
                return np.ravel(session.run([self._output], {self._input: np.ascontiguousarray(frames[None])})[0])
            except Exception as error:  # onnxruntime's kinds share no base
                raise VoxstageError(f"{self.files[0]} failed on {len(frames)} frames: {error}") from None

        return lambda batch: list(map(run, batch))


def _recognises(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix == ".onnx"
    # WeSpeaker's folders have a config.json too, and some of Transformers' have an ONNX export.
    return any(path.glob("*.onnx")) and not (path / "preprocessor_config.json").exists()


FAMILY = Family("onnx", OnnxExtractor, OnnxOptions, _recognises, marks="*.onnx")
