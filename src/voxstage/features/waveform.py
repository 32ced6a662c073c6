"""For models that take the samples themselves."""

from dataclasses import dataclass

import numpy as np

from voxstage.arrays import Array
from voxstage.features.spectra import INT16_SCALE, frame_blocks, log_energy
from voxstage.long_arrays import Series, blocks, collect, mapped

SPREAD_FRAMES = 2**15


def frame_energies(samples: Series, count: int, first: int, size: int, shift: int) -> Array:
    """The log energies that Kaldi's VAD would see, for front ends that have none of their own."""
    frames = frame_blocks(samples, count, first, size, shift, "mirror") if len(samples) else []
    parts = [log_energy((block - block.mean(1, keepdims=True)) * np.float32(INT16_SCALE)) for block in frames]
    return np.concatenate(parts) if parts else np.zeros(0, np.float32)


@dataclass(frozen=True)
class Waveform:
    """Each sample is a frame of one feature."""

    rate: int = 16000

    @property
    def shift(self) -> int:
        return 1

    @property
    def dim(self) -> int:
        return 1

    def compute(self, samples: Series, seed: int = 0) -> tuple[Series, Array]:
        """The energy comes once in 10 ms."""
        hop, size = self.rate // 100, self.rate // 40
        column = mapped(samples, lambda block: block[:, None])
        return column, frame_energies(samples, -(-len(samples) // hop), (hop - size) // 2, size, hop)

    def spread(self, voiced: Series, samples: int) -> Series:
        """From a decision every 10 ms to one for each sample."""
        hop = self.rate // 100
        parts = enumerate(blocks(voiced, SPREAD_FRAMES))
        return collect(np.repeat(part, hop)[: samples - index * SPREAD_FRAMES * hop] for index, part in parts)
