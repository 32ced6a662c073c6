"""Length normalisation and means, as Kaldi's `ivector-normalize-length` and `ivector-mean` do them."""

from collections.abc import Iterable

import numpy as np

from voxstage.arrays import Array


def unit_length(vectors: Array) -> Array:
    """Along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors))[..., None], 1e-30)


def normalise_length(vectors: Array) -> Array:
    """To length sqrt(dim)."""
    return unit_length(vectors) * vectors.shape[-1] ** 0.5


def plain_mean(vectors: Iterable[Array]) -> Array:
    """Holds one vector at a time."""
    total = np.zeros(())
    count = 0
    for vector in vectors:
        total = total + vector
        count += 1
    return total / count


def group_mean(vectors: Iterable[Array]) -> Array:
    """Normalise, average, and normalise again. Holds one vector at a time."""
    return normalise_length(np.asarray(sum(unit_length(vector.astype(np.float64)) for vector in vectors)))
