"""The folder of one of Kaldi's x-vector networks: `final.raw`, `extract.config` and the two chunk sizes."""

from pathlib import Path

from voxstage.errors import VoxstageError, require
from voxstage.extractors.base import CommonOptions
from voxstage.extractors.neural import KaldiChunks
from voxstage.extractors.nnet3 import NETWORK
from voxstage.extractors.nnet3.translation import Translation
from voxstage.extractors.tdnn.networks import Ops, Value
from voxstage.extractors.tdnn.tuned import TunedNetwork
from voxstage.features.frontend import FrontEnd, find_conf
from voxstage.features.temporal import SlidingCmvn
from voxstage.kaldi.nnet3 import Nnet
from voxstage.kaldi.tables import read_lines

CONFIG = "extract.config"


def _read_size(path: Path) -> int:
    require(path.is_file(), f"{path} is missing: it holds a number of frames, which is 25 to 10000 in Kaldi's recipes")
    text = " ".join(line for _, line in read_lines(path))
    require(text.isdecimal() and int(text) > 0, f"{path} must hold one number of frames, but has {text[:40]!r}")
    return int(text)


class Nnet3Extractor(TunedNetwork):
    kind = "a Kaldi x-vector network"
    has_int8 = True
    exact_means = True  # its vectors are used less their mean, which magnifies any error that they share
    chunks: KaldiChunks

    def __init__(self, path: Path, options: CommonOptions, chunk_size: int = 0) -> None:
        """A `chunk_size` above 0 replaces the folder's `max_chunk_size`."""
        require((path / NETWORK).is_file(), f"{path / NETWORK} is missing: it is the network")
        raw = find_conf(path)
        front_end = FrontEnd(raw.analysis, raw.vad, sliding=SlidingCmvn(), voiced_only=True)
        super().__init__(path, [path / NETWORK], front_end, options)
        self.arguments = {"chunk_size": chunk_size}
        shortest, longest = _read_size(path / "min_chunk_size"), _read_size(path / "max_chunk_size")
        require(chunk_size <= longest, f"--chunk-size {chunk_size} is above the network's max_chunk_size of {longest}")
        nnet = Nnet.read(path / NETWORK, path / CONFIG if (path / CONFIG).exists() else None)
        self._network = network = Translation(nnet)
        if raw.analysis and raw.analysis.dim != network.features:
            raise VoxstageError(
                f"the network in {path} takes {network.features} features, but its conf gives {raw.analysis.dim}"
            )
        # Where the minimum is too small for the network's context, Kaldi fails.
        self.chunks = KaldiChunks(max(shortest, network.min_frames), max(chunk_size, 0) or longest, network.max_frames)

    @property
    def dim(self) -> int:
        return self._network.dim

    @property
    def feature_dim(self) -> int:
        return self._network.features

    @property
    def settings(self) -> tuple[object, ...]:
        return (self._network.wiring, self.chunks.shortest, self.chunks.longest)

    def build(self, ops: Ops, frames: Value) -> Value:
        return self._network.build(ops, frames)
