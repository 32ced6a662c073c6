"""Kaldi's energy-based voice activity detection."""

from dataclasses import dataclass

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import require
from voxstage.long_arrays import mapped


@dataclass(frozen=True)
class EnergyVad:
    vad_energy_threshold: float = 5.0
    vad_energy_mean_scale: float = 0.5
    vad_frames_context: int = 0
    vad_proportion_threshold: float = 0.6

    def __post_init__(self) -> None:
        require(self.vad_energy_mean_scale >= 0, "--vad-energy-mean-scale must not be negative")
        require(0 <= self.vad_frames_context <= 10000, "--vad-frames-context must lie between 0 and 10000")
        require(0 < self.vad_proportion_threshold < 1, "--vad-proportion-threshold must lie between 0 and 1")

    def decide(self, log_energy: Array) -> Array:
        """(frames,) booleans: whether enough of the frames around each one are loud."""
        count = len(log_energy)
        if not count:
            return np.zeros(0, bool)
        threshold = self.vad_energy_threshold + self.vad_energy_mean_scale * log_energy.mean(dtype=np.float64)
        return np.asarray(mapped(log_energy, lambda part: self._vote(part > threshold), self.vad_frames_context))

    def _vote(self, is_loud: Array) -> Array:
        count = len(is_loud)
        loud = np.concatenate([[0], np.cumsum(is_loud)])
        frame = np.arange(count)
        start = np.maximum(frame - self.vad_frames_context, 0)
        stop = np.minimum(frame + self.vad_frames_context + 1, count)
        needed = (stop - start).astype(np.float32) * np.float32(self.vad_proportion_threshold)
        return loud[stop] - loud[start] >= needed


RECIPE_VAD = EnergyVad(vad_energy_threshold=5.5)  # what Kaldi's speaker and language recipes use
