"""What Kaldi does along time: sliding CMVN, deltas and shifted delta cepstra. All take (frames, dim) arrays."""

from dataclasses import dataclass

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import require
from voxstage.long_arrays import Series, collect, mapped, spans

BLOCK = 2**15  # frames at a time, so that the float64 sums of a long recording stay small


@dataclass(frozen=True)
class SlidingCmvn:
    cmn_window: int = 300
    center: bool = True
    norm_vars: bool = False
    min_cmn_window: int = 100

    def __post_init__(self) -> None:
        require(min(self.cmn_window, self.min_cmn_window) > 0, "--cmn-window and --min-cmn-window must be above 0")

    def apply(self, features: Series) -> Series:
        return collect(self._normalised(features, rows) for rows in spans(features, BLOCK))

    def _normalised(self, features: Series, rows: slice) -> Array:
        start, stop = self._windows(np.arange(rows.start, rows.stop), len(features))
        span = features[start.min() : stop.max()].astype(np.float64)
        start, stop = start - start.min(), stop - start.min()
        mean = _window_means(span, start, stop)
        block = features[rows] - mean
        if self.norm_vars:
            block /= np.sqrt(np.maximum(_window_means(span**2, start, stop) - mean**2, 1e-10))
        return np.asarray(block, features.dtype)

    def _windows(self, frame: Array, count: int) -> tuple[Array, Array]:
        """A window that would cross an end of the utterance is moved inside it."""
        if self.center:
            start = np.maximum(frame - self.cmn_window // 2, 0)
            stop = start + self.cmn_window
        else:
            start, stop = np.maximum(frame - self.cmn_window, 0), np.maximum(frame + 1, self.min_cmn_window)
        return np.maximum(start - np.maximum(stop - count, 0), 0), np.minimum(stop, count)


def _window_means(values: Array, start: Array, stop: Array) -> Array:
    sums = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, out=sums[1:])
    return (sums[stop] - sums[start]) / (stop - start)[:, None]


def _slope(window: int) -> Array:
    """The regression filter for a first derivative."""
    taps = np.arange(-window, window + 1)
    return taps / (taps**2).sum()


def _filter(features: Array, taps: Array, beyond: int = 0) -> Array:
    """Filter along time with the end frames repeated, and go on for `beyond` frames past the end."""
    reach, count = len(taps) // 2, len(features) + beyond
    padded = features[np.clip(np.arange(-reach, count + reach), 0, len(features) - 1)]
    result = np.zeros((count, features.shape[1]), np.float32)
    for offset, tap in enumerate(taps.astype(np.float32)):
        if tap:
            result += tap * padded[offset : offset + count]
    return result


@dataclass(frozen=True)
class Deltas:
    delta_order: int = 2
    delta_window: int = 2

    def __post_init__(self) -> None:
        require(0 <= self.delta_order <= 9, "--delta-order must lie between 0 and 9")
        require(0 < self.delta_window < 1000, "--delta-window must lie between 1 and 999")

    @property
    def factor(self) -> int:
        return self.delta_order + 1

    def apply(self, features: Series) -> Series:
        return mapped(features, self._widened, self.delta_order * self.delta_window)

    def _widened(self, features: Array) -> Array:
        taps, blocks = np.ones(1), [features]
        for _ in range(self.delta_order):
            taps = np.convolve(taps, _slope(self.delta_window))
            blocks.append(_filter(features, taps))
        return np.hstack(blocks)


@dataclass(frozen=True)
class ShiftedDeltas:
    delta_window: int = 1
    num_blocks: int = 7
    block_shift: int = 3

    @property
    def factor(self) -> int:
        return self.num_blocks + 1

    def apply(self, features: Series) -> Series:
        return mapped(features, self._widened, self.delta_window + self.num_blocks * self.block_shift)

    def _widened(self, features: Array) -> Array:
        shifts = range(0, self.num_blocks * self.block_shift, self.block_shift)
        deltas = _filter(features, _slope(self.delta_window), shifts[-1])
        return np.hstack([features, *(deltas[shift : shift + len(features)] for shift in shifts)])
