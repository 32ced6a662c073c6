"""Keys that say what a result was made from."""

import dataclasses
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

MISSING = "missing"


def digest(*parts: object) -> str:
    """A short key for values whose `repr` says all about them."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def digest_all(parts: Iterable[object]) -> str:
    """Like `digest`, for a stream too long to hold."""
    state = hashlib.blake2b(digest_size=12)
    for part in parts:
        state.update(repr(part).encode())
    return state.hexdigest()


def canonical(options: Any) -> list[object]:
    """A dataclass without the fields that are at their defaults, so that a new option changes no key.

    Users store fingerprints that are made from this, so its form is fixed.
    """
    changed = {}
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        if value != field.default:
            changed[field.name] = canonical(value) if dataclasses.is_dataclass(value) else value
    return [type(options).__name__, sorted(changed.items())]


def key_of(*parts: Any) -> str:
    """Like `digest`, with each dataclass in its canonical form."""
    return digest(*(canonical(part) if dataclasses.is_dataclass(part) else part for part in parts))


def content_digest(path: Path | str) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:24]
