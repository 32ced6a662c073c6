"""The costly half of diarization: a recording's segmentation and vectors. It reads the audio piece by piece."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Self

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.rttm import Span
from voxstage.diarization import speech
from voxstage.diarization.crosstalk import levels_of
from voxstage.diarization.embedding import Embedder, Pieces
from voxstage.diarization.segmentation import FRAME_SECONDS, RATE, Read, Segmentation, SegmentationModel, spans_of
from voxstage.diarization.spans import merge, without
from voxstage.errors import require
from voxstage.extractors.base import Extractor

ReadChannel = Callable[[str, float, float, int], Array]  # from a channel, start, end and rate to samples
LEVEL_SECONDS = 8000 * FRAME_SECONDS  # read at a time
SEGMENTATION_SHARE = 0.2  # of the work, for the progress bar


@dataclass(frozen=True)
class Windowing:
    window: Annotated[float, "seconds of speech in each vector"] = 1.5
    shift: Annotated[float, "seconds of speech from one vector to the next"] = 0.75

    def __post_init__(self) -> None:
        require(0.05 <= self.shift <= self.window <= 30, "--shift and --window must lie in order between 0.05 and 30")


@dataclass(frozen=True)
class Side:
    """A channel with speakers of its own. Most recordings have one."""

    channel: str  # a number from 0, or the mix
    segmentation: Segmentation
    regions: list[Span] | None  # of speech, where they do not come from the segmentation
    is_given: bool  # the regions are the user's


@dataclass(frozen=True)
class Analysis:
    seconds: float
    sides: list[Side]
    pieces: Pieces

    def encode(self) -> bytes:
        about = {"seconds": self.seconds, "sides": [(side.channel, side.regions, side.is_given) for side in self.sides]}
        arrays = {"about": np.frombuffer(json.dumps(about).encode(), np.uint8), **vars(self.pieces)}
        for number, side in enumerate(self.sides):
            arrays |= {
                f"{field.name}{number}": getattr(side.segmentation, field.name) for field in fields(Segmentation)
            }
        stream = io.BytesIO()
        np.savez(stream, **arrays)
        return stream.getvalue()

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        arrays = np.load(io.BytesIO(payload))
        about = json.loads(arrays["about"].tobytes())
        sides = []
        for number, (channel, regions, is_given) in enumerate(about["sides"]):
            segmentation = Segmentation(*(arrays[f"{field.name}{number}"] for field in fields(Segmentation)))
            sides.append(Side(channel, segmentation, regions and list(map(tuple, regions)), is_given))
        return cls(about["seconds"], sides, Pieces(*(arrays[field.name] for field in fields(Pieces))))


def channel_levels(read: ReadChannel, seconds: float, channels: int) -> list[Array]:
    return [levels_of(_in_parts(partial(read, str(number)), seconds, LEVEL_SECONDS)) for number in range(channels)]


def _in_parts(read: Read, seconds: float, length: float) -> Iterator[Array]:
    for start in np.arange(0, seconds - 0.01, length).tolist():
        yield read(start, min(start + length, seconds), RATE)


@dataclass(frozen=True)
class Analyser:
    model: Extractor
    device: str
    windowing: Windowing
    detector: SegmentationModel | str  # or the name of one that hears one speaker at a time

    @property
    def remarks(self) -> set[str]:
        """For the user, on how the models ran."""
        return {self.model.remark, "" if isinstance(self.detector, str) else self.detector.remark} - {""}

    def analyse(
        self,
        read: ReadChannel,
        seconds: float,
        channels: Mapping[str, list[Span] | None],
        leaks: Mapping[str, Array],
        tick: Callable[[float], None],
    ) -> Analysis:
        """`channels` has each side's speech regions, if they are given. `tick` is told the share that is done."""
        sides = []
        pieces = []
        for number, (channel, given) in enumerate(channels.items()):

            def report(before: float, share: float, reached: float, number: int = number) -> None:
                tick((number + before + share * reached / max(seconds, 1e-9)) / len(channels))

            own = partial(read, channel)
            segmenting = partial(report, 0, SEGMENTATION_SHARE)
            segmentation, regions = self._segment(own, seconds, given, leaks.get(channel), segmenting)
            windows = list(range(len(segmentation.starts)))
            shift = self.windowing.shift
            if regions is None:  # every second window is enough, and two of those still hold each moment
                windows = windows[:-1:2] + windows[-1:]
                shift *= 2
            embedder = Embedder(self.model, self.device, self.windowing.window, shift)
            embedding = partial(report, SEGMENTATION_SHARE, 1 - SEGMENTATION_SHARE)
            pieces.append(embedder.embed(own, seconds, segmentation, windows, number, embedding))
            sides.append(Side(channel, segmentation, regions, given is not None))
        return Analysis(seconds, sides, Pieces.concatenate(pieces))

    def _segment(
        self, read: Read, seconds: float, regions: list[Span] | None, leak: Array | None, tick: Callable[[float], None]
    ) -> tuple[Segmentation, list[Span] | None]:
        if regions is None and not isinstance(self.detector, str):
            segmentation = self.detector.segment(read, seconds, tick)
            return segmentation if leak is None else segmentation.muted(leak), None
        if regions is None:
            detect = speech.silero_speech if self.detector == "silero" else speech.energy_speech
            regions = detect(_in_parts(read, seconds, speech.PIECE_SECONDS))
            regions = regions if leak is None else without(regions, spans_of(leak))
        regions = merge((start, min(end, seconds)) for start, end in regions)
        return Segmentation.one_at_a_time(regions), regions
