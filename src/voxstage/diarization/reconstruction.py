"""From local speakers, and whom their pieces belong to, back to turns in the recording."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.rttm import Span
from voxstage.diarization.embedding import MIN_PAUSE_SECONDS, Pieces
from voxstage.diarization.segmentation import FRAME_SECONDS, Segmentation, start_of, taper
from voxstage.diarization.spans import intersection, merge

BLOCK_FRAMES = 2**15
NOBODY = -1
MAX_INTERJECTION = 0.1  # seconds of other people's speech that a bridged pause may hold


class Spoken(NamedTuple):
    start: float
    end: float
    speaker: int


def _over_time(spans: Array, chances: Array, frames: Array) -> Array:
    """(frames, speakers) for one local speaker: interpolated between its pieces' middles, or across a pause."""
    middles = spans.mean(1)
    is_pause = (spans[1:, 0] - spans[:-1, 1]) * FRAME_SECONDS >= MIN_PAUSE_SECONDS
    holds_from = np.where([False, *is_pause], spans[:, 0], middles)
    holds_until = np.where([*is_pause, False], spans[:, 1], middles)
    places = np.interp(frames, np.column_stack([holds_from, holds_until]).ravel(), np.arange(2 * len(spans)) // 2)
    before = places.astype(int)
    share = (places - before)[:, None]
    return np.asarray(chances[before] * (1 - share) + chances[np.minimum(before + 1, len(spans) - 1)] * share)


def likeliest(segmentation: Segmentation, pieces: Pieces, chances: Array) -> Array:
    """(2, frames): the likeliest speaker and the next, by the votes of all windows. NOBODY where there is none."""
    ranked = np.full((2, segmentation.frames), NOBODY, np.int32)
    if not len(pieces):
        return ranked
    rows_of = np.split(np.arange(len(pieces)), np.flatnonzero(np.diff(pieces.local_speakers())) + 1)
    numbers = pieces.windows[[rows[0] for rows in rows_of]]
    starts = segmentation.starts[numbers]
    ends = starts + segmentation.lengths[numbers]
    for first in range(0, segmentation.frames, BLOCK_FRAMES):
        last = min(first + BLOCK_FRAMES, segmentation.frames)
        votes = np.zeros((last - first, chances.shape[1] + 1))  # the last column is there to be second to a lone one
        for local in np.flatnonzero((starts < last) & (ends > first)):
            rows = rows_of[local]
            window = segmentation.window(numbers[local])
            frames = np.arange(max(first, starts[local]), min(last, ends[local]))
            weights = window.activity[pieces.slots[rows[0]]] * taper(len(window.overlap))
            own = _over_time(pieces.spans[rows], chances[rows], frames)
            votes[frames - first, :-1] += own * weights[frames - window.first, None]
        best = np.argsort(-votes, axis=1, kind="stable")[:, :2]
        ranked[:, first:last] = np.where(np.take_along_axis(votes, best, axis=1) > 0, best, NOBODY).T
    return ranked


def label(spans: Sequence[Span], speakers: Array, otherwise: int) -> Iterator[Spoken]:
    """The spans, cut where the frames' speaker changes. A frame that has none takes the nearest frame's."""
    known = np.flatnonzero(speakers != NOBODY)
    if not len(known):
        yield from (Spoken(*span, otherwise) for span in spans)
        return
    changes = np.flatnonzero(np.diff(speakers[known]))
    times = start_of((known[changes] + 1 + known[changes + 1]) / 2).tolist()
    owners = speakers[known[[*changes, -1]]].tolist()
    for index, span in intersection(list(pairwise([-np.inf, *times, np.inf])), spans):
        yield Spoken(*span, owners[index])


def bridge(turns: Sequence[Spoken], pause: float) -> list[Spoken]:
    """Join each speaker's turns where they touch, and across short pauses in which nobody else speaks."""
    speech = np.reshape(merge(turn[:2] for turn in turns), (-1, 2))
    lengths = speech[:, 1] - speech[:, 0]
    spoken = np.column_stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)]).ravel()
    ordered = sorted(turns, key=lambda turn: (turn.speaker, turn.start))
    if not ordered:
        return []
    # How much has been said by each turn's start and end.
    said = np.interp([turn[:2] for turn in ordered], speech.ravel(), spoken)
    joined = ordered[:1]
    for turn, between in zip(ordered[1:], said[1:, 0] - said[:-1, 1], strict=True):
        last = joined[-1]
        if turn.speaker == last.speaker and turn.start - last.end <= pause + 1e-6 and between <= MAX_INTERJECTION:
            joined[-1] = last._replace(end=max(last.end, turn.end))
        else:
            joined.append(turn)
    return sorted(joined)
