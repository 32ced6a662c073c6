"""Where there is speech. The detectors take a recording piece by piece, at 16 kHz."""

import importlib.util
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.rttm import Span
from voxstage.errors import VoxstageError
from voxstage.features.vad import EnergyVad
from voxstage.features.waveform import Waveform
from voxstage.runtime.sessions import open_session

RATE = 16000
PIECE_SECONDS = 160  # a whole number of either detector's frames
SILERO_FRAME, SILERO_CONTEXT = 512, 64
ONSET, OFFSET = 0.3, 0.15  # speech starts above one probability, and goes on while above the other
MIN_PAUSE, MIN_SPEECH, PADDING = 0.15, 0.2, 0.1


def merge(spans: Iterable[Span], gap: float = 0.0) -> list[Span]:
    """Sorted, with those that are at most `gap` apart joined."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start - merged[-1][1] <= gap:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif end > start:
            merged.append((start, end))
    return merged


def _stretches(active: Array) -> Array:
    """(n, 2) first and past-the-last frames."""
    return np.flatnonzero(np.diff(active, prepend=False, append=False)).reshape(-1, 2)


def _tidy(frames: Iterable[Array], step: float, pause: float) -> list[Span]:
    spans = merge(((float(first * step), float(last * step)) for first, last in frames), pause)
    return [(max(start - PADDING, 0), end + PADDING) for start, end in spans if end - start >= MIN_SPEECH]


@cache
def _silero() -> Any:
    """The makers' model that takes many frames a call. Importing their package would import torch too."""
    package = importlib.util.find_spec("silero_vad")
    if package is None or package.origin is None:
        raise VoxstageError("speech detection needs the package silero-vad; or use --speech energy")
    return open_session(Path(package.origin).parent / "data" / "silero_vad_16k_sequence.onnx")


def silero_probabilities(pieces: Iterable[Array]) -> Array:
    state = {"h": np.zeros((1, 1, 128), np.float32), "c": np.zeros((1, 1, 128), np.float32)}
    before, parts = np.zeros(SILERO_CONTEXT, np.float32), [np.zeros(0)]
    for samples in filter(len, pieces):
        padded = np.concatenate([before, samples, np.zeros(-len(samples) % SILERO_FRAME, np.float32)])
        frames = np.lib.stride_tricks.sliding_window_view(padded, SILERO_CONTEXT + SILERO_FRAME)[::SILERO_FRAME]
        for first in range(0, len(frames), 512):
            found, state["h"], state["c"] = _silero().run(
                ["speech_probs", "hn", "cn"], {"input": frames[first : first + 512].copy(), **state}
            )
            parts.append(found.reshape(-1))
        before = padded[-SILERO_CONTEXT:]
    return np.concatenate(parts)


def silero_speech(pieces: Iterable[Array]) -> list[Span]:
    chances = silero_probabilities(pieces)
    sure = (span for span in _stretches(chances >= OFFSET) if chances[span[0] : span[1]].max() >= ONSET)
    return _tidy(sure, SILERO_FRAME / RATE, MIN_PAUSE)


def energy_speech(pieces: Iterable[Array]) -> list[Span]:
    energy = np.concatenate([np.zeros(0), *(Waveform(RATE).compute(samples)[1] for samples in pieces)])
    # Digital silence would drag the mean, and so the threshold, down to where any hiss is speech.
    voiced = np.zeros(len(energy), bool)
    voiced[energy > 0] = EnergyVad(vad_energy_threshold=7.0, vad_frames_context=2).decide(energy[energy > 0])
    return _tidy(_stretches(voiced), 0.01, 2 * MIN_PAUSE)
