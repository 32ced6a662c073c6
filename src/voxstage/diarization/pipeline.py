"""One recording, from audio to turns. It is read piece by piece, so its length hardly matters to memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from voxstage.arrays import Array, batches
from voxstage.corpus.rttm import Span
from voxstage.diarization import speech
from voxstage.diarization.clustering import Clustering, Similarity, cluster
from voxstage.diarization.turns import bridge, region_turns, resegment, windows
from voxstage.errors import BadAudio, Unusable, require
from voxstage.extractors.base import Extractor
from voxstage.speech.conditions import Conditions, measure_conditions

Read = Callable[[float, float, int], Array]  # from start, end and rate to samples
Turns = list[tuple[float, float, int]]
WINDOWS_A_READ = 64
VOICEPRINT_SECONDS = 10


@dataclass(frozen=True)
class Windowing:
    window: Annotated[float, "seconds in each window"] = 1.5
    shift: Annotated[float, "seconds from one window to the next"] = 0.75
    bridge: Annotated[float, "a detected pause up to this long does not end a turn"] = 1.0

    def __post_init__(self) -> None:
        require(0.05 <= self.shift <= self.window <= 30, "--shift and --window must lie in order between 0.05 and 30")
        require(self.bridge >= 0, "--bridge must not be negative")


@dataclass
class Diarizer:
    model: Extractor
    device: str
    windowing: Windowing
    clustering: Clustering
    similarity: Similarity | None = None
    tick: Callable[[float], None] = lambda seconds: None  # told how far into the recording the work is

    def find_speech(self, read: Read, seconds: float, detector: str) -> list[Span]:
        starts = np.arange(0, seconds - 0.01, speech.PIECE_SECONDS).tolist()
        pieces = (read(start, min(start + speech.PIECE_SECONDS, seconds), speech.RATE) for start in starts)
        return speech.silero_speech(pieces) if detector == "silero" else speech.energy_speech(pieces)

    def embed_windows(self, read: Read, regions: list[Span]) -> tuple[Array, Array, Array]:
        """The vectors, the (windows, 2) spans and the region of each window that the model can use."""
        front_end, used = self.model.front_end, []
        rate, frame = front_end.need_analysis().rate, front_end.seconds(1)

        def inputs() -> Iterator[Array]:
            for index, region in enumerate(regions):
                for spans in batches(
                    windows(region, self.windowing.window, self.windowing.shift).tolist(), WINDOWS_A_READ, lambda _: 1
                ):
                    features, voiced = front_end.analyse(read(spans[0][0], spans[-1][1], rate))
                    for start, end in spans:
                        count = min(round((end - start) / frame), len(features))
                        first = min(round((start - spans[0][0]) / frame), len(features) - count)
                        rows = slice(first, first + count)
                        try:  # the region is speech, whatever the energy VAD makes of a quiet stretch
                            prepared = self.model.prepare(
                                features[rows], voiced[rows] | (voiced[rows].mean() < 0.25 if count else False)
                            )
                        except Unusable:
                            continue
                        used.append((start, end, index))
                        yield prepared[:]
                    self.tick(spans[-1][1])

        vectors = np.array(list(self.model.embed(inputs(), self.device)), np.float32).reshape(-1, self.model.dim)
        table, sound = np.array(used).reshape(-1, 3), np.isfinite(vectors).all(1)
        if len(vectors) and not sound.any():
            raise BadAudio("the model gave no finite vector")
        return vectors[sound], table[sound, :2], table[sound, 2].astype(int)

    def label(self, regions: list[Span], vectors: Array, spans: Array, owners: Array, pause: float) -> Turns:
        if not len(vectors):
            return bridge([(*region, 0) for region in regions], pause)
        groups = np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1)
        labels, scores = resegment(vectors, cluster(vectors, spans, self.clustering, self.similarity), groups)
        turns = [
            turn
            for rows in groups
            for turn in region_turns(regions[owners[rows[0]]], spans[rows], labels[rows], scores[rows])
        ]
        for index in set(range(len(regions))) - set(owners.tolist()):  # too short for the model: the nearest speaker's
            turns.append((*regions[index], int(labels[np.abs(spans.mean(1) - np.mean(regions[index])).argmin()])))
        return bridge(sorted(turns), pause)

    def run(self, read: Read, seconds: float, detector: str, given: list[Span] | None) -> Turns:
        """With `given` regions, the turns cover exactly those."""
        found = self.find_speech(read, seconds, detector) if given is None else given
        regions = speech.merge((start, min(end, seconds)) for start, end in found)
        return self.label(regions, *self.embed_windows(read, regions), self.windowing.bridge if given is None else 0)

    def voiceprint(self, read: Read, turns: Turns, speaker: int) -> tuple[Array, Conditions] | None:
        """The vector of a speaker's longest turns, joined: comparable with an enrolment clip's, as windows are not."""
        rate, parts, left = self.model.front_end.need_analysis().rate, [], float(VOICEPRINT_SECONDS)
        for start, end, _ in sorted((turn for turn in turns if turn[2] == speaker), key=lambda turn: turn[0] - turn[1]):
            if left > 0.1:
                parts.append(read(start, min(end, start + left), rate))
                left -= end - start
        samples = np.concatenate(parts)
        try:
            conditions = measure_conditions(samples, rate)
            prepared = self.model.prepare(*self.model.front_end.analyse(samples))
        except Unusable:
            return None
        return next(self.model.embed([prepared], self.device)), conditions
