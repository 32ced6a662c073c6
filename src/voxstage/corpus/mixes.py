"""An augmented recording as a wav.scp entry: the command `voxstage augment ... |`.

Any program that reads a wav.scp can run it. voxstage itself knows it, and spares each recording the start of Python.
"""

import shlex
from dataclasses import dataclass
from functools import lru_cache
from math import isfinite
from typing import NamedTuple, Self

from voxstage.errors import VoxstageError, require

PROGRAM = "voxstage augment "
SPEEDS = (0.5, 2.0)
MAX_SNR = 200  # dB, either way


class Noise(NamedTuple):
    entry: str
    snr: float
    start: float | None = None  # seconds; None for a background, which is repeated to the recording's length

    @classmethod
    def parse(cls, text: str) -> Self:
        level, _, entry = text.partition(":")
        snr, at, start = level.partition("@")
        try:
            noise = cls(entry, float(snr), float(start) if at else None)
        except ValueError:
            noise = cls("", 0)
        is_sound = abs(noise.snr) <= MAX_SNR and isfinite(noise.start or 0) and (noise.start or 0) >= 0
        require(bool(noise.entry) and is_sound, f"--noise takes SNR:AUDIO or SNR@START:AUDIO, but got {text!r}")
        return noise

    @property
    def level(self) -> str:
        return f"{self.snr:.10g}" if self.start is None else f"{self.snr:.10g}@{self.start:.10g}"


@dataclass(frozen=True)
class Mix:
    """The effects apply in the order of the fields. Each sound is a wav.scp entry."""

    audio: str
    speed: float = 1.0
    rir: str = ""
    shift_output: bool = True  # so that the direct sound keeps its time, and the recording its length
    noises: tuple[Noise, ...] = ()

    def __post_init__(self) -> None:
        require(SPEEDS[0] <= self.speed <= SPEEDS[1], f"the speed must lie between {SPEEDS[0]:g} and {SPEEDS[1]:g}")

    @property
    def command(self) -> str:
        words = [self.audio]
        if self.speed != 1:
            words.append(f"--speed={self.speed:.10g}")
        if self.rir:
            words.append(f"--rir={self.rir}")
        if self.rir and not self.shift_output:
            words.append("--shift-output=false")
        words += [f"--noise={noise.level}:{noise.entry}" for noise in self.noises]
        if self.has_pipes:
            words.append("--pipes=true")
        return PROGRAM + shlex.join(words)

    @property
    def entry(self) -> str:
        return f"{self.command} |" if self.speed != 1 or self.rir or self.noises else self.audio

    @property
    def sounds(self) -> list[str]:
        return [self.audio, *filter(None, [self.rir]), *(noise.entry for noise in self.noises)]

    @property
    def has_pipes(self) -> bool:
        return any(entry.endswith("|") for entry in self.sounds)

    @property
    def effects(self) -> str:
        """All but the sounds, for keys."""
        return repr((self.speed, bool(self.rir), self.shift_output, [noise.level for noise in self.noises]))

    @classmethod
    @lru_cache(8)  # each segment asks, and a long recording has a long command
    def parse(cls, command: str) -> Self | None:
        """None unless it is just as `command` writes it. Any other is left to the shell."""
        if not command.startswith(PROGRAM):
            return None
        try:
            audio, *words = shell_words(command.removeprefix(PROGRAM))
            options = [word.partition("=")[::2] for word in words]
            noises = tuple(Noise.parse(value) for name, value in options if name == "--noise")
            given = dict(options)
            mix = cls(
                audio, float(given.get("--speed", 1)), given.get("--rir", ""), "--shift-output" not in given, noises
            )
        except (ValueError, VoxstageError):
            return None
        return mix if mix.command == command else None


def shell_words(line: str) -> list[str]:
    """shlex is slow, and a corpus has a million such lines."""
    return shlex.split(line) if any(mark in line for mark in "'\"\\") else line.split()
