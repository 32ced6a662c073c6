"""How impostors score against an enrolled person, and the thresholds that follow.

That depends on how many clips the person has, and a search gives an impostor one chance for each person. So what is
kept is the upper tail of impostors' scores for each number of clips, and a threshold is worked out when it is needed.
"""

from collections.abc import Mapping
from math import erfc, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import VoxstageError
from voxstage.scoring.means import unit_length

CLIP_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
MIN_SPEAKERS = 5
MAX_SPEAKERS = 2000
MAX_PROBES = 3000
MODELS = 400  # simulated enrolments for each number of clips


class Tail(NamedTuple):
    """A normal distribution that fits the top of atanh(cosine)."""

    centre: float
    spread: float
    reach: float  # the smallest rate that the data could show

    def rate(self, threshold: float) -> float:
        return 0.5 * erfc((threshold - self.centre) / self.spread / sqrt(2))


Tails = dict[str, dict[int, Tail]]  # by way of scoring, and by number of clips


def _fit_tail(scores: Array, pairs: int) -> Tail:
    """Regress the upper quantiles of atanh(score) on a standard normal's: the slope is the spread.

    `pairs` counts the pairs of speakers behind the scores. They, and not the clips, set the sampling error.
    """
    # It stops where fewer than five pairs would decide it: one of them may be the same person under two labels.
    rates = np.geomspace(0.1, np.clip(5 / pairs, 5e-4, 0.02), 20)
    probits = [-NormalDist().inv_cdf(rate) for rate in rates]
    spread, centre = np.polyfit(probits, np.arctanh(np.clip(np.quantile(scores, 1 - rates), -0.999999, 0.999999)), 1)
    # Unseen speakers reach a little further than those at hand, the more so the fewer these are.
    return Tail(float(centre + spread * 3 / sqrt(pairs)), float(max(spread, 1e-6)), 1 / pairs)


def fit_tails(vectors: Array, labels: Array) -> Tails:
    rng = np.random.default_rng(0)
    speakers = rng.permutation(np.unique(labels))[:MAX_SPEAKERS]
    if len(speakers) < MIN_SPEAKERS:
        raise VoxstageError(
            f"calibration needs at least {MIN_SPEAKERS} speakers, and 20 or more are better; got {len(speakers)}"
        )
    unit = unit_length(vectors)
    members = {speaker: np.flatnonzero(labels == speaker) for speaker in speakers}
    probes = rng.permutation(len(vectors))[:MAX_PROBES]
    tails: Tails = {"mean": {}, "best": {}}
    for count in CLIP_COUNTS:
        able = [speaker for speaker in speakers if len(members[speaker]) >= count]
        if len(able) < max(MIN_SPEAKERS, len(speakers) // 2):
            break
        scores: dict[str, list[Array]] = {"mean": [], "best": []}
        for speaker in able * -(-MODELS // len(able)):
            clips = unit[rng.choice(members[speaker], count, replace=False)]
            cosines = (unit[probes] @ clips.T)[labels[probes] != speaker]
            scores["mean"].append(cosines.sum(1) / np.linalg.norm(clips.sum(0)))
            scores["best"].append(cosines.max(1))
        for mode, parts in scores.items():
            tails[mode][count] = _fit_tail(np.concatenate(parts), len(able) * (len(speakers) - 1) // 2)
    return tails


def threshold(tails: Tails, mode: str, people: Mapping[int, int], far: float) -> float:
    """The cosine that a share `far` of impostors reach with anyone. `people` counts them by their number of clips."""
    terms = []
    for clips, number in people.items():
        fitted = min((count for count in tails[mode] if count >= clips), default=max(tails[mode]))
        # Each clip beyond those that were measured is one more chance at a best score.
        terms.append((number * (max(1, clips / fitted) if mode == "best" else 1), tails[mode][fitted]))
    low, high = -10.0, 10.0  # bisection, in atanh(cosine)
    for _ in range(50):
        middle = (low + high) / 2
        if sum(number * tail.rate(middle) for number, tail in terms) > far:
            low = middle
        else:
            high = middle
    return float(np.tanh(high))
