"""The cheap half of diarization: from a recording's segmentation and vectors to its turns. It needs no audio."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.rttm import Span
from voxstage.diarization.analysis import Analysis
from voxstage.diarization.clustering import Clustering, find_speakers, posteriors, speakers_above, with_outliers
from voxstage.diarization.embedding import Pieces
from voxstage.diarization.groups import Groups
from voxstage.diarization.linking import Centre, centres_of
from voxstage.diarization.reconstruction import NOBODY, Spoken, bridge, label, likeliest
from voxstage.diarization.segmentation import spans_of
from voxstage.diarization.spans import duration, intersection
from voxstage.scoring.backend import Backend
from voxstage.speech.detector import stretches

# A stretch must reach the first probability, and goes on while above the second. The model is sure of only the middle
# of an overlap, which is why that goes on so far down.
SPEECH_ONSET, SPEECH_OFFSET = 0.7, 0.4
OVERLAP_ONSET, OVERLAP_OFFSET = 0.55, 0.15
MIN_TURN_SECONDS = 0.2
# Someone who is heard only over a lone speaker has no vector. They are there if so much overlap is this likely.
SURE_OVERLAP, MIN_SURE_SECONDS, MIN_SURE_SHARE = 0.7, 1.0, 0.02
SPARE_TRIES = 5


class LocalTurn(NamedTuple):
    start: float
    end: float
    speaker: int  # from 0, in order of appearance
    channel: str  # a number from 0, or the mix


class Diarization(NamedTuple):
    turns: list[LocalTurn]
    centres: dict[int, Centre]  # of the speakers who have a vector

    @property
    def speaker_count(self) -> int:
        return len({turn.speaker for turn in self.turns})


def _hysteresis(chances: Array, onset: float, offset: float) -> Array:
    active = np.zeros(len(chances), bool)
    for first, last in stretches(chances > offset):
        active[first:last] = chances[first:last].max() > onset
    return active


class _Activity(NamedTuple):
    """Of one side, whoever it is that speaks."""

    speech: list[Span]
    overlap: list[Span]
    has_second_voice: bool

    @classmethod
    def of(cls, analysis: Analysis, number: int) -> "_Activity":
        side = analysis.sides[number]
        if side.regions is not None:
            return cls(side.regions, [], False)
        anybody, two = side.segmentation.averaged()
        is_speech = _hysteresis(anybody, SPEECH_ONSET, SPEECH_OFFSET)
        speech, overlap = (
            [span for _, span in intersection(spans_of(active), [(0, analysis.seconds)])]
            for active in (is_speech, is_speech & _hysteresis(two, OVERLAP_ONSET, OVERLAP_OFFSET))
        )
        sure = duration(spans_of(two > SURE_OVERLAP))
        is_enough = sure > max(MIN_SURE_SECONDS, MIN_SURE_SHARE * duration(speech))
        is_call = len(analysis.sides) > 1  # a second voice is then the other side's
        return cls(speech, overlap, is_enough and not is_call)


@dataclass
class Diarizer:
    analysis: Analysis
    pause: float  # up to this long, it does not end a turn
    backend: Backend | None = None

    def __post_init__(self) -> None:
        self._activity = [_Activity.of(self.analysis, number) for number in range(len(self.analysis.sides))]
        self._pieces: Pieces = self.analysis.pieces
        if self.backend and len(self._pieces):
            self._pieces = dataclasses.replace(self._pieces, vectors=self.backend.discriminative(self._pieces.vectors))

    def diarize(self, options: Clustering) -> Diarization:
        """Bounds on the number of speakers change nothing if the number that is found alone lies within them."""
        least, most = options.bounds
        if not len(self._pieces):
            return self.reconstruct(None, most)
        if options.threshold is None:
            speakers = find_speakers(self._pieces, options.method)
        else:
            speakers = speakers_above(self._pieces, options.threshold, self._scores, max(most, Clustering.max_speakers))
        found = self.reconstruct(speakers, most)
        if found.speaker_count > most:
            speakers.merge(most, most)
            found = self.reconstruct(speakers, most)
        if found.speaker_count < least:
            speakers = find_speakers(self._pieces, options.method, least, least)
        # A speaker may win no frame from their neighbours, and then another is needed.
        for count in range(len(speakers), least + SPARE_TRIES):
            if found.speaker_count >= least:
                break
            more = self.reconstruct(with_outliers(self._pieces, speakers, count), most)
            found = more if found.speaker_count < more.speaker_count <= most else found
        return found

    def _scores(self, rows: Array) -> Array:
        backend = self.backend or Backend()
        vectors = self.analysis.pieces.vectors[rows]
        return np.asarray(backend.enrol_side(vectors) @ backend.probe_side(vectors).T)

    def reconstruct(self, speakers: Groups | None, most: int) -> Diarization:
        chances = posteriors(self._pieces, speakers) if speakers else np.zeros((0, 0), np.float32)
        turns = sorted(
            LocalTurn(*turn, side.channel)
            for number, side in enumerate(self.analysis.sides)
            for turn in self._turns(number, chances, most)
        )
        numbers = {speaker: number for number, speaker in enumerate(dict.fromkeys(turn.speaker for turn in turns))}
        centres = enumerate(centres_of(speakers) if speakers else [])
        return Diarization(
            [turn._replace(speaker=numbers[turn.speaker]) for turn in turns],
            {numbers[speaker]: centre for speaker, centre in centres if speaker in numbers},
        )

    def _turns(self, number: int, chances: Array, most: int) -> Iterator[Spoken]:
        side = self.analysis.sides[number]
        activity = self._activity[number]
        rows = np.flatnonzero(self._pieces.sides == number)
        first, second = likeliest(side.segmentation, self._pieces[rows], chances[rows])
        count = chances.shape[1]
        # A side without any vector is one speaker more, or else takes the first one's label.
        turns = list(label(activity.speech, first, count + number if count + number < most else 0))
        if (second != NOBODY).any() or (activity.has_second_voice and most > 1):
            turns += label(activity.overlap, second, count + 1)
        turns = bridge(turns, 0 if side.is_given else self.pause)
        return (turn for turn in turns if side.regions is not None or turn.end - turn.start >= MIN_TURN_SECONDS)
