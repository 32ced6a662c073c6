"""Faults that are the user's to fix. The command line prints them without a traceback."""

from collections.abc import Iterable
from itertools import islice


class VoxstageError(Exception):
    """Bad input or a failed job. The message names the cause and, where it can, the way on."""


class BadAudio(VoxstageError):
    """One utterance is missing, unreadable or truncated."""


class Unusable(VoxstageError):
    """One utterance is readable, but has no speech or is too short for the model."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise VoxstageError(message)


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, for a message."""
    first = list(islice(names, limit + 1))
    return ", ".join(first[:limit]) + (", ..." if len(first) > limit else "")


def inflected(count: int, singular: str, plural: str = "") -> str:
    """A noun, or with `plural` any words, in the form that goes with the count."""
    return singular if count == 1 else plural or f"{singular}s"


def counted(count: int, singular: str, plural: str = "") -> str:
    """Such as "1 speaker" and "2 speakers"."""
    return f"{count} {inflected(count, singular, plural)}"


def flag(name: str) -> str:
    """A parameter's name as the user types it."""
    return ("-" if len(name) == 1 else "--") + name.replace("_", "-")
