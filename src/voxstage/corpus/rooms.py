"""Kaldi's lists of room impulse responses and of noises, as in RIRS_NOISES, and draws from them."""

import os
import random
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from voxstage.corpus.datadir import as_entry, find_base
from voxstage.corpus.mixes import shell_words
from voxstage.errors import VoxstageError, require
from voxstage.kaldi.tables import TableError, parse_number, read_lines

CHOICES = {"--noise-type": ("isotropic", "point-source"), "--bg-fg-type": ("background", "foreground")}


class Sound(NamedTuple):
    path: str
    about: dict[str, str]  # the options of its line, such as --room-id
    probability: float = 1.0


class Pool:
    def __init__(self, sounds: Iterable[Sound]) -> None:
        self.sounds = [sound for sound in sounds if sound.probability > 0]
        self._totals = list(accumulate(sound.probability for sound in self.sounds))

    def draw(self, rng: random.Random) -> Sound:
        return rng.choices(self.sounds, cum_weights=self._totals)[0]

    def by(self, option: str) -> dict[str, "Pool"]:
        groups: dict[str, list[Sound]] = {}
        for sound in self.sounds:
            groups.setdefault(sound.about.get(option, ""), []).append(sound)
        return {value: Pool(sounds) for value, sounds in groups.items()}


def read_sets(parameters: Sequence[str], required: str, smoothing: float) -> Pool:
    """Each parameter is a list's path, after an optional weight and a comma. Every line has the `required` option."""
    require(0 <= smoothing <= 1, "a smoothing weight must lie between 0 and 1")
    sets = list(map(_weighted, parameters))
    pooled = []
    for (_, path), share in zip(sets, _shares([weight for weight, _ in sets], 0), strict=True):
        sounds, stated = _read_list(path, required)
        within = _shares(stated, smoothing)
        pooled += [sound._replace(probability=share * own) for sound, own in zip(sounds, within, strict=True)]
    return Pool(pooled)


def _weighted(parameter: str) -> tuple[float | None, Path]:
    weight, _, path = parameter.partition(",")
    try:
        return float(weight), Path(path.strip())
    except ValueError:
        return None, Path(parameter.strip())


def _shares(stated: Sequence[float | None], smoothing: float) -> list[float]:
    """Those that are not stated share what the others leave of 1. `smoothing` moves all towards equal shares."""
    given = [value for value in stated if value is not None]
    require(all(0 <= value < float("inf") for value in given), "a weight or a probability is negative or not finite")
    rest = max(1 - sum(given), 0) / max(len(stated) - len(given), 1)
    weights = [rest if value is None else value for value in stated]
    total = sum(weights)
    require(total > 0 or not stated, "all weights or probabilities of a list are 0")
    return [(1 - smoothing) * weight / total + smoothing / len(weights) for weight in weights]


def _read_list(path: Path, required: str) -> tuple[list[Sound], list[float | None]]:
    """With each one's stated probability."""
    sounds = []
    stated: list[float | None] = []
    for number, line in read_lines(path):
        try:
            sound = _parse(line, required)
        except (ValueError, VoxstageError) as error:
            raise TableError(path, number, str(error)) from None
        text = sound.about.get("--probability")
        stated.append(parse_number(path, number, text, "probability") if text else None)
        sounds.append(sound)
    require(bool(sounds), f"{path} is empty")
    base = find_base(path, [sound.path for sound in sounds])
    sounds = [sound._replace(path=as_entry(os.path.join(base, sound.path))) for sound in sounds]
    for sound in sounds:
        require(os.path.isfile(sound.path), f"{path} lists {sound.path}, which does not exist")
    return sounds, stated


def _parse(line: str, required: str) -> Sound:
    *words, location = shell_words(line)
    require(not location.rstrip().endswith("|"), "only wav.scp may hold commands; write their output to files first")
    about = dict(zip(words[::2], words[1::2], strict=False))
    require(
        len(words) % 2 == 0 and required in about, f"expected options such as {required}, each with a value, and a file"
    )
    for option, choices in CHOICES.items():
        require(about.get(option, choices[0]) in choices, f"{option} takes {' or '.join(choices)}")
    require(
        about.get("--noise-type") != "isotropic" or "--room-linkage" in about, "an isotropic noise needs --room-linkage"
    )
    return Sound(location, about)
