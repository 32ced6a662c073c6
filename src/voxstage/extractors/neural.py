"""What the neural families share: long utterances in chunks, and batches."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from voxstage.arrays import Array, batches
from voxstage.errors import VoxstageError
from voxstage.extractors.base import CommonOptions, Extractor
from voxstage.features.frontend import FrontEnd
from voxstage.long_arrays import Series, equal_parts, spans
from voxstage.runtime.gpu import Shrinking, explaining_memory
from voxstage.runtime.threads import Loaded, thread_count

Network = Callable[[list[Array]], Sequence[Array]]  # from (frames, features) arrays to their vectors
GPU_BATCH_SECONDS = 2000


@dataclass(frozen=True)
class KaldiChunks:
    """How `nnet3-xvector-compute` cuts an utterance, in frames. Each chunk's vector is weighted by its length."""

    shortest: int  # a shorter chunk gets copies of its first and last frames
    longest: int  # the length of all chunks but the last
    reach: int  # the network's pooling sees no later frame of a chunk

    def fitted(self, chunk: Array) -> Array:
        missing = self.shortest - len(chunk)
        if missing > 0:
            chunk = np.pad(chunk, ((missing // 2, missing - missing // 2), (0, 0)), "edge")
        return chunk[: self.reach]


class NeuralExtractor(Extractor):
    is_neural = True
    max_seconds = 60.0  # above this, the vector is the mean over equal chunks
    chunks: KaldiChunks | None = None  # in place of those

    def __init__(self, path: Path, files: list[Path], front_end: FrontEnd, options: CommonOptions) -> None:
        super().__init__(path, files, front_end, options)
        self._networks: Loaded[Network] = Loaded()

    @abstractmethod
    def load(self, device: str) -> Network: ...

    def network(self, device: str) -> Network:
        def load() -> Network:
            with explaining_memory():
                network = self.load(device)
            return network if device == "cpu" else Shrinking(network)

        return self._networks.get((device, thread_count()), load)

    @property
    def same_speaker_floor(self) -> float:
        """SpeechBrain's default threshold, which suits networks of thousands of speakers.

        It suits neither those trained here nor Kaldi's, which were not trained for cosines.
        """
        return -1.0 if self.chunks or self.training_record().is_complete else 0.25

    def probe_dim(self) -> int:
        """For a model whose files do not state it."""
        shape = round(2 / self.front_end.seconds(1)), self.feature_dim
        return len(self.network("cpu")([np.random.default_rng(0).standard_normal(shape, np.float32) / 10])[0])

    def _cut(self, frames: Series) -> tuple[Iterator[Array], list[int]]:
        """An utterance's chunks, and their weights."""
        if self.chunks:
            parts = list(spans(frames, self.chunks.longest))
            return map(self.chunks.fitted, (frames[part] for part in parts)), [part.stop - part.start for part in parts]
        count = -(-len(frames) // round(self.max_seconds / self.front_end.seconds(1)))
        return (frames[part] for part in equal_parts(len(frames), count)), [1] * count

    def embed(self, utterances: Iterable[Series], device: str) -> Iterator[Array]:
        pending: deque[list[int]] = deque()  # the weights of each utterance's chunks

        def chunks() -> Iterator[Array]:
            for frames in utterances:
                parts, weights = self._cut(frames)
                pending.append(weights)
                yield from parts

        budget = 0 if device == "cpu" else GPU_BATCH_SECONDS / self.front_end.seconds(1)
        groups = ([chunk] for chunk in chunks()) if not budget else batches(chunks(), budget, len)
        vectors = chain.from_iterable(self.network(device)(group) for group in groups)
        for first in vectors:
            weights = np.array(pending.popleft(), np.float32)
            rows = np.array([first, *islice(vectors, len(weights) - 1)], np.float32)
            vector = np.average(rows, axis=0, weights=weights)
            if vector.shape != (self.dim,):
                raise VoxstageError(f"{self.path} gave an output of shape {vector.shape}, not one vector of {self.dim}")
            yield vector
