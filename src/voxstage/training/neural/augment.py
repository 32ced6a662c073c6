"""Changes to the waveform: speed, noise, reverberation and the telephone band."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torchaudio.functional as effects

from voxstage.arrays import Array

# By MUSAN's folders: the range of signal-to-noise ratios in dB, and how many clips sound at once.
NOISE_KINDS = {"noise": ((0, 15), (1, 1)), "music": ((5, 15), (1, 1)), "speech": ((13, 20), (3, 7))}
MAX_RESPONSE_SECONDS = 2


def change_speed(samples: Array, factor: float) -> Array:
    return samples if factor == 1 else effects.resample(torch.from_numpy(samples), round(100 * factor), 100).numpy()


def add_noise(samples: Array, noise: Array, snr: float) -> Array:
    """The noise is repeated to the length of the speech."""
    noise = np.resize(noise, len(samples))
    if not noise.any():
        return samples
    return effects.add_noise(torch.from_numpy(samples), torch.from_numpy(noise), torch.tensor(snr)).numpy()


def reverberate(samples: Array, response: Array) -> Array:
    """Aligned to the direct sound and at the same power, so that the clean audio's VAD decisions still hold."""
    if not response.any():
        return samples
    delay = int(np.abs(response).argmax())
    wet = effects.fftconvolve(torch.from_numpy(samples), torch.from_numpy(response)).numpy()[
        delay : delay + len(samples)
    ]
    return wet * np.float32(np.linalg.norm(samples) / (np.linalg.norm(wet) + 1e-9))


def telephone(samples: Array, rate: int) -> Array:
    """From 300 to 3400 Hz at 8 kHz, through 8-bit mu-law, and back."""
    narrow = effects.resample(torch.from_numpy(samples), rate, 8000, lowpass_filter_width=32, rolloff=0.85)
    narrow = effects.highpass_biquad(narrow, 8000, 300).clamp(-1, 1)
    coded = effects.mu_law_decoding(effects.mu_law_encoding(narrow, 255), 255)
    return np.resize(effects.resample(coded, 8000, rate, lowpass_filter_width=32).numpy(), len(samples))


@dataclass(frozen=True)
class Corruptions:
    noises: dict[str, list[str]]  # files, by the kinds above
    responses: list[str]
    telephone: bool
    read: Callable[[str, float, float], Array]  # up to so many seconds of a file, from a share of the way in

    def apply(self, samples: Array, rate: int, rng: np.random.Generator) -> Array:
        """One of the corruptions at hand, at random."""
        kinds = list(self.noises)
        if self.responses:
            kinds.append("reverberation")
        if self.telephone:
            kinds.append("telephone")
        kind = kinds[rng.integers(len(kinds))]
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
