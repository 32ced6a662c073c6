"""Synthetic conversations: read speech of real people, cut into turns and mixed, with the turns as their labels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.rttm import Turn
from voxstage.diarization.spans import merge
from voxstage.errors import require
from voxstage.speech import effects
from voxstage.speech.detector import FRAME, RATE, find_speech, frame_levels, stretches, whole_frames

MAX_SECONDS = 4 * 3600  # a conversation is mixed in memory
MAX_PAUSE = 0.5  # a longer one divides an utterance into phrases, and a turn into two labels
MEDIAN_TURN, TURN_SPREAD = 3.0, 0.8  # seconds, and the deviation of their logarithm
MIN_TURN = 0.8
MEAN_GAP, MEAN_OVERLAP = 0.4, 1.0  # seconds; both are exponential
BACKCHANNEL_SECONDS = (0.3, 1.2)
GUEST_SECONDS = 3.0
LEVEL = 0.05  # root mean square
SPEAKER_DB, TURN_DB = 3.0, 1.5  # deviations of the level
# People turn their heads and change their tone, as readers do not. These are deviations from turn to turn.
EQUALISER_DB, SPEED, DIRECT_DB = 2.0, 0.015, 2.0
FADE = RATE // 100
FLOOR_DB = 55  # below the speech, so that no pause is digital silence
CROSSTALK_DELAY = (0.002, 0.05)  # seconds


@dataclass(frozen=True)
class Simulation:
    seconds: Annotated[float, "the length of each conversation, about"] = 120.0
    overlap: Annotated[float, "the share of turns that begin early, and that have a backchannel in them"] = 0.2
    guests: Annotated[int, "more speakers, who each say one sentence of 3 s"] = 0
    reverberation: Annotated[float, "the share of conversations that take place in a synthetic room"] = 0.5
    min_snr: Annotated[float, "the lowest ratio of speech to noise, in dB"] = 10.0
    max_snr: Annotated[float, "the highest ratio of speech to noise, in dB"] = 35.0
    telephone: Annotated[float, "the share of conversations that go through a telephone channel"] = 0.0
    crosstalk: Annotated[
        float | None, "make stereo calls, in which each side hears the other this many dB fainter; inf for not at all"
    ] = None

    def __post_init__(self) -> None:
        require(1 <= self.seconds <= MAX_SECONDS, f"--seconds must lie between 1 and {MAX_SECONDS}")
        for name in ("overlap", "reverberation", "telephone"):
            require(0 <= getattr(self, name) <= 1, f"--{name} is a share, between 0 and 1")
        require(self.guests >= 0, "--guests must not be negative")
        require(-10 <= self.min_snr <= self.max_snr <= 100, "--min-snr and --max-snr must lie in order in [-10, 100]")
        require(self.crosstalk is None or self.crosstalk > 0, "--crosstalk must be above 0")


class _Phrase(NamedTuple):
    speaker: str
    start: int  # in samples
    samples: Array

    @property
    def end(self) -> int:
        return self.start + len(self.samples)


def phrases_of(utterance: Array) -> Iterator[Array]:
    """Its stretches of speech at one level, without the silence around them."""
    frames = stretches(find_speech(utterance, RATE)) * FRAME
    for first, last in merge(map(tuple, frames), MAX_PAUSE * RATE):
        phrase = utterance[int(first) : int(last)]
        yield phrase * np.float32(LEVEL / phrase.std())


class Voice:
    """Hands out one person's speech in turns."""

    def __init__(self, phrases: Iterable[Array]) -> None:
        self._phrases = iter(phrases)
        self._rest = np.zeros(0, np.float32)

    def say(self, seconds: float) -> Array:
        """About so long. It ends at the end of a phrase, or at the quietest place near that time."""
        wanted = round(seconds * RATE)
        while len(self._rest) < 0.8 * wanted:
            self._rest = np.concatenate([self._rest, next(self._phrases)])
        cut = len(self._rest)
        if cut > 1.3 * wanted:
            first = round(0.8 * wanted)
            levels = frame_levels(whole_frames(self._rest[first : round(1.2 * wanted)]))
            cut = first + int(levels.argmin()) * FRAME + FRAME // 2
        said = self._rest[:cut]
        self._rest = self._rest[cut:]
        from_edge = np.minimum(np.arange(cut), np.arange(cut)[::-1])
        return said * np.minimum(from_edge / FADE, 1).astype(np.float32)


def _varied(samples: Array, rng: np.random.Generator) -> Array:
    return effects.equalise(effects.change_speed(samples, rng.normal(1, SPEED)), RATE, EQUALISER_DB, rng)


def _next_speaker(phrases: Sequence[_Phrase], hosts: Sequence[str], shares: Array, rng: np.random.Generator) -> str:
    """Each host gets an early turn. After that, some talk more than others."""
    heard = {phrase.speaker for phrase in phrases[: 4 * len(hosts)]}
    if silent := [host for host in hosts if host not in heard]:
        return silent[0]
    chances = shares * [host != phrases[-1].speaker or len(hosts) == 1 for host in hosts]
    return hosts[rng.choice(len(hosts), p=chances / chances.sum())]


def _take_turns(voices: Mapping[str, Voice], options: Simulation, rng: np.random.Generator) -> list[_Phrase]:
    names = list(voices)
    hosts = names[: len(names) - options.guests]
    entrances = sorted(rng.uniform(0.3, 0.7, options.guests) * options.seconds * RATE)
    guests = list(zip(entrances, names[len(hosts) :], strict=True))
    shares = rng.dirichlet(np.full(len(hosts), 3.0))
    turns: list[_Phrase] = []
    backchannels: list[_Phrase] = []
    free_from = dict.fromkeys(names, 0)  # nobody overlaps themselves
    time = 0
    while time < options.seconds * RATE or guests or len(turns) < len(names):
        if guests and time >= guests[0][0]:
            speaker = guests.pop(0)[1]
            seconds = GUEST_SECONDS
        else:
            speaker = _next_speaker(turns, hosts, shares, rng)
            seconds = max(MIN_TURN, rng.lognormal(np.log(MEDIAN_TURN), TURN_SPREAD))
        samples = _varied(voices[speaker].say(seconds), rng)
        start = time + round(rng.exponential(MEAN_GAP) * RATE)
        if turns and rng.random() < options.overlap:
            room = min(len(samples), len(turns[-1].samples)) // 2
            start = time - min(round(rng.exponential(MEAN_OVERLAP) * RATE), room)
        turns.append(_Phrase(speaker, max(start, free_from[speaker]), samples))
        time = free_from[speaker] = turns[-1].end
        listener = hosts[rng.integers(len(hosts))]
        if listener != speaker and rng.random() < options.overlap:
            start = max(int(rng.integers(turns[-1].start, time)), free_from[listener])
            backchannels.append(_Phrase(listener, start, voices[listener].say(rng.uniform(*BACKCHANNEL_SECONDS))))
            free_from[listener] = backchannels[-1].end
    return turns + backchannels


def _mix(phrases: Sequence[_Phrase], sides: Mapping[str, int], options: Simulation, rng: np.random.Generator) -> Array:
    """(channels, samples). All sit in one room, each at a place of their own."""
    length = max(phrase.end for phrase in phrases) + RATE // 2
    channels = np.zeros((1 if options.crosstalk is None else 2, length), np.float32)
    rt60 = rng.uniform(0.2, 0.7) if rng.random() < options.reverberation else 0
    for speaker, side in sides.items():
        direct = rng.uniform(2, 14)  # dB above the reverberation
        level = rng.normal(0, SPEAKER_DB)
        for phrase in (phrase for phrase in phrases if phrase.speaker == speaker):
            heard = np.pad(phrase.samples, (0, RATE // 2))
            if rt60:
                heard = effects.reverberate(
                    heard, effects.room_response(RATE, rt60, rng.normal(direct, DIRECT_DB), rng)
                )
            channels[side, phrase.start : phrase.start + len(heard)] += heard * 10 ** (rng.normal(level, TURN_DB) / 20)
    if options.crosstalk is not None:
        delay = round(rng.uniform(*CROSSTALK_DELAY) * RATE)
        channels += np.roll(channels[::-1], delay, axis=1) * np.float32(10 ** (-options.crosstalk / 20))
    return channels


def _degrade(channels: Array, noises: Sequence[Array], options: Simulation, rng: np.random.Generator) -> Array:
    snr = rng.uniform(options.min_snr, options.max_snr)
    is_call = rng.random() < options.telephone
    for samples in channels:
        noise = noises[int(rng.integers(len(noises)))] if noises else effects.coloured_noise(30 * RATE, RATE, -3, rng)
        samples += np.resize(noise * np.float32(LEVEL / noise.std() * 10 ** (-snr / 20)), len(samples))
        samples += rng.standard_normal(len(samples), np.float32) * np.float32(LEVEL * 10 ** (-FLOOR_DB / 20))
        if is_call:
            samples[:] = effects.telephone(samples, RATE)
    return channels / max(1, np.abs(channels).max())


def conversation(
    voices: Mapping[str, Voice], noises: Sequence[Array], options: Simulation, rng: np.random.Generator
) -> tuple[Array, list[Turn]]:
    """(samples, channels) at 16 kHz, and who spoke when. The last of the voices are the guests."""
    phrases = _take_turns(voices, options, rng)
    sides = {speaker: 0 if options.crosstalk is None else index % 2 for index, speaker in enumerate(voices)}
    turns = []
    for speaker, side in sides.items():
        spans = ((phrase.start / RATE, phrase.end / RATE) for phrase in phrases if phrase.speaker == speaker)
        turns += [Turn(start, end, speaker, str(side + 1)) for start, end in merge(spans, MAX_PAUSE)]
    return _degrade(_mix(phrases, sides, options, rng), noises, options, rng).T, sorted(turns)
