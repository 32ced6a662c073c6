"""SpeechBrain's filterbank, which is not Kaldi's: centred frames, no pre-emphasis, decibels with a floor."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import require
from voxstage.features.spectra import frame_blocks, power_spectrum
from voxstage.features.waveform import frame_energies
from voxstage.long_arrays import Series, blocks, collect, mapped

RANGE_DB = 80


@dataclass(frozen=True)
class SpeechBrainFbank:
    """The names and defaults are those of `speechbrain.lobes.features.Fbank`."""

    sample_rate: int = 16000
    n_mels: int = 40
    n_fft: int = 400
    f_min: float = 0
    f_max: float | None = None
    win_length: float = 25
    hop_length: float = 10

    def __post_init__(self) -> None:
        require(1000 <= self.sample_rate <= 192000 and 0 < self.n_mels <= 1024, "sample_rate or n_mels is out of range")
        require(0 < self.size <= self.n_fft <= 2**16 and self.shift > 0, "the window must fit in n_fft")

    @property
    def rate(self) -> int:
        return self.sample_rate

    @property
    def size(self) -> int:
        return round(self.rate / 1000 * self.win_length)

    @property
    def shift(self) -> int:
        return round(self.rate / 1000 * self.hop_length)

    @property
    def dim(self) -> int:
        return self.n_mels

    def compute(self, samples: Series, seed: int = 0) -> tuple[Series, Array]:
        count = 1 + (len(samples) - self.n_fft % 2) // self.shift if len(samples) else 0
        if not count:
            return np.empty((0, self.dim), np.float32), np.empty(0, np.float32)
        window, filters = _tables(self)
        frames = frame_blocks(samples, count, -(self.n_fft // 2), self.n_fft, self.shift, "zeros")
        decibels = collect(10 * np.log10(np.maximum(power_spectrum(part * window) @ filters, 1e-10)) for part in frames)
        floor = max(block.max() for block in blocks(decibels)) - RANGE_DB
        features = mapped(decibels, lambda block: np.maximum(block, floor))
        return features, frame_energies(samples, count, -(self.size // 2), self.size, self.shift)


@cache
def _tables(options: SpeechBrainFbank) -> tuple[Array, Array]:
    """A periodic Hamming window, and triangles that are symmetric in Hz and as wide as the gap below them."""
    window, before = np.hamming(options.size + 1)[:-1], (options.n_fft - options.size) // 2
    low, high = np.log1p(np.array([options.f_min, options.f_max or options.rate // 2]) / 700)
    points = 700 * np.expm1(np.linspace(low, high, options.n_mels + 2))
    hertz = np.linspace(0, options.rate // 2, options.n_fft // 2 + 1)
    filters = np.maximum(0, 1 - np.abs(hertz[:, None] - points[1:-1]) / np.diff(points)[:-1])
    return np.pad(window, (before, options.n_fft - options.size - before)).astype(np.float32), filters.astype(
        np.float32
    )
