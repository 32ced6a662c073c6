"""A few clips at a time, in this process: what the library and the everyday commands need."""

import copy
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import soxr

from voxstage.arrays import Array
from voxstage.console import say
from voxstage.corpus.audio import Audio, check_channel, check_scale
from voxstage.corpus.decoding import check_limits
from voxstage.errors import BadAudio, VoxstageError
from voxstage.extractors.registry import ModelOptions, find_model
from voxstage.long_arrays import Series
from voxstage.runtime.devices import resolve_device
from voxstage.speech.detection import Detection, analyse
from voxstage.speech.reader import SpeechReader


def as_samples(waveform: Any) -> Array:
    """One channel of float32 in [-1, 1], from an array, a tensor or a list."""
    if hasattr(waveform, "detach"):
        waveform = waveform.detach().cpu()
        waveform = waveform.float() if waveform.is_floating_point() else waveform
    samples = np.asarray(waveform)
    if samples.ndim == 2 and 1 in samples.shape:
        samples = samples.reshape(-1)
    if samples.ndim != 1:
        raise BadAudio(f"expected one channel of samples, but the shape is {samples.shape}; pick a channel or mix them")
    if samples.dtype in (np.int16, np.int32):
        samples = samples / -float(np.iinfo(samples.dtype).min)
    elif samples.dtype.kind != "f":
        raise BadAudio(f"expected floats in [-1, 1] or 16- or 32-bit integers, but the type is {samples.dtype}")
    if not np.isfinite(samples).all():
        raise BadAudio("the samples hold NaN or infinity")
    check_scale(samples)
    return np.ascontiguousarray(samples, np.float32)


class Model:
    """An extractor, ready to use. The options are those of the command line, such as `device="cpu"`."""

    def __init__(self, name: str | os.PathLike[str] = "ecapa", **options: Any) -> None:
        for key in options.keys() & {"vad", "cmvn"}:
            options[key] = str(options[key]).lower()  # True and False stand for the command line's words
        self.extractor = find_model(name if isinstance(name, str) else Path(name), ModelOptions(**options))
        self.sample_rate = self.extractor.front_end.need_analysis().rate
        self._detection = self.extractor.detection
        self._said: set[str] = set()

    def without_detector(self) -> Self:
        """The same loaded model, giving the very vectors of its makers."""
        exact = copy.copy(self)
        exact._detection = Detection.OFF
        return exact

    @property
    def dim(self) -> int:
        return self.extractor.dim

    @property
    def fingerprint(self) -> str:
        return self.extractor.fingerprint

    def embed(self, waveforms: Any, sample_rate: int) -> Array:
        """(n, dim) for a list of mono waveforms of any lengths, the rows of an array, or a single waveform.

        Each row is what that clip gives alone. One that has no speech or is too short raises `Unusable`.
        """
        check_limits(int(sample_rate), 0)
        if len(waveforms) and np.ndim(waveforms[0]) == 0:
            waveforms = [waveforms]
        elif getattr(waveforms, "ndim", 0) == 2 and waveforms.shape[1] <= 8 < waveforms.shape[0]:
            waveforms = [waveforms]  # (samples, channels), as soundfile gives it
        elif getattr(waveforms, "ndim", 0) == 2 and waveforms.shape[0] == 2:  # as torchaudio gives stereo
            raise BadAudio(
                f"an array of shape {tuple(waveforms.shape)} may be two channels or two clips: "
                "pick a channel or mix them, or pass two clips as a list"
            )

        def clips() -> Iterator[tuple[str, Array]]:
            for index, waveform in enumerate(waveforms):
                try:
                    samples = as_samples(waveform)
                except BadAudio as error:
                    raise BadAudio(f"waveform {index}: {error}") from None
                if sample_rate != self.sample_rate:
                    samples = soxr.resample(samples, sample_rate, self.sample_rate)
                yield f"waveform {index}", samples

        return self.embed_samples(clips())

    def read(self, path: str | os.PathLike[str], channel: str = "") -> Series:
        """An audio file's samples at the model's rate. The name is only ever a file's, never a command."""
        check_channel(channel)
        with SpeechReader() as reader:
            samples, remarks = reader.read_speech(Audio(os.fspath(path), channel=channel), self.sample_rate)
        for remark in set(remarks) - self._said:
            self._said.add(remark)
            say(f"note: {os.fspath(path)}: {remark}")
        return samples

    def embed_files(self, paths: Iterable[str | os.PathLike[str]], channel: str = "") -> Array:
        return self.embed_samples((os.fspath(path), self.read(path, channel)) for path in paths)

    def embed_samples(self, clips: Iterable[tuple[str, Series]]) -> Array:
        """For (name, samples at the model's rate). The name is for messages."""
        names = []

        def inputs() -> Iterator[Series]:
            for name, samples in clips:
                names.append(name)
                try:
                    features, voiced = analyse(self.extractor.front_end, samples, self._detection)
                    yield self.extractor.prepare(features, voiced, self._detection)
                except VoxstageError as error:
                    raise type(error)(f"{name}: {error}") from None

        vectors = list(self.extractor.embed(inputs(), resolve_device(self.extractor.options.device)))
        for name, vector in zip(names, vectors, strict=True):
            if not (np.isfinite(vector).all() and vector.any()):
                raise BadAudio(f"{name}: the model gave a vector that is zero or not finite")
        return np.array(vectors, np.float32).reshape(len(vectors), self.dim)
