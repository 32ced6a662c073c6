"""A call with people on each side: where a channel holds only the leak of another. Levels are in dB."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, permutations
from typing import NamedTuple, Self

import numpy as np

from voxstage.arrays import Array
from voxstage.diarization.segmentation import FRAME_SECONDS, HOP

SMOOTHING = 5  # frames
FLOOR_QUANTILE, LOUD_QUANTILE = 0.1, 0.98  # of a channel's levels; its own speaker may say little
LOUD_DB = 12  # frames within this of the loud level are taken for speech
MARGIN_DB = 5  # a side's own speech stands this far above the noise and the leak that is expected
MIN_LOSS_DB = 16  # of the leak there and back, which does not depend on the channels' gains
MAX_MISFIT_DB = 2  # a target that follows its source as closely as this hears it, and not just noise
MAX_DELAY = round(0.35 / FRAME_SECONDS)  # frames; of an echo on the line
MIN_OWN_SECONDS, MAX_OWN_PAUSE, OWN_PADDING = 0.1, 0.5, 0.1
MIN_SHARED_SECONDS, MAX_SHARED_CORRELATION = 1.5, 0.6


def levels_of(pieces: Iterable[Array]) -> Array:
    """For each frame of the segmentation. All pieces but the last are a whole number of frames."""
    from scipy.ndimage import uniform_filter1d

    frames = (piece[: len(piece) // HOP * HOP].reshape(-1, HOP) for piece in pieces)
    power = np.concatenate([np.diff(part).var(1) for part in frames])  # the difference takes hum away
    return 10 * np.log10(uniform_filter1d(power, SMOOTHING).clip(1e-12))


def _is_loud(levels: Array) -> Array:
    return np.asarray(levels >= np.quantile(levels, LOUD_QUANTILE) - LOUD_DB)


class _Leak(NamedTuple):
    """From one channel into another."""

    misfit: float
    gain: float
    delay: int

    @classmethod
    def between(cls, source: Array, target: Array) -> Self:
        """From the source's loud frames in which the target is faintest, since its own speaker is then silent."""
        loud = np.flatnonzero(_is_loud(source))
        fits = []
        for delay in range(MAX_DELAY + 1):
            gains = np.take(target, loud + delay, mode="clip") - source[loud]
            low, gain, high = np.quantile(gains, [0.1, 0.3, 0.5])
            fits.append(cls((high - low) / 2, gain, delay))
        return min(fits)

    def expected(self, source: Array) -> Array:
        return _widened(np.roll(source, self.delay), 2 * SMOOTHING * FRAME_SECONDS) + self.gain


class Crosstalk(NamedTuple):
    only_leak: dict[int, Array]  # for each channel that is in use, a boolean for each frame
    is_mutual: bool  # each channel clearly hears the others, which shows by itself that each has people of its own


def find_crosstalk(levels: Sequence[Array]) -> Crosstalk | None:
    """None if the channels are not separate sides."""
    sides = [side for side, own in enumerate(levels) if np.ptp(own) > LOUD_DB]
    leaks = {
        (source, target): _Leak.between(levels[source], levels[target]) for source, target in permutations(sides, 2)
    }
    if not leaks or any(leaks[one, other].gain + leaks[other, one].gain > -MIN_LOSS_DB for one, other in leaks):
        return None
    own = {}
    only_leak = {}
    for side in sides:
        target = levels[side]
        leak = np.max([leaks[other, side].expected(levels[other]) for other in sides if other != side], axis=0)
        floor = np.quantile(target, FLOOR_QUANTILE)
        own[side] = target > np.maximum(leak, floor) + MARGIN_DB
        is_audible = _widened(leak > floor - MARGIN_DB, MAX_OWN_PAUSE)
        only_leak[side] = is_audible & ~_tidy(own[side])
    if _share_a_voice(levels, own):
        return None
    return Crosstalk(only_leak, all(leak.misfit < MAX_MISFIT_DB for leak in leaks.values()))


def _share_a_voice(levels: Sequence[Array], own: Mapping[int, Array]) -> bool:
    """Whether someone is as loud in two channels, as in a stereo recording of a room."""
    for pair in combinations(own, 2):
        both = np.all([own[side] & _is_loud(levels[side]) for side in pair], axis=0)
        if both.sum() * FRAME_SECONDS >= MIN_SHARED_SECONDS:
            changes = [np.gradient(levels[side])[both] for side in pair]
            if changes[0] @ changes[1] > MAX_SHARED_CORRELATION * np.prod(np.linalg.norm(changes, axis=1)):
                return True
    return False


def _widened(values: Array, seconds: float) -> Array:
    """The greatest within so long a window around each frame."""
    from scipy.ndimage import maximum_filter1d

    return np.asarray(maximum_filter1d(values, round(seconds / FRAME_SECONDS) | 1))


def _tidy(own: Array) -> Array:
    """Without blips and short pauses, and with room for the soft ends of words."""
    cores = ~_widened(~own, MIN_OWN_SECONDS)
    joined = _widened(cores, MIN_OWN_SECONDS + MAX_OWN_PAUSE)
    return ~_widened(~joined, MAX_OWN_PAUSE - 2 * OWN_PADDING)
