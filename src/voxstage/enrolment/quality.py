"""What makes a clip a poor one to enrol with."""

import numpy as np

from voxstage.arrays import Array
from voxstage.features.vad import RECIPE_VAD
from voxstage.features.waveform import Waveform

MIN_SPEECH_SECONDS = 1.5
MIN_SNR_DB = 15
MAX_CLIPPED_SHARE = 0.01


def _snr_db(log_energy: Array) -> float:
    """From the loud frames (90th percentile) to the background (5th). Digital silence is no background."""
    sound = log_energy[log_energy > 0]
    return float(np.ptp(np.quantile(sound, [0.05, 0.9])) * 10 / np.log(10)) if len(sound) else 0.0


def clip_warnings(samples: Array, rate: int) -> list[str]:
    log_energy = Waveform(rate).compute(samples)[1]
    seconds = RECIPE_VAD.decide(log_energy).sum() / 100
    snr = _snr_db(log_energy)
    warnings = []
    if seconds < MIN_SPEECH_SECONDS:
        warnings.append(f"very short: {seconds:.1f} s of speech")
    if snr < MIN_SNR_DB:
        warnings.append(f"noisy: the speech is only about {snr:.0f} dB above the background")
    if np.mean(np.abs(samples) > 0.999) > MAX_CLIPPED_SHARE:
        warnings.append("clipped: it was recorded too loud")
    return warnings
