"""Where there is speech. The detectors take a recording piece by piece, at 16 kHz."""

from collections.abc import Iterable

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.rttm import Span
from voxstage.diarization.spans import merge
from voxstage.features.vad import EnergyVad
from voxstage.features.waveform import Waveform
from voxstage.speech.detector import FRAME_SECONDS, RATE, probabilities, stretches

PIECE_SECONDS = 160  # a whole number of either detector's frames
ONSET, OFFSET = 0.3, 0.15  # speech starts above one probability, and goes on while above the other
MIN_PAUSE, MIN_SPEECH, PADDING = 0.15, 0.2, 0.1


def _tidy(frames: Iterable[Array], step: float, pause: float) -> list[Span]:
    spans = merge(((float(first * step), float(last * step)) for first, last in frames), pause)
    return [(max(start - PADDING, 0), end + PADDING) for start, end in spans if end - start >= MIN_SPEECH]


def silero_speech(pieces: Iterable[Array]) -> list[Span]:
    chances = probabilities(pieces)
    sure = (span for span in stretches(chances >= OFFSET) if chances[span[0] : span[1]].max() >= ONSET)
    return _tidy(sure, FRAME_SECONDS, MIN_PAUSE)


def energy_speech(pieces: Iterable[Array]) -> list[Span]:
    energy = np.concatenate([np.zeros(0), *(Waveform(RATE).compute(samples)[1] for samples in pieces)])
    # Digital silence would drag the mean, and so the threshold, down to where any hiss is speech.
    voiced = np.zeros(len(energy), bool)
    voiced[energy > 0] = EnergyVad(vad_energy_threshold=7.0, vad_frames_context=2).decide(energy[energy > 0])
    return _tidy(stretches(voiced), 0.01, 2 * MIN_PAUSE)
