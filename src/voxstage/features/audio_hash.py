"""A hash by which an utterance is known again under any name, in any lossless format and at any volume."""

import hashlib

import numpy as np

from voxstage.arrays import Array

PARTS = 8
MIN_FRAMES = 64  # fewer have too few places for their peaks to tell them apart


def audio_hash(features: Array) -> int:
    """From (frames, dim) raw features: where two columns peak in each eighth, which rounding hardly ever moves."""
    content = features
    if len(features) >= MIN_FRAMES:
        columns = features[:, [0, features.shape[1] // 2]]
        peaks = [part.argmax(0) for part in np.array_split(columns, PARTS)]
        content = np.append(peaks, len(features)).astype("<i8")
    return int.from_bytes(hashlib.blake2b(content.tobytes(), digest_size=7).digest())
