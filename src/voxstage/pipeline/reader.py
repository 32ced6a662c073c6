"""A source's features, in a job."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

from voxstage.arrays import batches, read_ahead
from voxstage.errors import BadAudio, VoxstageError
from voxstage.features.frontend import FrontEnd
from voxstage.kaldi.archives import Loader
from voxstage.long_arrays import Series, mapped
from voxstage.pipeline.digests import check_unchanged
from voxstage.pipeline.sources import Source
from voxstage.speech.detection import Detection, analyse
from voxstage.speech.reader import SpeechReader

AHEAD_BYTES = 2**26


class Features(NamedTuple):
    frames: Series  # (frames, dim)
    voiced: Series  # (frames,)
    remarks: str = ""


class FeatureReader(ExitStack):
    def __init__(self, front_end: FrontEnd, detection: Detection = Detection.OFF) -> None:
        super().__init__()
        self.front_end = front_end
        self.detection = detection
        self._audio = self.enter_context(SpeechReader())
        self._feats = self.enter_context(Loader())
        self._vad = self.enter_context(Loader())

    def samples(self, source: Source) -> tuple[Series, str]:
        """With remarks on what was done to them."""
        assert source.audio and source.content
        samples, remarks = self._audio.read_speech(source.audio, self.front_end.need_analysis().rate)
        check_unchanged(source.audio, source.content)
        return samples, "; ".join(remarks)

    def read(self, source: Source) -> Features:
        """Raises `BadAudio` if this utterance cannot be read."""
        if source.audio:
            samples, remarks = self.samples(source)
            frames, voiced = analyse(self.front_end, samples, self.detection, source.utt)
            return Features(frames, voiced, remarks)
        try:
            return self._stored(source)
        except VoxstageError as error:
            raise BadAudio(str(error)) from None

    def _stored(self, source: Source) -> Features:
        frames = self._feats.load_series(source.utt, source.feats)
        if not frames.nbytes:
            frames = frames[:].reshape(0, 1)
        if len(frames.shape) != 2:
            raise VoxstageError(f"{source.feats} is a vector, where a matrix of features should be")
        if not source.vad:  # column 0 is taken for the log energy, as Kaldi's compute-vad does
            energy = mapped(frames, lambda block: block[:, 0].copy())[:]
            return Features(frames, self.front_end.vad.decide(energy))
        voiced = mapped(self._vad.load_series(source.utt, source.vad), lambda block: block != 0)
        if voiced.shape != frames.shape[:1]:
            raise VoxstageError(f"it has {len(frames)} frames but {len(voiced)} VAD decisions; compute vad.scp again")
        return Features(frames, voiced)

    def each(self, sources: Iterable[Source], *, ahead: bool = False) -> Iterator[tuple[Source, Features | BadAudio]]:
        """With `ahead`, a thread reads the next batch while the caller works on this one, which keeps a GPU fed."""

        def attempt(source: Source) -> tuple[Source, Features | BadAudio]:
            try:
                return source, self.read(source)
            except BadAudio as error:
                return source, error

        def size(pair: tuple[Source, Features | BadAudio]) -> int:
            return 1 if isinstance(pair[1], BadAudio) else pair[1].frames.nbytes + 1

        attempts = map(attempt, sources)
        return chain.from_iterable(read_ahead(batches(attempts, AHEAD_BYTES, size))) if ahead else attempts
