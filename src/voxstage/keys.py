"""Keys that say what a result was made from, and the file stamps that save reading a file again."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# A file system keeps time in ticks of up to this length. A file that is written twice in one tick has one stamp.
TICK_SECONDS = 2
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


def stamp_of(status: os.stat_result) -> str:
    """Changes whenever the file does. The change time catches `cp -p`, and the inode a link that was moved."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def is_settled(status: os.stat_result, moment: float) -> bool:
    """Whether any write after `moment` must give the file another stamp."""
    return status.st_ctime < moment - TICK_SECONDS


def settled_stamp(path: Path | str, moment: float) -> str | None:
    """The stamp of a file that was read after `moment`; None if it was too new for the stamp to stand for it."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return MISSING
    return stamp_of(status) if is_settled(status, moment) else None


def shared_stamp(statuses: Iterable[os.stat_result]) -> int:
    """A stamp of several files that every node agrees on, for a job to see that they are as they were planned."""
    return sum(status.st_size + status.st_mtime_ns for status in statuses)
