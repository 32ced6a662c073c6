"""Which channel of a recording has the speech, and whether its channels hold the same speech."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import BadAudio
from voxstage.speech.detector import FRAME, FRAME_SECONDS, RATE, find_speech, whole_frames

BAND_EDGES = np.geomspace(200, 4000, 13)  # telephone audio has all of these bands
MAX_DELAY_FRAMES = 10
# One person through two microphones, with noise, reverberation and delay, stays above this; two people stay below.
MIN_CORRELATION = 0.4
TURN_FRAMES = 8  # levels are compared over this many, and a turn is no shorter
TURN_DB = 8
CLEARER_DB = 10  # a later channel is used if its speech stands out by this much more than the first one's
MAX_PIECES = 30  # for each channel


class DifferentSpeech(BadAudio):
    """The channels of a recording hold different people, so no one vector is right."""


class Channel(NamedTuple):
    speech: Array  # (frames,) booleans
    power: Array  # (frames, bands)

    @classmethod
    def of(cls, samples: Array) -> Self:
        """From its samples at 16 kHz."""
        bins = np.round(BAND_EDGES * FRAME / RATE).astype(int)
        spectra = np.abs(np.fft.rfft(whole_frames(samples) * np.hanning(FRAME).astype(np.float32))) ** 2
        return cls(find_speech(samples, RATE), np.add.reduceat(spectra, bins, axis=1)[:, :-1] + 1e-10)

    @property
    def clarity(self) -> float:
        """How far its loud frames stand above its quiet ones, in dB."""
        return float(np.ptp(np.quantile(10 * np.log10(self.power.sum(1)), [0.05, 0.95])))

    def relative_levels(self) -> Array:
        """(frames,) smoothed, in dB above the level of its own loud speech."""
        levels = 10 * np.log10(np.convolve(self.power.sum(1), np.ones(TURN_FRAMES), "same"))
        return np.asarray(levels - np.quantile(levels[self.speech], 0.9))


def most_spoken(pieces: Iterable[Sequence[Array]]) -> list[Channel]:
    """From each piece's samples in all channels. Of a long recording, only each channel's pieces with most speech."""
    kept: list[list[Channel]] = []
    for piece in pieces:
        kept.append([Channel.of(samples) for samples in piece])
        if len(kept) > 2 * MAX_PIECES * len(piece):
            speech = np.array([[channel.speech.sum() for channel in channels] for channels in kept])
            kept = [kept[row] for row in np.unique(np.argsort(-speech, axis=0)[:MAX_PIECES])]
    return [Channel(*map(np.concatenate, zip(*parts, strict=True))) for parts in zip(*kept, strict=True)]


def _changes(channel: Channel) -> Array:
    """(frames - 2, bands). Changes are compared, since any two people who talk at once are alike in being loud."""
    return np.asarray(np.log(channel.power[2:] / channel.power[:-2]))


def _aligned(one: Channel, other: Channel) -> tuple[Channel, float]:
    """The other at the delay that fits best, and how the changes in their spectra then correlate during speech."""
    left, right = _changes(one), _changes(other)
    rows = np.flatnonzero((one.speech & other.speech)[1:-1])
    ours = left[rows].ravel()

    def correlation(delay: int) -> float:
        theirs = right[(rows + delay) % len(right)].ravel()
        return float(ours @ theirs / max(np.linalg.norm(ours) * np.linalg.norm(theirs), 1e-9))

    delay = max(range(-MAX_DELAY_FRAMES, MAX_DELAY_FRAMES + 1), key=correlation)
    return Channel(*(np.roll(part, -delay, axis=0) for part in other)), correlation(delay)


def _take_turns(one: Channel, other: Channel) -> bool:
    """Whether each has loud speech that is faint in the other, as when each microphone also hears the other person."""
    left, right = one.relative_levels(), other.relative_levels()
    own_turns = (
        channel.speech & (own > -TURN_DB) & (own - rival > TURN_DB)
        for channel, own, rival in ((one, left, right), (other, right, left))
    )
    return all(np.count_nonzero(turns) >= TURN_FRAMES for turns in own_turns)


def _differ(one: Channel, other: Channel) -> bool:
    shared = np.count_nonzero(one.speech & other.speech)
    if 2 * shared < min(one.speech.sum(), other.speech.sum()):
        return True
    other, correlation = _aligned(one, other)
    return correlation < MIN_CORRELATION or _take_turns(one, other)


def choose_channel(channels: Sequence[Channel]) -> int:
    """The first that has the speech, unless another has it far more clearly. Raises `DifferentSpeech`."""
    if not len(channels[0].speech):
        return 0
    spoken = [number for number, channel in enumerate(channels) if channel.speech.any()]
    candidates = spoken or range(len(channels))
    clearest = max(candidates, key=lambda number: channels[number].clarity)
    for number in spoken:
        if number != clearest and _differ(channels[clearest], channels[number]):
            first, second = sorted((number, clearest))
            seconds = [f"{channels[side].speech.sum() * FRAME_SECONDS:.1f} s" for side in (first, second)]
            raise DifferentSpeech(
                f"channels {first} and {second} hold different speech ({' and '.join(seconds)}), so no one vector is "
                f"right. Choose --channel {first}, --channel {second}, --channel mix, or --channel all for one each"
            )
    good_enough = channels[clearest].clarity - CLEARER_DB
    return next(number for number in candidates if channels[number].clarity >= good_enough)
