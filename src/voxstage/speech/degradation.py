"""A chain of effects as text, such as `speed=0.9,session=1`: the form that utt2aug and the cache's keys hold."""

import zlib
from collections.abc import Callable

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import BadAudio
from voxstage.speech import effects
from voxstage.speech.detection import MARGIN
from voxstage.speech.detector import FRAME_SECONDS, find_speech

Effect = Callable[[Array, int, float, np.random.Generator], Array]  # from samples, their rate and its value
NOISE_SLOPE = -3  # dB an octave


def _first_speech(samples: Array, rate: int, seconds: float) -> Array:
    """From just before the speech, until there have been so many seconds of it."""
    wanted = round(seconds / FRAME_SECONDS)
    frames = np.flatnonzero(find_speech(samples, rate))[:wanted]
    if not len(frames):
        return samples
    start = max(0, frames[0] * FRAME_SECONDS - MARGIN)
    end = (frames[-1] + 1) * FRAME_SECONDS + (MARGIN if len(frames) < wanted else 0)
    return samples[round(start * rate) : round(end * rate)]


def _noise(samples: Array, rate: int, snr: float, rng: np.random.Generator) -> Array:
    return effects.add_noise(samples, effects.coloured_noise(len(samples), rate, NOISE_SLOPE, rng), snr)


# With the range of each one's value.
EFFECTS: dict[str, tuple[Effect, float, float]] = {
    "speed": (lambda samples, rate, factor, rng: effects.change_speed(samples, factor), 0.5, 2),
    "session": (lambda samples, rate, number, rng: effects.another_session(samples, rate, rng), 0, np.inf),
    "band": (lambda samples, rate, hertz, rng: effects.limit_band(samples, rate, hertz), 500, np.inf),
    "telephone": (lambda samples, rate, _, rng: effects.telephone(samples, rate), 1, 1),
    "clip": (lambda samples, rate, share, rng: effects.clip(samples, share), 0, 1),
    "noise": (_noise, -30, 100),
    "speech": (lambda samples, rate, seconds, rng: _first_speech(samples, rate, seconds), 0.1, 1e6),
}


def degrade(samples: Array, rate: int, chain: str) -> Array:
    """What is random in it is seeded by the samples and the chain, so the same audio always gives the same result."""
    if not chain or not len(samples):
        return samples
    rng = np.random.default_rng([zlib.crc32(np.ascontiguousarray(samples).data), zlib.crc32(chain.encode())])
    for word in chain.split(","):
        name, _, text = word.partition("=")
        try:
            effect, lowest, highest = EFFECTS[name]
            value = float(text)
        except (KeyError, ValueError):
            raise BadAudio(f"utt2aug has {word!r}; expected name=number, with one of {', '.join(EFFECTS)}") from None
        if not lowest <= value <= highest:
            raise BadAudio(f"utt2aug has {word!r}, but {name} must lie between {lowest:g} and {highest:g}")
        samples = effect(samples, rate, value, rng)
    return samples
