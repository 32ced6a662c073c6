"""One archive of the cache, with the index of its entries.

A job appends to an archive of its own. Only when that is safely on disk does it say so, in the index beside it: what
no whole line of an index points to does not exist. An archive never changes afterwards, so scp files may point into it.
"""

import json
import os
import re
import secrets
import sys
import time
import zlib
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from voxstage.stamps import stamp_of

SYNC_SECONDS = 1.0  # the most work that a crash can cost a job, beyond the batch in hand
PART_BYTES = 2**23
SUFFIXES = (".index", ".ark", ".checked")
# The time of the run, so that names sort by age; the step that it was written for; the job; and a random part.
ARCHIVE_NAME = re.compile(r"[0-9a-f]{16}-(?P<owner>[0-9a-f]{8})\.\d+\.[0-9a-f]{8}\.ark")
Payload = bytes | Iterator[bytes]  # whole, or in parts


class Entry(NamedTuple):
    archive: str
    offset: int
    size: int  # 0 for an item that can have no result
    length: int  # of the result, in the computation's own unit
    note: str  # why there is no result, or remarks on it
    audio_hash: int = 0  # of the utterance behind a vector

    @property
    def location(self) -> str:
        return f"{self.archive}:{self.offset}"


def is_cached(archive: str) -> bool:
    return bool(ARCHIVE_NAME.fullmatch(os.path.basename(archive)))


def _lines(archive: Path, wanted: Container[str] | None) -> Iterator[tuple[str, Entry, int]]:
    """Each key with its entry and checksum."""
    name = str(archive)
    with archive.with_suffix(".index").open(encoding="utf-8", errors="replace", newline="\n") as stream:
        for line in stream:
            key, _, rest = line.partition("\t")
            if not line.endswith("\n") or (wanted is not None and key not in wanted):
                continue
            try:
                offset, size, length, audio_hash, checksum, note = rest[:-1].split("\t")
                entry = Entry(name, int(offset), int(size), int(length), sys.intern(note), int(audio_hash))
                yield key, entry, int(checksum)
            except ValueError:
                continue  # damaged, and so computed again


def _stamps(archive: Path) -> list[str]:
    return [stamp_of(path.stat()) for path in (archive, archive.with_suffix(".index"))]


def _note_checked(archive: Path, stamps: list[str], damaged: list[int]) -> None:
    with suppress(OSError):  # it only saves time, and the cache may be someone else's
        archive.with_suffix(".checked").write_text(json.dumps({"stamps": stamps, "damaged": damaged}))


def _parts(stream: BinaryIO, entry: Entry) -> Iterator[bytes]:
    stream.seek(entry.offset)
    for done in range(0, entry.size, PART_BYTES):
        yield stream.read(min(PART_BYTES, entry.size - done))


def _damaged_offsets(archive: Path) -> set[int]:
    """The entries whose bytes do not have their checksum. The archive is read only if its stamp has changed."""
    stamps = _stamps(archive)
    with suppress(OSError, ValueError):
        checked = json.loads(archive.with_suffix(".checked").read_text())
        if checked["stamps"] == stamps:
            return set(checked["damaged"])
    damaged = []
    with archive.open("rb") as stream:
        for _, entry, checksum in _lines(archive, None):
            found = 0
            for part in _parts(stream, entry):
                found = zlib.crc32(part, found)
            if found != checksum:
                damaged.append(entry.offset)
    _note_checked(archive, stamps, damaged)
    return set(damaged)


def read_entries(archive: Path, wanted: Container[str] | None = None) -> dict[str, Entry]:
    """By key, those that are wanted and whole. An archive that is gone has none."""
    try:
        entries = {key: entry for key, entry, _ in _lines(archive, wanted)}
        damaged = _damaged_offsets(archive) if entries else set()
    except FileNotFoundError:
        return {}
    return {key: entry for key, entry in entries.items() if entry.offset not in damaged} if damaged else entries


def keys_by_offset(archive: Path) -> dict[int, str]:
    """The key of each whole result. Identical utterances have one key at several offsets."""
    try:
        damaged = _damaged_offsets(archive)
        return {
            entry.offset: key for key, entry, _ in _lines(archive, None) if entry.size and entry.offset not in damaged
        }
    except FileNotFoundError:
        return {}


def entries_at(archive: Path, offsets: Container[int]) -> list[tuple[str, Entry]]:
    """The whole results at these offsets with their keys, and all that record the lack of a result."""
    damaged = _damaged_offsets(archive)
    lines = (line for line in _lines(archive, None) if line[1].offset not in damaged)
    return [(key, entry) for key, entry, _ in lines if entry.offset in offsets or not entry.size]


def payloads_in_parts(entries: Iterable[Entry]) -> Iterator[Iterator[bytes]]:
    """Each must be used up before the next is taken."""
    for archive, run in groupby(entries, lambda entry: entry.archive):
        with open(archive, "rb") as stream:
            for entry in run:
                yield _parts(stream, entry)


def payloads(entries: Iterable[Entry]) -> Iterator[bytes]:
    return map(b"".join, payloads_in_parts(entries))


class Journal:
    """Writes a new archive, whose name starts with `prefix`."""

    def __init__(self, folder: Path, prefix: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"{prefix}.{secrets.token_hex(4)}.ark"
        self._archive = self.path.open("xb")
        self._index = self.path.with_suffix(".index").open("xb")
        self._waiting: list[str] = []
        self._synced = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._archive, self._index:
            self._sync()
        if failure is None:
            _note_checked(self.path, _stamps(self.path), [])

    def add(self, key: str, payload: Payload, length: int = 0, note: str = "", audio_hash: int = 0) -> int:
        """Returns the payload's offset."""
        if payload:
            self._archive.write(f"{key} ".encode())
        offset = self._archive.tell()
        size = checksum = 0
        for part in [payload] if isinstance(payload, bytes) else payload:
            size += self._archive.write(part)
            checksum = zlib.crc32(part, checksum)
        note = " ".join(note.split())
        fields = key, offset, size, length, audio_hash, checksum, note
        self._waiting.append("\t".join(map(str, fields)) + "\n")
        if time.monotonic() - self._synced > SYNC_SECONDS:
            self._sync()
        return offset

    def _sync(self) -> None:
        lines = "".join(self._waiting)
        self._waiting.clear()
        self._archive.flush()
        os.fsync(self._archive.fileno())
        self._index.write(lines.encode(errors="replace"))
        self._index.flush()
        self._synced = time.monotonic()
