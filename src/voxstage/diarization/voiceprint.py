"""A speaker's vector for an enrolment store."""

from collections.abc import Sequence

import numpy as np

from voxstage.arrays import Array
from voxstage.diarization.analysis import ReadChannel
from voxstage.diarization.diarizer import LocalTurn
from voxstage.diarization.spans import without
from voxstage.errors import Unusable
from voxstage.extractors.base import Extractor
from voxstage.speech.conditions import Conditions, measure_conditions

VOICEPRINT_SECONDS = 10


def voiceprint(
    model: Extractor, device: str, read: ReadChannel, turns: Sequence[LocalTurn], speaker: int
) -> tuple[Array, Conditions] | None:
    """Of their longest stretches without overlap, joined: comparable with an enrolment clip's, as pieces are not."""
    channel = next(turn.channel for turn in turns if turn.speaker == speaker)
    own = (turn[:2] for turn in turns if turn.channel == channel and turn.speaker == speaker)
    others = (turn[:2] for turn in turns if turn.channel == channel and turn.speaker != speaker)
    rate = model.front_end.need_analysis().rate
    parts = []
    left = float(VOICEPRINT_SECONDS)
    for start, end in sorted(without(own, others), key=lambda span: span[0] - span[1]):
        if left > 0.1:
            parts.append(read(channel, start, min(end, start + left), rate))
            left -= end - start
    if not parts:
        return None
    samples = np.concatenate(parts)
    try:
        conditions = measure_conditions(samples, rate)
        prepared = model.prepare(*model.front_end.analyse(samples))
    except Unusable:
        return None
    return next(model.embed([prepared], device)), conditions
