"""What the scripts share that draw rooms and noises for the recordings of a data directory."""

import random
from collections.abc import Callable
from typing import Annotated

from voxstage.corpus.mixes import MAX_SNR
from voxstage.errors import VoxstageError

Seed = Annotated[int, "what is drawn for a recording depends on this and on its id alone"]


def generator(seed: int, *names: object) -> random.Random:
    """One for each recording, so that a corpus that grows keeps its copies, and their features stay in the cache."""
    return random.Random(" ".join(map(str, (seed, *names))))


def choices(option: str, text: str, is_sound: Callable[[float], bool]) -> list[float]:
    """From a list such as 15:10:5."""
    try:
        values = [float(word) for word in text.split(":")]
    except ValueError:
        values = []
    if not values or not all(map(is_sound, values)):
        raise VoxstageError(f"{option} takes numbers between colons, such as 15:10:5, but got {text!r}")
    return values


def snrs(option: str, text: str) -> list[float]:
    return choices(option, text, lambda snr: abs(snr) <= MAX_SNR)
