"""Groups of pieces, and their merging into speakers.

Two groups merge if their centres are near. Evidence counts in seconds of different audio and only up to a point, so
what is played again makes no new speaker. docs/benchmarks.md says what the constants were tuned on.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from voxstage.arrays import Array
from voxstage.diarization.embedding import Pieces
from voxstage.diarization.segmentation import FRAME_SECONDS
from voxstage.diarization.variability import MIN_SECONDS, Variability, are_separate
from voxstage.scoring.means import unit_length

# Two groups are one speaker below this distance, in the unit of `Variability`. A small group's centre is uncertain,
# so it must lie further off, by the margin over the root of its seconds.
SAME_DISTANCE, SMALL_MARGIN = 0.36, 0.85
MIN_SPEAKER_SECONDS, FULL_SECONDS = 1.3, 60.0  # less is no speaker, and more is no surer
# The more someone says, the further off their oddest words lie. So the margin grows with the ratio of the two sizes.
OUTLIER_REACH, REACH_SECONDS, MAX_RATIO = 0.2, 30.0, 10.0
APART_DISTANCE, PRIOR_LINK_SECONDS = 0.25, 2.0  # added where the segmentation always tells the two apart
# A group's coherence comes from pieces that are this near in time, and a pair may exceed 1 by only so many units.
NEAR_SECONDS, MAX_COHERENCE, PRIOR_PAIR_WEIGHT = 12.0, 0.6, 4.0
MIN_COHERENCE = 0.1
COPY_SHARE = 0.5  # a piece is another's copy below this share of the distance to the pieces beside it
MIN_PERIOD_SECONDS = 2.5  # audio is not played again sooner
NO_SPEAKER, SURELY_SAME, OTHER_SIDE = -10.0, -0.2, 1e6  # costs of merging
PRODUCTS, PAIRS, TOGETHER, APART = range(4)


@dataclass
class Groups:
    variability: Variability
    sums: Array  # (groups, dim) of the unbiased vectors, each weighted by its seconds
    weights: Array  # (groups,)
    seconds: Array  # (groups,) of audio, counted once where pieces share it or it is played again
    sides: Array  # (groups, sides) booleans: where it is heard
    # (4, groups, groups) weighted sums over pairs of pieces: the PRODUCTS of near pieces, the weight of those PAIRS,
    # and the seconds that the segmentation puts TOGETHER in one local speaker, or APART in two of one window.
    links: Array

    @classmethod
    def of(cls, pieces: Pieces, labels: Array, variability: Variability, side_count: int) -> Self:
        """For pieces of one side. Time and memory are quadratic in their number."""
        vectors = variability.unbiased(pieces).astype(np.float64)
        weights = np.maximum(pieces.seconds, MIN_SECONDS)
        middles = pieces.spans.mean(1) * FRAME_SECONDS
        lags = np.where(are_separate(pieces.spans), np.abs(middles[:, None] - middles), np.inf)
        copies = _copies(pieces, lags < MIN_PERIOD_SECONDS)
        plays = [_plays(middles[row]) for row in copies]
        pairs = np.outer(weights, weights) * (lags < NEAR_SECONDS) * ~copies
        products = np.minimum(vectors @ vectors.T, 1 + MAX_COHERENCE * variability.unit())
        in_one_window = (pieces.windows[:, None] == pieces.windows) * np.minimum.outer(weights, weights)
        in_one_slot = pieces.slots[:, None] == pieces.slots
        links = [products * pairs, pairs, in_one_window * in_one_slot, in_one_window * ~in_one_slot]
        members = (np.unique(labels)[:, None] == labels).astype(np.float64)
        return cls(
            variability,
            sums=members * weights @ vectors,
            weights=members @ weights,
            seconds=members @ (weights * _own_shares(pieces.spans) / plays),
            sides=np.tile(np.arange(side_count) == pieces.sides[0], (len(members), 1)),
            links=np.stack([members @ table @ members.T for table in links]),
        )

    def __len__(self) -> int:
        return len(self.weights)

    def joined(self, other: Self) -> Self:
        from scipy.linalg import block_diag

        return type(self)(
            self.variability,
            sums=np.concatenate([self.sums, other.sums]),
            weights=np.concatenate([self.weights, other.weights]),
            seconds=np.concatenate([self.seconds, other.seconds]),
            sides=np.concatenate([self.sides, other.sides]),
            links=np.stack([block_diag(*tables) for tables in zip(self.links, other.links, strict=True)]),
        )

    def means(self) -> Array:
        return np.asarray(self.sums / self.weights[:, None])

    def coherence(self) -> Array:
        """The mean inner product within each group. It is 1 if tau suits its speaker, and corrects for it if not."""
        products = self.links[PRODUCTS].diagonal() + PRIOR_PAIR_WEIGHT
        return np.maximum(products / (self.links[PAIRS].diagonal() + PRIOR_PAIR_WEIGHT), MIN_COHERENCE)

    def costs(self, rows: Array) -> Array:
        """(rows, groups) of merging. It is negative for two groups that are one speaker."""
        own = self.coherence()
        coherence = (own[rows, None] + own) / 2
        products = self.sums[rows] @ self.sums.T / np.outer(self.weights[rows], self.weights)
        distances = (1 - products / coherence) / self.variability.unit(coherence)
        together = self.links[TOGETHER, rows]
        apart = self.links[APART, rows]
        distances += APART_DISTANCE * apart / (together + apart + PRIOR_LINK_SECONDS)
        smaller = np.minimum.outer(self.seconds[rows], self.seconds)
        larger = np.maximum.outer(self.seconds[rows], self.seconds)
        reach = 1 + OUTLIER_REACH * np.log((larger / smaller.clip(min=REACH_SECONDS)).clip(1, MAX_RATIO))
        costs = distances - SAME_DISTANCE - SMALL_MARGIN * reach / np.sqrt(smaller.clip(max=FULL_SECONDS))
        costs += NO_SPEAKER * (smaller < MIN_SPEAKER_SECONDS)
        costs[~(self.sides[rows] @ self.sides.T)] = OTHER_SIDE
        costs[np.arange(len(rows)), rows] = np.inf
        return np.asarray(costs)

    def merge(self, least: int, most: float, *, insist: bool = False) -> None:
        """The cheapest pair first, until the rest are different speakers or a bound on their number says otherwise.

        Unless it is to `insist`, it goes below `least` for groups that are surely one speaker.
        """
        costs = self.costs(np.arange(len(self)))
        is_left = np.ones(len(self), bool)
        for count in range(len(self), 1, -1):
            cheapest = costs.argmin()
            if count <= least and (insist or costs.flat[cheapest] > SURELY_SAME):
                break
            if costs.flat[cheapest] > 0:
                if count <= most:
                    break
                # Two people must now share a label. That does least harm where one of them says little.
                cheapest = (costs * np.minimum.outer(self.seconds, self.seconds)).argmin()
            kept, gone = divmod(cheapest, len(self))
            for table in (self.sums, self.weights, self.seconds, self.sides):
                table[kept] += table[gone]
            self.links[:, kept] += self.links[:, gone]
            self.links[:, :, kept] += self.links[:, :, gone]
            is_left[gone] = False
            costs[kept] = costs[:, kept] = np.where(is_left, self.costs(np.array([kept]))[0], np.inf)
            costs[gone] = costs[:, gone] = np.inf
        self.sums = self.sums[is_left]
        self.weights = self.weights[is_left]
        self.seconds = self.seconds[is_left]
        self.sides = self.sides[is_left]
        self.links = self.links[:, is_left][:, :, is_left]


def _copies(pieces: Pieces, are_adjacent: Array) -> Array:
    """(pieces, pieces): which hold the same audio. A copy is far more like a piece than the words beside it are."""
    unit = unit_length(pieces.vectors)
    distances = 1 - unit @ unit.T
    nearest = np.where(are_adjacent, distances, np.inf).min(1)
    known = nearest[np.isfinite(nearest)]
    nearest = np.minimum(nearest, np.median(known) if len(known) else 0)
    return np.asarray(distances < COPY_SHARE * np.minimum.outer(nearest, nearest))


def _plays(times: Array) -> int:
    """How often a piece is heard, from the times of its copies."""
    return 1 + int(np.count_nonzero(np.diff(np.sort(times)) > MIN_PERIOD_SECONDS))


def _own_shares(spans: Array) -> Array:
    """For each span: the mean, over its frames, of one over the number of spans that hold the frame."""
    edges, places = np.unique(spans, return_inverse=True)
    first, last = places.reshape(-1, 2).T
    holders = np.cumsum(np.bincount(first, minlength=len(edges)) - np.bincount(last, minlength=len(edges)))[:-1]
    shares = np.concatenate([[0], np.cumsum(np.diff(edges) / np.maximum(holders, 1))])
    return np.asarray((shares[last] - shares[first]) / (spans[:, 1] - spans[:, 0]))
