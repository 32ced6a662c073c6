"""How far one speaker's vectors scatter. It is measured in each recording, so that no model's score scale is assumed.

A unit vector of d seconds of speech is taken for its speaker's centre plus noise of a variance in proportion to 1 / d.
Its expected cosine to that centre is then sqrt(d / (d + tau)), where tau is the duration at which noise and centre
are equally strong: about 0.7 s for CAM++ and 2 s for ECAPA.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from voxstage.arrays import Array
from voxstage.diarization.embedding import Pieces
from voxstage.scoring.means import unit_length

MIN_SECONDS = 0.3  # what a piece of overlapped speech counts for
UNIT_SECONDS = 2.0  # the unit of distance is that between two pieces of this length from one speaker
SHARED_FRAMES = 10  # pieces that have no more than these in common count as separate audio
# Until the speakers are known, some pairs of successive pieces straddle a change of speaker, and in quick exchanges
# most do. So a low quantile of their estimates is taken, with the factor that makes it a lone speaker's median.
LOW_QUANTILE, LOW_TO_MEDIAN = 0.15, 1.35
MIN_PAIRS, MAX_PAIRS = 3, 500
# Noise that lies in few dimensions, as that of mfcc-stats does, makes chance groups. The unit then grows to match.
ENOUGH_DIMENSIONS, PRIOR_DIMENSIONS, PRIOR_PRODUCTS = 30, 60, 30
MEDIAN_CHI_SQUARED = 0.455  # with one degree of freedom


def are_separate(spans: Array) -> Array:
    """(pieces, pieces). Pieces that share audio are alike whoever speaks, so they are no evidence about each other."""
    is_later = spans[:, None, 0] >= spans[:, 1] - SHARED_FRAMES
    separate = is_later | is_later.T
    np.fill_diagonal(separate, False)
    return np.asarray(separate)


@dataclass(frozen=True)
class Variability:
    tau: float
    dimensions: float  # that the noise effectively has

    @classmethod
    def of(cls, pieces: Pieces, speakers: Array | None = None) -> Self:
        """`speakers` is each piece's, from a first clustering."""
        unit = unit_length(pieces.vectors.astype(np.float64))
        first, second = _successive(pieces)
        if speakers is not None:
            is_within = speakers[first] == speakers[second]
            first, second = first[is_within], second[is_within]
        if len(first) < MIN_PAIRS:
            first, second = _most_alike(unit, pieces.spans)
        if not len(first):
            return cls(1.0, PRIOR_DIMENSIONS)  # all share their audio, and any value leaves them one speaker
        rates = 1 / np.maximum(pieces.seconds, MIN_SECONDS)
        cosines = np.maximum(np.vecdot(unit[first], unit[second]), 0.02)
        taus = (1 / cosines - 1) * 2 / (rates[first] + rates[second])
        typical = np.quantile(taus, LOW_QUANTILE) * LOW_TO_MEDIAN if speakers is None else np.median(taus)
        tau = max(float(typical), 1e-6)
        sample = np.flatnonzero(taus <= 2 * tau)[:: 1 + len(taus) // MAX_PAIRS]
        first, second = first[sample], second[sample]
        differences = unit_length(unit[first] - unit[second])
        both = np.column_stack([pieces.spans[first].min(1), pieces.spans[second].max(1)])
        # Between random directions in n dimensions, n times the squared cosine has a chi-squared distribution.
        squares = np.square(differences @ differences.T)[are_separate(np.sort(both, axis=1))]
        median = np.median([*squares, *[MEDIAN_CHI_SQUARED / PRIOR_DIMENSIONS] * PRIOR_PRODUCTS])
        return cls(tau, MEDIAN_CHI_SQUARED / max(float(median), 1e-9))

    def unbiased(self, pieces: Pieces) -> Array:
        """Each vector at the length where its inner product with another's estimates the cosine of their centres."""
        lengths = np.sqrt(1 + self.tau / np.maximum(pieces.seconds, MIN_SECONDS))
        return unit_length(pieces.vectors) * lengths[:, None].astype(np.float32)

    def unit(self, coherence: Array | float = 1.0) -> Array:
        """Of cosine distance, for speakers whose unbiased vectors have this mean inner product among themselves."""
        tau = np.maximum((UNIT_SECONDS + self.tau) / coherence - UNIT_SECONDS, self.tau / 4)
        return np.asarray(tau / (tau + UNIT_SECONDS) * max(1, ENOUGH_DIMENSIONS / self.dimensions) ** 0.5)


def _successive(pieces: Pieces) -> tuple[Array, Array]:
    """Each piece with the next separate one of its local speaker. A passage that is played again adds no new pair."""
    speakers = pieces.local_speakers()
    room = pieces.spans.max() + 1
    following = np.searchsorted(
        speakers * room + pieces.spans[:, 0], speakers * room + pieces.spans[:, 1] - SHARED_FRAMES
    )
    first = np.flatnonzero((following < len(speakers)) & (following > np.arange(len(speakers))))
    first = first[speakers[following[first]] == speakers[first]]
    return first, following[first]


def _most_alike(unit: Array, spans: Array) -> tuple[Array, Array]:
    """Where all stretches of speech are short: each of the first pieces with the separate one that is most like it."""
    separate = are_separate(spans[:MAX_PAIRS])
    cosines = np.where(separate, unit[:MAX_PAIRS] @ unit[:MAX_PAIRS].T, -np.inf)
    first = np.flatnonzero(separate.any(1))
    return first, cosines[first].argmax(1)
