"""What makes a clip a poor one to enrol with."""

from voxstage.speech.conditions import Conditions

MIN_SPEECH_SECONDS = 1.5
MIN_SNR_DB = 15
MAX_CLIPPING = 0.03
MIN_BANDWIDTH = 5000


def clip_warnings(conditions: Conditions) -> list[str]:
    warnings = []
    if conditions.speech < MIN_SPEECH_SECONDS:
        warnings.append(f"very short: {conditions.speech:.1f} s of speech")
    if conditions.snr < MIN_SNR_DB:
        warnings.append(f"noisy: the speech is only about {conditions.snr:.0f} dB above the background")
    if conditions.clipping > MAX_CLIPPING:
        warnings.append("clipped: it was recorded too loud")
    if conditions.bandwidth < MIN_BANDWIDTH:
        warnings.append(f"narrowband: it has nothing above {conditions.bandwidth:.0f} Hz")
    return warnings
