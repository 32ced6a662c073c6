"""Spectral clustering on the graph of nearest neighbours."""

import numpy as np

from voxstage.arrays import Array
from voxstage.scoring.means import unit_length

NEIGHBOUR_SHARE, MIN_NEIGHBOURS, MAX_NEIGHBOURS = 0.04, 5, 25
MAX_GROUPS = 40
LOOSE = 0.8  # an eigenvalue above this marks a part of the graph that few links leave


def _spectrum(scores: Array, neighbours: int, top: int) -> tuple[Array, Array]:
    """The largest eigenvalues, and their vectors, of the graph that links each piece to its nearest."""
    from scipy.linalg import eigh

    graph = np.zeros(scores.shape, np.float32)
    np.put_along_axis(graph, np.argpartition(scores, -neighbours, axis=1)[:, -neighbours:], 1, axis=1)
    graph = np.maximum(0.1 * (graph + graph.T), graph * graph.T) + 1e-6  # a one-sided link counts for little
    degrees = np.sqrt(graph.sum(1))
    values, axes = eigh(graph / degrees / degrees[:, None], subset_by_index=(len(graph) - top, len(graph) - 1))
    return values[::-1], axes[:, ::-1]


def spectral_groups(scores: Array, separate: Array, least: int) -> Array:
    """A label for each piece. It errs towards too many groups, which are merged later."""
    from scipy.cluster.hierarchy import cut_tree, linkage

    count = len(scores)
    scores = np.where(separate, scores, -np.inf)
    neighbours = min(int(np.clip(NEIGHBOUR_SHARE * count, MIN_NEIGHBOURS, MAX_NEIGHBOURS)), max(1, count // 3))
    top = min(max(least, MAX_GROUPS), count)
    values, axes = _spectrum(scores, neighbours, top)
    # Repeated phrases can break the graph into more parts than are looked at. Then it needs longer links.
    while values[-1] > LOOSE and 2 * neighbours < count:
        neighbours *= 2
        values, axes = _spectrum(scores, neighbours, top)
    # The eigengap, or the number of parts that hang together loosely, whichever is more.
    groups = min(max(int(np.argmax(-np.diff(values))) + 1, int((values > LOOSE).sum()), least), top)
    return cut_tree(linkage(unit_length(axes[:, :groups]), "ward"), groups)[:, 0]
