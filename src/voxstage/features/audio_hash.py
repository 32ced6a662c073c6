"""A hash by which an utterance is known again under any name, in any lossless format and at any volume."""

import hashlib

import numpy as np

from voxstage.arrays import Array
from voxstage.long_arrays import Series, equal_parts

PARTS = 8
BLOCK = 2**15
MIN_FRAMES = 64  # fewer have too few places for their peaks to tell them apart


def audio_hash(features: Series) -> int:
    """From (frames, dim) raw features: where two columns peak in each eighth, which rounding hardly ever moves."""
    if len(features) < MIN_FRAMES:
        content = features[:]
    else:
        peaks = [_peaks(features, part) for part in equal_parts(len(features), PARTS)]
        content = np.append(peaks, len(features)).astype("<i8")
    return int.from_bytes(hashlib.blake2b(content.tobytes(), digest_size=7).digest())


def _peaks(features: Series, part: slice) -> Array:
    places = np.zeros(2, int)
    highest = np.full(2, -np.inf)
    for first in range(part.start, part.stop, BLOCK):
        columns = features[first : min(first + BLOCK, part.stop)][:, [0, features.shape[1] // 2]]
        peaks = columns.max(0)
        places = np.where(peaks > highest, first - part.start + columns.argmax(0), places)
        highest = np.maximum(highest, peaks)
    return places
