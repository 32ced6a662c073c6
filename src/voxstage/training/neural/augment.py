"""The corruptions of a network's training examples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from voxstage.arrays import Array
from voxstage.speech.effects import EQUALISER_BANDS, add_noise, another_session, reverberate, telephone

# By MUSAN's folders: the range of signal-to-noise ratios in dB, and how many clips sound at once.
NOISE_KINDS = {"noise": ((0, 15), (1, 1)), "music": ((5, 15), (1, 1)), "speech": ((13, 20), (3, 7))}
MAX_RESPONSE_SECONDS = 2
TELEPHONE_SHARE = 0.2  # of the synthetic sessions: a network without CMVN must have heard a missing band
NATS_A_DECIBEL = np.log(10) / 10


def random_responses(count: int, bins: int, deviation: float, rng: np.random.Generator) -> Array:
    """(count, 1, bins): what random equalisers add to log mel energies. Their gains have this deviation in dB."""
    places = np.linspace(0, EQUALISER_BANDS - 1, bins)
    triangles = np.maximum(0, 1 - np.abs(places - np.arange(EQUALISER_BANDS)[:, None]))
    responses = rng.normal(0, deviation * NATS_A_DECIBEL, (count, 1, EQUALISER_BANDS)) @ triangles
    return np.asarray(responses, np.float32)


@dataclass(frozen=True)
class Corruptions:
    noises: dict[str, list[str]]  # files, by the kinds above
    responses: list[str]
    telephone: bool
    synthetic: bool
    read: Callable[[str, float, float], Array]  # up to so many seconds of a file, from a share of the way in

    def apply(self, samples: Array, rate: int, rng: np.random.Generator) -> Array:
        """One of the corruptions at hand, at random."""
        kinds = list(self.noises)
        if self.responses:
            kinds.append("reverberation")
        if self.telephone:
            kinds.append("telephone")
        if self.synthetic:
            kinds.append("synthetic")
        kind = kinds[rng.integers(len(kinds))]
        if kind == "synthetic":
            samples = another_session(samples, rate, rng)
            return telephone(samples, rate) if rng.random() < TELEPHONE_SHARE else samples
        if kind == "telephone":
            return telephone(samples, rate)
        if kind == "reverberation":
            return reverberate(
                samples, self.read(self.responses[rng.integers(len(self.responses))], MAX_RESPONSE_SECONDS, 0)
            )
        (snr, (fewest, most)), files = NOISE_KINDS[kind], self.noises[kind]
        picks = rng.integers(len(files), size=rng.integers(fewest, most + 1))
        clips = [np.resize(self.read(files[pick], len(samples) / rate, rng.random()), len(samples)) for pick in picks]
        return add_noise(samples, np.sum(clips, axis=0), rng.uniform(*snr))
