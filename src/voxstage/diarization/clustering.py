"""From the vectors of a recording's pieces to its speakers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from voxstage.arrays import Array
from voxstage.diarization.embedding import Pieces
from voxstage.diarization.groups import Groups
from voxstage.diarization.spectral import spectral_groups
from voxstage.diarization.variability import Variability, are_separate
from voxstage.errors import require
from voxstage.scoring.means import unit_length

BLOCK = 1000  # pieces, or about 12 minutes. Each block joins the speakers so far, so time is linear in the length
MIN_SHARE = 0.75  # of a typical piece's seconds: a shorter one's vector is too noisy to have a say in who is there
FIRST_DISTANCE = 0.3  # pieces are first grouped by average linkage up to this distance
GROUPS_A_SPEAKER = 3  # at least, if a number of speakers is asked for
MAX_LINKED = 2500  # under --threshold, the pieces are an even sample of so many
TEMPERATURE = 0.3  # from distances to probabilities

Similarity = Callable[[Array], Array]  # from some rows of the pieces to their scores with each other


@dataclass(frozen=True)
class Clustering:
    num_speakers: Annotated[int, "the number of speakers, if it is known"] = 0
    min_speakers: Annotated[int, "the fewest to find"] = 1
    max_speakers: Annotated[int, "the most to find"] = 20
    method: Annotated[Literal["agglomerative", "spectral"], "how the first groups are made"] = "agglomerative"
    threshold: Annotated[
        float | None, "merge by average linkage down to this cosine or PLDA score, and do not estimate the number"
    ] = None

    def __post_init__(self) -> None:
        require(self.num_speakers >= 0, "--num-speakers must not be negative")
        require(1 <= self.min_speakers <= self.max_speakers, "--min-speakers must lie between 1 and --max-speakers")
        if self.threshold is not None:
            require(math.isfinite(self.threshold), "--threshold must be a finite number")
            require(self.method == "agglomerative", "--threshold goes with --method agglomerative")

    @property
    def bounds(self) -> tuple[int, int]:
        return (self.num_speakers, self.num_speakers) if self.num_speakers else (self.min_speakers, self.max_speakers)


def find_speakers(pieces: Pieces, method: str, least: int = 1, most: float = math.inf) -> Groups:
    """A first clustering only serves to measure the variability within speakers.

    It keeps two groups apart in any case: two voices that it took for one would make that one seem variable enough.
    """
    first = _cluster(pieces, Variability.of(pieces), method, max(least, 2), insist=True)
    variability = Variability.of(pieces, posteriors(pieces, first).argmax(1))
    speakers = _cluster(pieces, variability, method, least, insist=False)
    speakers.merge(least, most)
    return speakers


def _cluster(pieces: Pieces, variability: Variability, method: str, least: int, *, insist: bool) -> Groups:
    found = None
    for block in _blocks(pieces):
        labels = _first_labels(block, variability, method, GROUPS_A_SPEAKER * least if least > 1 else 1)
        groups = Groups.of(block, labels, variability, pieces.sides.max() + 1)
        found = groups if found is None else found.joined(groups)
        found.merge(least, math.inf, insist=insist)
    assert found
    return found


def speakers_above(pieces: Pieces, threshold: float, similarity: Similarity, most: int) -> Groups:
    """Plain average linkage, on each side by itself. It goes below the threshold to leave no more than `most`."""
    variability = Variability.of(pieces)
    found = None
    for rows in _reliable_rows(pieces):
        sample = rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_LINKED)).round().astype(int)]
        labels = _average_linkage(similarity(sample), threshold, 1, most)
        groups = Groups.of(pieces[sample], labels, variability, pieces.sides.max() + 1)
        found = groups if found is None else found.joined(groups)
    assert found
    return found


def with_outliers(pieces: Pieces, speakers: Groups, count: int) -> Groups:
    """Filled up to `count` with the pieces that fit worst.

    The people who are missing are likelier to have said a word or two than to sound just like someone else.
    """
    vectors = speakers.variability.unbiased(pieces)
    for _ in range(min(count - len(speakers), len(pieces))):
        misfit = (1 - (vectors @ unit_length(speakers.sums).T).max(1)) * np.maximum(pieces.seconds, 1e-3)
        worst = pieces[misfit.argmax()[None]]
        speakers = speakers.joined(Groups.of(worst, np.zeros(1), speakers.variability, speakers.sides.shape[1]))
    return speakers


def posteriors(pieces: Pieces, speakers: Groups) -> Array:
    """(pieces, speakers) probabilities, which are 0 for a speaker of another side."""
    centres = unit_length(speakers.sums).astype(np.float32)
    scores = speakers.variability.unbiased(pieces) @ centres.T / np.float32(speakers.variability.unit() * TEMPERATURE)
    scores[~speakers.sides[:, pieces.sides].T] = -np.inf
    odds = np.exp(scores - scores.max(1, keepdims=True))
    return np.asarray(odds / odds.sum(1, keepdims=True))


def _reliable_rows(pieces: Pieces) -> Iterator[Array]:
    """For each side that has pieces."""
    for side in np.unique(pieces.sides):
        rows = np.flatnonzero(pieces.sides == side)
        seconds = pieces.seconds[rows]
        typical = np.median(seconds[seconds >= seconds.max() / 3])
        yield rows[seconds >= MIN_SHARE * typical]


def _blocks(pieces: Pieces) -> Iterator[Pieces]:
    for rows in _reliable_rows(pieces):
        yield from (pieces[part] for part in np.array_split(rows, math.ceil(len(rows) / BLOCK)))


def _first_labels(pieces: Pieces, variability: Variability, method: str, least: int) -> Array:
    """Too many groups, each of one speaker."""
    if len(pieces) <= max(least, 2):
        return np.arange(len(pieces))
    if method == "spectral":
        unit = unit_length(pieces.vectors)
        return spectral_groups(unit @ unit.T, are_separate(pieces.spans), least)
    vectors = variability.unbiased(pieces).astype(np.float64)
    return _average_linkage(vectors @ vectors.T, 1 - FIRST_DISTANCE * float(variability.unit()), least, len(pieces))


def _average_linkage(scores: Array, threshold: float, least: int, most: int) -> Array:
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(scores) == 1:
        return np.zeros(1, int)
    pairs = ((scores + scores.T) / 2)[np.triu_indices(len(scores), 1)].astype(np.float64)
    tree = linkage(pairs.max() - pairs, "average")
    count = np.clip(1 + np.count_nonzero(pairs.max() - tree[:, 2] < threshold), least, most)
    tree[:, 2] = np.arange(len(tree))  # so that ties do not stand in the way of the count
    return np.asarray(fcluster(tree, len(scores) - count - 0.5, "distance"))
