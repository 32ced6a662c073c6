"""Vectors for each local speaker, from their speech without overlap.

The speech is embedded in pieces, since a segmentation often takes two similar voices for one local speaker.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from voxstage.arrays import Array
from voxstage.diarization.segmentation import FRAME_SECONDS, Read, Segmentation, start_of
from voxstage.errors import BadAudio, Unusable
from voxstage.extractors.base import Extractor

ALONE, AUDIBLE = 0.5, 0.3  # probabilities, of speaking alone and of speaking at all
MIN_CLEAN_SECONDS = 0.4  # with less, the vector is of overlapped speech too
MIN_PAUSE_SECONDS, MIN_PIECE_SECONDS = 0.15, 0.8  # a piece ends at such a pause, if that leaves both sides so long
READ_SECONDS = 40


@dataclass(frozen=True)
class Pieces:
    """In the order of their sides, windows, local speakers and times."""

    sides: Array  # (pieces,)
    windows: Array  # (pieces,)
    slots: Array  # (pieces,) which of its window's local speakers each is from
    spans: Array  # (pieces, 2) the first and the past-the-last frame in the recording
    seconds: Array  # (pieces,) of speech without overlap
    vectors: Array  # (pieces, dim)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def local_speakers(self) -> Array:
        """A rising number for each piece, which those of one local speaker share."""
        keys = np.column_stack([self.sides, self.windows, self.slots])
        return np.cumsum(np.diff(keys, axis=0, prepend=keys[:1]).any(1))


class _Piece(NamedTuple):
    window: int
    slot: int
    frames: Array  # their numbers in the recording
    seconds: float


def _between_pauses(frames: Array) -> list[Array]:
    """Cut at the longest pauses first."""
    gaps = np.diff(frames) * FRAME_SECONDS
    cuts: list[int] = []
    for place in sorted((np.flatnonzero(gaps >= MIN_PAUSE_SECONDS) + 1).tolist(), key=lambda place: -gaps[place - 1]):
        if min(abs(place - cut) for cut in (0, *cuts, len(frames))) * FRAME_SECONDS >= MIN_PIECE_SECONDS:
            cuts.append(place)
    return np.split(frames, sorted(cuts))


def _nearby(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    """Runs of them that one read of the audio can serve."""
    run: list[_Piece] = []
    for piece in pieces:
        if run and (piece.frames[0] - run[0].frames[0]) * FRAME_SECONDS > READ_SECONDS:
            yield run
            run = []
        run.append(piece)
    if run:
        yield run


@dataclass(frozen=True)
class Embedder:
    model: Extractor
    device: str
    length: float  # of a piece, in seconds
    shift: float  # from one to the next

    def embed(
        self,
        read: Read,
        seconds: float,
        segmentation: Segmentation,
        windows: Iterable[int],
        side: int,
        tick: Callable[[float], None],
    ) -> Pieces:
        """Speech that is too short for the model gets no vector. `tick` is told how many seconds are done."""
        table: list[tuple[float, ...]] = []

        def inputs() -> Iterator[Array]:
            for nearby in _nearby(self._pieces(segmentation, windows)):
                for piece, prepared in self._prepare(read, seconds, nearby):
                    table.append((piece.window, piece.slot, piece.frames[0], piece.frames[-1] + 1, piece.seconds))
                    yield prepared
                tick(nearby[-1].frames[-1] * FRAME_SECONDS)

        vectors = np.fromiter(self.model.embed(inputs(), self.device), np.dtype((np.float32, (self.model.dim,))))
        sound = np.isfinite(vectors).all(1) & vectors.any(1)
        if len(vectors) and not sound.any():
            raise BadAudio("the model gave no finite vector")
        columns = np.reshape(table, (-1, 5))[sound]
        numbers = columns[:, :4].astype(int)
        return Pieces(
            sides=np.full(len(columns), side),
            windows=numbers[:, 0],
            slots=numbers[:, 1],
            spans=numbers[:, 2:],
            seconds=columns[:, 4],
            vectors=vectors[sound],
        )

    def _pieces(self, segmentation: Segmentation, windows: Iterable[int]) -> Iterator[_Piece]:
        for number in windows:
            window = segmentation.window(number)
            for slot, activity in enumerate(window.activity):
                alone = window.first + np.flatnonzero(activity - window.overlap > ALONE)
                audible = window.first + np.flatnonzero(activity > AUDIBLE)
                if len(alone) * FRAME_SECONDS >= MIN_CLEAN_SECONDS:
                    for run in _between_pauses(alone):
                        for frames in self._evenly(run):
                            yield _Piece(number, slot, frames, len(frames) * FRAME_SECONDS)
                elif len(audible):
                    yield _Piece(number, slot, audible, len(alone) * FRAME_SECONDS)

    def _evenly(self, frames: Array) -> list[Array]:
        """Pieces that cover the frames. They stretch or shrink a little, so that their overlap keeps its share."""
        count = 1 + max(0, round((len(frames) * FRAME_SECONDS - self.length) / self.shift))
        size = int(np.ceil(len(frames) * self.length / (self.length + (count - 1) * self.shift)))
        return [frames[first : first + size] for first in np.linspace(0, len(frames) - size, count).astype(int)]

    def _prepare(self, read: Read, seconds: float, pieces: list[_Piece]) -> Iterator[tuple[_Piece, Array]]:
        """The model's input for each of some nearby pieces, from one analysis of their audio."""
        front_end = self.model.front_end
        first = min(piece.frames[0] for piece in pieces)
        start = float(start_of(first))
        end = min(float(start_of(max(piece.frames[-1] for piece in pieces) + 1)), seconds)
        if end <= start:
            return
        features, voiced = (part[:] for part in front_end.analyse(read(start, end, front_end.need_analysis().rate)))
        # For each row of the features, the frame of the segmentation that it lies in.
        frames = first + ((np.arange(len(features)) + 0.5) * front_end.seconds(1) / FRAME_SECONDS).astype(int)
        for piece in pieces:
            rows = np.arange(*np.searchsorted(frames, [piece.frames[0], piece.frames[-1] + 1]))
            rows = rows[np.isin(frames[rows], piece.frames)]
            # It is speech, whatever the energy VAD makes of a quiet stretch.
            is_quiet = 4 * np.count_nonzero(voiced[rows]) < len(rows)
            try:
                yield piece, self.model.prepare(features[rows], voiced[rows] | is_quiet)[:]
            except Unusable:
                continue
