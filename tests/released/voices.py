"""The synthetic voices that the files beside this one were made from. The speech detector hears no speech in them."""

import numpy as np

RATE = 16000
VOWELS = np.array([[300, 2250, 2950], [450, 1950, 2600], [720, 1250, 2550], [500, 900, 2450], [330, 820, 2300]])


def utterance(speaker, index):
    """Two to three seconds of vowels with pauses. The same arguments give the same samples."""
    voice, rng = np.random.default_rng(speaker), np.random.default_rng([speaker, index])
    pitch, tilt = voice.uniform(90, 240), voice.uniform(0.6, 1.2)
    formants = VOWELS * voice.uniform(0.85, 1.2) * voice.uniform(0.9, 1.1, VOWELS.shape)
    pieces = []
    for _ in range(rng.integers(11, 16)):
        time = np.arange(int(rng.uniform(0.12, 0.22) * RATE)) / RATE
        fundamental = pitch * rng.uniform(0.92, 1.08)
        harmonics = fundamental * np.arange(1, int(7000 / fundamental))
        peaks = formants[rng.integers(len(formants))] * rng.uniform(0.97, 1.03, 3)
        gains = (1 / np.hypot(1, (harmonics[:, None] - peaks) / 70)).sum(1) * (harmonics / fundamental) ** -tilt
        glide = time + rng.uniform(-0.2, 0.2) * time**2
        sound = np.sin(np.outer(glide, 2 * np.pi * harmonics).astype(np.float32)) @ gains
        pieces += [0.3 * sound / np.abs(sound).max() * np.hanning(len(time)) ** 0.5, np.zeros(rng.integers(0, 1200))]
    samples = np.concatenate(pieces)
    return (samples + rng.normal(0, 3e-4, len(samples))).astype(np.float32)
