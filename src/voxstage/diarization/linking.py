"""The same person in several recordings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.diarization.groups import FULL_SECONDS, Groups

# Two speakers are one person below this distance, in the unit of `Variability`. It is more than within a recording,
# since rooms and microphones differ. Tuned on synthetic conversations: see docs/benchmarks.md.
SAME_DISTANCE = 0.6


class Centre(NamedTuple):
    vector: list[float]  # its inner product with another recording's estimates the cosine of the two voices
    unit: float  # of distance
    seconds: float  # its weight


def centres_of(speakers: Groups) -> list[Centre]:
    coherence = speakers.coherence()
    vectors = speakers.means() / np.sqrt(coherence)[:, None]
    units = speakers.variability.unit(coherence)
    return list(map(Centre, vectors.tolist(), units.tolist(), speakers.seconds.clip(max=FULL_SECONDS).tolist()))


def link(centres: Sequence[Centre], recordings: Sequence[str]) -> Array:
    """A person's number for each speaker, by average linkage. Two speakers of one recording are never one person.

    It follows chains of nearest neighbours, so it needs no table of all pairs.
    """
    people = np.arange(len(centres))
    if not centres:
        return people
    weights = np.array([centre.seconds for centre in centres])
    means = np.array([centre.vector for centre in centres], np.float32)
    least = 1 - SAME_DISTANCE * np.median([centre.unit for centre in centres])
    _, recording_of = np.unique(recordings, return_inverse=True)
    is_open = np.ones(len(centres), bool)
    chain: list[int] = []
    while is_open.any():
        chain = chain or [int(is_open.argmax())]
        person = chain[-1]
        is_heard_in = np.bincount(recording_of, people == person) > 0
        scores = np.where(is_open, means @ means[person], -np.inf)
        scores[people[is_heard_in[recording_of]]] = -np.inf
        nearest = int(scores.argmax())
        if scores[nearest] < least:
            is_open[chain.pop()] = False  # a mean of others is no nearer than they are
        elif nearest in chain or (len(chain) > 1 and scores[chain[-2]] >= scores[nearest]):
            other = chain[-2]
            del chain[-2:]
            means[person] = np.average(means[[person, other]], axis=0, weights=weights[[person, other]])
            weights[person] += weights[other]
            people[people == other] = person
            is_open[other] = False
        else:
            chain.append(nearest)
    return people
