"""How impostors score against an enrolled person, and the thresholds that follow.

That depends on how many clips the person has, and a search gives an impostor one chance for each person. So what is
kept is the upper tail of impostors' scores for each number of clips, and a threshold is worked out when it is needed.
"""

from collections.abc import Sequence
from functools import reduce
from math import erfc, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import require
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

    def scaled(self, gain: float) -> "Tail":
        return Tail(gain * self.centre, gain * self.spread, self.reach)


class Labelled(NamedTuple):
    unit: Array  # (clips, dim) of unit length
    speakers: Array  # (clips,)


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


def check_speakers(speakers: Array) -> None:
    count = len(np.unique(speakers))
    require(
        count >= MIN_SPEAKERS,
        f"calibration needs at least {MIN_SPEAKERS} speakers, and 20 or more are better; got {count}",
    )


def fit_tails(enrolment: Labelled, probe_sets: Sequence[Labelled]) -> list[Tails]:
    """For people who are enrolled with clips of the one set, against the other speakers of each set of probes."""
    check_speakers(enrolment.speakers)
    rng = np.random.default_rng(0)
    speakers = rng.permutation(np.unique(enrolment.speakers))[:MAX_SPEAKERS]
    members = {speaker: np.flatnonzero(enrolment.speakers == speaker) for speaker in speakers}
    picks = [rng.permutation(len(probes.unit))[:MAX_PROBES] for probes in probe_sets]
    results: list[Tails] = [{"mean": {}, "best": {}} for _ in probe_sets]
    for count in CLIP_COUNTS:
        able = [speaker for speaker in speakers if len(members[speaker]) >= count]
        if len(able) < max(MIN_SPEAKERS, len(speakers) // 2):
            break
        owners = np.array(able * -(-MODELS // len(able)))
        clips = enrolment.unit[np.array([rng.choice(members[owner], count, replace=False) for owner in owners])]
        means = unit_length(clips.sum(1))
        for probes, rows, tails in zip(probe_sets, picks, results, strict=True):
            unit, is_impostor = probes.unit[rows], owners[:, None] != probes.speakers[rows]
            best = reduce(np.maximum, (clips[:, index] @ unit.T for index in range(count)))
            pairs = len(able) * (min(len(np.unique(probes.speakers)), MAX_SPEAKERS) - 1) // 2
            tails["mean"][count] = _fit_tail((means @ unit.T)[is_impostor], pairs)
            tails["best"][count] = _fit_tail(best[is_impostor], pairs)
    return results


def threshold(terms: Sequence[tuple[float, Tail]], far: float) -> float:
    """The cosine that a share `far` of impostors reach, if each has so many chances at each of these tails."""
    low, high = -10.0, 10.0  # bisection, in atanh(cosine)
    for _ in range(50):
        middle = (low + high) / 2
        if sum(number * tail.rate(middle) for number, tail in terms) > far:
            low = middle
        else:
            high = middle
    return float(np.tanh(high))
