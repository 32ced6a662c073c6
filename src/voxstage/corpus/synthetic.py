"""Synthetic voices for the demo: a cascade formant synthesiser, whose vocal tract differs from speaker to speaker.

The formant glides, the phases and the fricatives are what makes the speech detector take it for speech.
"""

import numpy as np

from voxstage.arrays import Array

RATE = 16000
STEP = 80  # samples between two settings of the synthesiser
FORMANTS = np.array(
    [
        [300, 2250, 2950, 3700, 4600],
        [450, 1950, 2600, 3600, 4600],
        [720, 1250, 2550, 3500, 4500],
        [500, 900, 2450, 3400, 4400],
        [330, 820, 2300, 3400, 4400],
    ]
)  # of five vowels
BANDWIDTHS = np.array([80, 100, 140, 200, 250])


def _formant_tracks(vowels: Array, starts: Array, ends: Array, times: Array, rng: np.random.Generator) -> Array:
    """(times, formants). Each syllable glides from a consonant's locus to a vowel."""
    targets = vowels[rng.integers(len(vowels), size=len(starts))]
    targets *= rng.uniform(0.97, 1.03, targets.shape)
    loci = targets.copy()
    loci[:, 0] = 250
    loci[:, 1] = rng.uniform(900, 2000, len(starts))
    knots = np.column_stack([starts, starts + 0.06, ends - 0.04]).ravel()
    values = np.stack([loci, targets, targets], axis=1).reshape(len(knots), -1)
    return np.column_stack([np.interp(times, knots, track) for track in values.T])


def _voiced_sound(pitch: Array, formants: Array, tilt: float) -> Array:
    """The sum of the harmonics, each through all the resonators. Both tracks have a row for each step."""
    numbers = np.arange(1, int(7500 / pitch.max()))
    hertz = np.outer(pitch, numbers)[..., None]
    poles = formants[:, None] ** 2
    gains = (poles / (poles - hertz**2 + 1j * hertz * BANDWIDTHS)).prod(-1) * numbers**-tilt
    gains = (gains / np.linalg.norm(gains, axis=1, keepdims=True)).astype(np.complex64)
    cycles = np.cumsum(np.repeat(pitch, STEP)) / RATE % 1
    phases = np.outer(2 * np.pi * cycles, numbers).astype(np.float32) + np.repeat(np.angle(gains), STEP, axis=0)
    return np.asarray(np.vecdot(np.sin(phases), np.repeat(np.abs(gains), STEP, axis=0)))


def _fricatives(moments: Array, time: Array, rng: np.random.Generator) -> Array:
    shape = np.exp(-(((np.fft.rfftfreq(len(time), 1 / RATE) - 5000) / 1800) ** 2))
    hiss = np.fft.irfft(np.fft.rfft(rng.normal(0, 0.2, len(time))) * shape, len(time))
    return np.asarray(hiss * np.exp(-(((time[:, None] - moments) / 0.03) ** 2)).sum(1))


def utterance(speaker: int, index: int) -> Array:
    """Two to three seconds of syllables, between two short pauses. The same arguments give the same samples."""
    voice = np.random.default_rng(speaker)
    usual_pitch = voice.uniform(90, 240)
    tilt = voice.uniform(0.8, 1.3)
    vowels = FORMANTS * voice.uniform(0.85, 1.2) * voice.uniform(0.9, 1.1, FORMANTS.shape)

    rng = np.random.default_rng([speaker, index])
    syllables = rng.integers(11, 14)
    ends = np.cumsum(rng.uniform(0.16, 0.24, syllables))
    starts = np.append(0, ends[:-1])
    time = np.arange(int(ends[-1] * RATE) // STEP * STEP) / RATE
    steps = time[::STEP]
    accents = np.interp(steps, (starts + ends) / 2, rng.uniform(0.8, 1.2, syllables))
    pitch = usual_pitch * accents * np.linspace(1.1, 0.9, len(steps))
    sound = _voiced_sound(pitch, _formant_tracks(vowels, starts, ends, steps, rng), tilt)
    breath = rng.normal(0, 0.01, len(time))
    knots = np.column_stack([starts, starts + 0.05, ends - 0.05, ends - 0.01]).ravel()
    loudness = np.outer(rng.uniform(0.5, 1, syllables), [0.3, 1, 0.6, 0.3]).ravel()
    sound = (sound + breath) * np.interp(time, knots, loudness) + _fricatives(starts[::2], time, rng)
    samples = np.pad(0.3 * sound / np.abs(sound).max(), (RATE // 50, RATE // 5))
    return (samples + rng.normal(0, 3e-4, len(samples))).astype(np.float32)
