"""From the vectors of overlapping windows to speakers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import require
from voxstage.scoring.means import unit_length

MAX_POINTS = 2500  # clustering is cubic: beyond this it sees an even sample, and the rest go to the nearest speaker
NEIGHBOUR_SHARE, MIN_NEIGHBOURS, MAX_NEIGHBOURS = 0.04, 5, 25
MIN_WINDOWS = 3  # a speaker with fewer is taken for noise
LOOSE = 0.8  # an eigenvalue above this marks a part of the graph that few links leave
PRIOR_PAIRS = 6  # how far a small group's scatter is taken from that of all groups
# Two groups are one speaker if their noise-free centres point the same way and lie within their own scatter.
SAME_COSINE, SAME_DISTANCE = 0.8, 1.0

Similarity = Callable[[Array], Array]


@dataclass(frozen=True)
class Clustering:
    num_speakers: Annotated[int, "the number of speakers, if it is known"] = 0
    min_speakers: Annotated[int, "the fewest to find"] = 1
    max_speakers: Annotated[int, "the most to find"] = 20
    method: Annotated[Literal["spectral", "agglomerative"], "how to cluster"] = "spectral"
    threshold: Annotated[
        float | None, "agglomerative: stop merging below this score, and do not estimate the number"
    ] = None

    def __post_init__(self) -> None:
        require(self.num_speakers >= 0, "--num-speakers must not be negative")
        require(1 <= self.min_speakers <= self.max_speakers, "--min-speakers must lie between 1 and --max-speakers")
        require(
            self.threshold is None or self.method == "agglomerative", "--threshold goes with --method agglomerative"
        )

    @property
    def bounds(self) -> tuple[int, int]:
        return (self.num_speakers, self.num_speakers) if self.num_speakers else (self.min_speakers, self.max_speakers)


def centres(unit: Array, labels: Array) -> Array:
    return unit_length(np.stack([unit[labels == label].sum(0) for label in range(labels.max() + 1)]))


def cluster(vectors: Array, spans: Array, options: Clustering, similarity: Similarity | None = None) -> Array:
    """A label from 0 for each window. `spans` is (windows, 2) seconds. Without `similarity`, scores are cosines."""
    unit = unit_length(vectors)
    # A short window's vector is mostly noise, so it has no say in who there is.
    lengths = spans[:, 1] - spans[:, 0]
    sound = np.flatnonzero(lengths >= 0.5 * lengths.max())
    sound = sound if len(sound) >= options.bounds[0] else np.arange(len(unit))
    sample = sound[np.unique(np.linspace(0, len(sound) - 1, min(len(sound), MAX_POINTS)).round().astype(int))]
    found = _cluster_sample(unit[sample], spans[sample], options, similarity(vectors[sample]) if similarity else None)
    labels = (unit @ centres(unit[sample], found).T).argmax(1)
    labels[sample] = found
    return labels


def _cluster_sample(unit: Array, spans: Array, options: Clustering, scores: Array | None) -> Array:
    least, most = (min(bound, len(unit)) for bound in options.bounds)
    if most == 1 or least == len(unit):
        return np.arange(len(unit)) % most
    cosines = unit @ unit.T
    scores = cosines if scores is None else (scores + scores.T) / 2
    if options.threshold is not None:
        return _agglomerate(scores, least, most, options.threshold)
    # Windows that share audio are alike whoever speaks, so they are no evidence about each other.
    apart = (spans[:, None, 0] >= spans[None, :, 1] - 1e-3) | (spans[:, None, 1] <= spans[None, :, 0] + 1e-3)
    labels = _merge_alike(cosines, apart, _spectral(scores, apart, least, max(most, 20)), least, most)
    count = int(labels.max()) + 1
    return _agglomerate(scores, count, count, 0) if options.method == "agglomerative" else labels


def _spectrum(scores: Array, neighbours: int, top: int) -> tuple[Array, Array]:
    """The largest eigenvalues, and their vectors, of the graph that links each window to its nearest."""
    from scipy.linalg import eigh

    graph = np.zeros(scores.shape, np.float32)
    np.put_along_axis(graph, np.argpartition(scores, -neighbours, axis=1)[:, -neighbours:], 1, axis=1)
    graph = np.maximum(0.1 * (graph + graph.T), graph * graph.T) + 1e-6  # a one-sided link counts for little
    degrees = np.sqrt(graph.sum(1))
    values, axes = eigh(graph / degrees / degrees[:, None], subset_by_index=(len(graph) - top, len(graph) - 1))
    return values[::-1], axes[:, ::-1]


def _spectral(scores: Array, apart: Array, least: int, most: int) -> Array:
    """It errs towards too many groups, which are merged later."""
    from scipy.cluster.hierarchy import cut_tree, linkage

    count, scores = len(scores), np.where(apart, scores, -np.inf)
    neighbours = min(int(np.clip(NEIGHBOUR_SHARE * count, MIN_NEIGHBOURS, MAX_NEIGHBOURS)), max(1, count // 3))
    values, axes = _spectrum(scores, neighbours, top := min(2 * most, count))
    # Repeated phrases can break the graph into more parts than are looked at. Then it needs longer links.
    while values[-1] > LOOSE and 2 * neighbours < count:
        values, axes = _spectrum(scores, neighbours := 2 * neighbours, top)
    # The eigengap, or the number of parts that hang together loosely, whichever is more.
    groups = min(max(int(np.argmax(-np.diff(values))) + 1, int((values > LOOSE).sum()), least), top)
    return cut_tree(linkage(unit_length(axes[:, :groups]), "ward"), groups)[:, 0]


def _merge_alike(cosines: Array, apart: Array, labels: Array, least: int, most: int) -> Array:
    """Merge groups that are one speaker, and those too small to be one. This is also what finds a lone speaker."""
    evidence, weights = cosines * apart, apart.astype(np.float32)
    while (count := labels.max() + 1) > least:
        members = np.eye(count, dtype=np.float32)[labels]
        sums, pairs = members.T @ evidence @ members, members.T @ weights @ members
        # The mean cosine between independent windows estimates the inner product of the noise-free centres.
        products = sums / np.maximum(pairs, 1)
        typical = sums.trace() / max(pairs.trace(), 1)
        own = np.maximum((sums.diagonal() + PRIOR_PAIRS * typical) / (pairs.diagonal() + PRIOR_PAIRS), 1e-6)
        angles = products / np.sqrt(np.outer(own, own))
        distances = (own + own[:, None] - 2 * products) / np.maximum(1 - (own + own[:, None]) / 2, 1e-9)
        np.fill_diagonal(angles, -np.inf)
        same = (angles > SAME_COSINE) & (distances < SAME_DISTANCE) | (pairs == 0)
        same[members.sum(0) < MIN_WINDOWS] = True
        np.fill_diagonal(same, False)
        if not same.any() and count <= most:
            break
        first, second = np.unravel_index(np.argmax(np.where(same | ~same.any(), angles, -np.inf)), angles.shape)
        labels = np.unique(np.where(labels == first, second, labels), return_inverse=True)[1]
    return labels


def _agglomerate(scores: Array, least: int, most: int, threshold: float) -> Array:
    """Average linkage."""
    from scipy.cluster.hierarchy import fcluster, linkage

    top = float(scores.max())
    tree = linkage(top - scores[np.triu_indices(len(scores), 1)].astype(np.float64), "average")
    count = int(np.clip(len(scores) - (top - tree[:, 2] >= threshold).sum(), least, most))
    if least == most:
        # Outliers split off first. They are no speakers, so the tree is cut lower until there are enough real groups.
        for groups in range(count, min(len(scores), 10 * count + 10)):
            labels = fcluster(tree, groups, "maxclust") - 1
            sizes = np.bincount(labels)
            if (sizes >= max(MIN_WINDOWS, 0.01 * len(scores))).sum() >= count:
                kept = np.argsort(-sizes, kind="stable")[:count]
                return (
                    np.column_stack([scores[:, labels == label].mean(1) for label in kept]).argmax(1)
                    if count > 1
                    else labels * 0
                )
    return np.unique(fcluster(tree, count, "maxclust"), return_inverse=True)[1]
