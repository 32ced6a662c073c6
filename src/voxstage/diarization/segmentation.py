"""Local segmentation: who speaks when within each of many overlapping windows, with no link between the windows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from voxstage.arrays import Array, batches
from voxstage.corpus.rttm import Span
from voxstage.errors import VoxstageError, require
from voxstage.extractors.hub import locate
from voxstage.runtime.sessions import NoCuda, open_session
from voxstage.speech.detector import RATE, stretches

Read = Callable[[float, float, int], Array]  # from start, end and rate to samples

DEFAULT_MODEL = "onnx-community/pyannote-segmentation-3.0"
GRAPH = "onnx/model.onnx"
HOP = 270  # samples from one frame to the next
FRAME_SECONDS = HOP / RATE
FIRST_FRAME = 360 / RATE  # where frame 0 begins: it is the middle of the 991 samples that the model's first layers see
WINDOW_SAMPLES, WINDOW_FRAMES = 160_000, 589
STEP_FRAMES = 148  # 2.5 s, so that four windows see each moment
BATCH = 8
# The model normalises its input, but adds 1e-5 to the variance, and so would leave quiet audio quiet.
FAINTEST = 1e-5
# The model's classes (Plaquet and Bredin's powerset), and the local speakers who speak in each.
POWERSET = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.float32)
CERTAIN = 255  # probabilities are kept as bytes


class Window(NamedTuple):
    first: int  # frame
    activity: Array  # (local speakers, frames) the probability that this one speaks
    overlap: Array  # (frames,) the probability that two speak


@dataclass(frozen=True)
class Segmentation:
    """The frames of all windows, one window after another."""

    starts: Array  # (windows,) the first frame of each in the recording, rising
    lengths: Array  # (windows,) in frames
    activity: Array  # (frames, local speakers)
    overlap: Array  # (frames,)

    @classmethod
    def one_at_a_time(cls, regions: Sequence[Span]) -> Self:
        """Each speech region is a window, with one local speaker who speaks throughout."""
        starts, ends = frame_at(np.reshape(regions, (-1, 2))).T
        lengths = np.maximum(ends - starts, 1)
        frames = lengths.sum()
        return cls(starts, lengths, np.full((frames, 1), CERTAIN, np.uint8), np.zeros(frames, np.uint8))

    @cached_property
    def frames(self) -> int:
        """Of the recording, up to the last window's end."""
        return int((self.starts + self.lengths).max(initial=0))

    @cached_property
    def _rows(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *np.cumsum(self.lengths).tolist()])]

    def window(self, number: int) -> Window:
        rows = self._rows[number]
        scale = np.float32(1 / CERTAIN)
        return Window(int(self.starts[number]), self.activity[rows].T * scale, self.overlap[rows] * scale)

    def averaged(self) -> tuple[Array, Array]:
        """For each frame of the recording, the probabilities that anybody speaks and that two do."""
        sums = np.zeros((3, self.frames), np.float32)
        for window in map(self.window, range(len(self.starts))):
            length = len(window.overlap)
            parts = [np.ones(length), window.activity.sum(0) - window.overlap, window.overlap]
            sums[:, window.first : window.first + length] += parts * taper(length)
        weights, anybody, two = sums
        return anybody / weights, two / weights

    def muted(self, silent: Array) -> Self:
        """With nobody in the frames of the recording for which `silent` is true."""
        keeps = np.ones(len(self.overlap), bool)
        for first, rows in zip(self.starts, self._rows, strict=True):
            keeps[rows] = ~np.take(silent, first + np.arange(rows.stop - rows.start), mode="clip")
        return type(self)(self.starts, self.lengths, self.activity * keeps[:, None], self.overlap * keeps)


@lru_cache(2)
def taper(length: int) -> Array:
    """The weight of each frame of a window. The model knows less near the ends."""
    return np.sqrt(np.hamming(length))


def frame_at(seconds: Array) -> Array:
    """The frame that begins nearest to each time."""
    return np.maximum(np.round((seconds - FIRST_FRAME) / FRAME_SECONDS), 0).astype(int)


def start_of(frames: Array) -> Array:
    """In seconds."""
    return FIRST_FRAME + frames * FRAME_SECONDS


def spans_of(active: Array) -> list[Span]:
    """From a boolean for each frame."""
    return [(start, end) for start, end in start_of(stretches(active)).tolist()]


def find_segmentation_model(name: str) -> Path:
    """The ONNX file, from a hub id, a folder or the file itself."""
    repository, at, revision = name.partition("@")
    if repository == DEFAULT_MODEL and not Path(name).exists():
        name = f"{repository}/{GRAPH}{at}{revision}"
    try:
        path = locate(name, instead="use --speech silero, which needs no download and hears no overlap")
    except VoxstageError as error:
        raise VoxstageError(f"--segmentation: {error}") from None
    if path.is_dir():
        graphs = [*path.glob(GRAPH), *path.glob(Path(GRAPH).name)] or list(path.glob("*.onnx"))
        require(len(graphs) == 1, f"--segmentation: {path} must hold {GRAPH} or one ONNX file; or name the file")
        return graphs[0]
    return path


class SegmentationModel:
    """pyannote's segmentation-3.0, or a model with its input and classes."""

    def __init__(self, path: Path, device: str) -> None:
        self.path = path
        self.remark = ""
        try:
            self._session = open_session(path, device)
        except NoCuda as error:
            self.remark = f"segmented on the CPU: {error}"
            self._session = open_session(path)

    def probabilities(self, windows: Array) -> Array:
        """From (windows, samples) to (windows, frames, classes)."""
        wrong_kind = (
            f"{self.path} is not a segmentation model that takes [batch, 1, {WINDOW_SAMPLES}] samples "
            f"and gives [batch, {WINDOW_FRAMES}, {len(POWERSET)}] scores"
        )
        try:
            scores = self._session.run(None, {self._session.get_inputs()[0].name: windows[:, None]})[0]
        except Exception as error:  # onnxruntime's kinds share no base
            raise VoxstageError(f"{wrong_kind}: {error}") from None
        require(scores.shape == (len(windows), WINDOW_FRAMES, len(POWERSET)), wrong_kind)
        require(bool(np.isfinite(scores.max(-1)).all()), f"{self.path} gave scores that are not finite")
        odds = np.exp(scores - scores.max(-1, keepdims=True))
        return np.asarray(odds / odds.sum(-1, keepdims=True))

    def segment(self, read: Read, seconds: float, tick: Callable[[float], None]) -> Segmentation:
        """`tick` is told how many seconds are done."""
        frames = int(frame_at(np.array(seconds)))
        last = max(0, frames - WINDOW_FRAMES)
        starts = np.array([*range(0, last, STEP_FRAMES), last] if frames else [], int)
        length = min(frames, WINDOW_FRAMES)
        speakers = POWERSET.shape[1]
        activity = np.zeros((len(starts), length, speakers), np.uint8)
        overlap = np.zeros((len(starts), length), np.uint8)
        for rows, windows in _cut(read, seconds, starts):
            deviations = windows.std(1, keepdims=True)
            chances = self.probabilities(windows / np.maximum(deviations, FAINTEST))[:, :length] * CERTAIN
            chances[deviations[:, 0] == 0] = 0  # digital silence
            activity[rows] = np.round(chances @ POWERSET)
            overlap[rows] = np.round(chances[..., POWERSET.sum(1) > 1].sum(-1))
            tick(starts[rows[-1]] * FRAME_SECONDS)
        return Segmentation(starts, np.full(len(starts), length), activity.reshape(-1, speakers), overlap.ravel())


def _cut(read: Read, seconds: float, starts: Array) -> Iterator[tuple[list[int], Array]]:
    """Batches of windows: their numbers, and their samples, with zeros after the recording's end."""
    for rows in batches(range(len(starts)), BATCH):
        offsets = (starts[rows] - starts[rows[0]]) * HOP
        size = offsets[-1] + WINDOW_SAMPLES
        start = starts[rows[0]] * FRAME_SECONDS
        samples = read(start, min(start + size / RATE, seconds), RATE)[:size]
        padded = np.pad(samples, (0, size - len(samples)))
        yield rows, np.stack([padded[offset : offset + WINDOW_SAMPLES] for offset in offsets])
