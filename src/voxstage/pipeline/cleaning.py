"""Freeing what a cache holds and nobody uses."""

import dataclasses
import functools
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from voxstage.errors import VoxstageError
from voxstage.files import DRAFTS, atomic
from voxstage.jobs.cache import MARK, PRIVATE, SHARED, Cache, owner_of
from voxstage.jobs.cached_map import Context
from voxstage.jobs.journal import ARCHIVE_NAME, SUFFIXES, Journal, entries_at, payloads_in_parts, read_entries
from voxstage.jobs.records import RECORDS, Phase, Record
from voxstage.keys import content_digest
from voxstage.pipeline.features import FIT, FITS
from voxstage.pipeline.origin import FEATS, VAD, Origin, computed_tables
from voxstage.pipeline.probes import FILE

MAX_WASTE = 0.1  # the share of unused bytes above which an archive is rewritten
ENTRY_OVERHEAD = 25  # a key and a space
ELSEWHERE = ("", 0)  # stands for a location that is not in this cache
LOCATION = re.compile(
    rb"(?P<id>\S+)\s+(?P<folder>.*)/(?P<archive>[^/]+\.ark):(?P<offset>\d+)(?P<rest>[^/]*)", re.DOTALL
)


def find_cache(folder: Path) -> Cache:
    for root in (folder / SHARED, folder / PRIVATE, folder):
        if (root / MARK).exists():
            return Cache.find(root.parent if root.name in (SHARED, PRIVATE) else root, root=root)
    raise VoxstageError(f"{folder} has no cache: name a work folder of run.sh")


@dataclass
class Cleaning:
    """What there is to free. The caller keeps all steps out of the cache."""

    cache: Cache
    used: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # offsets, by archive name
    scps: list[Path] = field(default_factory=list)  # those that point into the cache
    freed_data: list[Path] = field(default_factory=list)  # data directories that give up their features
    unused: list[Path] = field(default_factory=list)
    wasteful: list[Path] = field(default_factory=list)
    sizes: Counter[str] = field(default_factory=Counter)  # the bytes to free, by kind

    @classmethod
    def plan(cls, cache: Cache, *, features: bool) -> Self:
        cleaning = cls(cache)
        archives = {path.name: path for path in cache.root.glob("*/*/*.ark") if ARCHIVE_NAME.fullmatch(path.name)}
        records: list[Record] = []
        for folder in _folders(cache):
            records += filter(None, map(Record.read, folder.glob(f"{RECORDS}/*.json")))
            cleaning._note_tables(folder, archives, features)
        # What an unfinished step has computed is for its rerun. Turns are small, and no scp file points to them.
        owners = {owner_of(Path(record.directory), record.step): record.phase for record in records}
        for name, path in archives.items():
            match = ARCHIVE_NAME.fullmatch(name)
            phase = owners.get(match["owner"]) if match else None
            kind = path.parts[-3]
            if kind != "digests" and (phase is None or (phase == Phase.DONE and kind != "turns")):
                cleaning._note_archive(path, kind)
        keys = {record.key for record in records}
        for path in [*cache.root.glob("models/*.zip"), *cache.root.glob(f"models/{DRAFTS}")]:
            if path.stem not in keys:
                cleaning.unused.append(path)
                cleaning.sizes["copies of models"] += path.stat().st_size
        return cleaning

    def _note_tables(self, folder: Path, archives: dict[str, Path], features: bool) -> None:
        tables = {
            scp: list(_locations(scp, self.cache))
            for scp in folder.glob("*.scp")
            if scp.name != "wav.scp" and scp.is_file()
        }
        own = [tables.get(folder / name, [ELSEWHERE]) for name in (FEATS, VAD)]
        are_cached = all(name in archives for table in own for name, _ in table)
        are_ours = are_cached and set(computed_tables(folder)) == {FEATS, VAD}
        if are_ours and (_is_orphan(folder) or (features and self._can_recompute(folder))):
            self.freed_data.append(folder)
            del tables[folder / FEATS], tables[folder / VAD]
        for scp, locations in tables.items():
            ours = [(name, offset) for name, offset in locations if name in archives]
            if ours:
                self.scps.append(scp)
            for name, offset in ours:
                self.used[name].add(offset)

    def _can_recompute(self, data: Path) -> bool:
        """Whether its audio is still there, and still the same."""
        try:
            return FIT.read(data, f"{FEATS} {VAD}", Context(self.cache, data)).value == FITS
        except (VoxstageError, OSError):
            return False

    def _note_archive(self, path: Path, kind: str) -> None:
        size = path.stat().st_size
        if not self.used.get(path.name):
            # One that only lists utterances without a result is empty, and saves trying them again.
            if size or not path.with_suffix(".index").exists():
                self.unused += [part for suffix in SUFFIXES if (part := path.with_suffix(suffix)).exists()]
                self.sizes[kind] += size
            return
        kept = sum(entry.size + ENTRY_OVERHEAD for _, entry in entries_at(path, self.used[path.name]))
        if kept < (1 - MAX_WASTE) * size:
            self.wasteful.append(path)
            self.sizes[kind] += size - kept

    def carry_out(self) -> None:
        """In an order that leaves every scp file whole if it is interrupted."""
        for data in self.freed_data:
            origin = Origin.read(data)
            assert origin
            dataclasses.replace(origin, stored=False).write(data)
            for name in (FEATS, VAD):
                (data / name).unlink()
                _accept_change(data / name, self.cache, only="make_features")
        for path in self.unused:
            path.unlink()
        moved: dict[tuple[str, int], str] = {}
        for path in self.wasteful:
            moved |= _compact(path, self.used[path.name])
        for scp in self.scps if moved else []:
            before = content_digest(scp)
            _repoint(scp, moved)
            _accept_change(scp, self.cache, before=before)
        for path in self.wasteful:
            _delete(path)
        for folder in self.cache.root.glob("digests/*"):
            _merge(folder)


def _folders(cache: Cache) -> list[Path]:
    """All in the work folder, whose data/ and exp/ may be links, and those elsewhere that have used the cache."""
    work = cache.user
    experiments = (work / "data", work / "exp")

    def refuse(error: OSError) -> None:
        """What an experiment uses must be known. Other folders, such as lost+found, may be closed."""
        if any(map(Path(error.filename).is_relative_to, experiments)):
            raise error

    found = {path.resolve(): path for path in cache.users() if path.is_dir()}
    for top in [work, *filter(Path.is_symlink, experiments)]:
        for folder, below, _ in os.walk(top, onerror=refuse):
            below[:] = [name for name in below if not name.startswith(".") and Path(folder, name) != cache.root]
            found[Path(folder).resolve()] = Path(folder)
    return list(found.values())


def _is_orphan(data: Path) -> bool:
    """Whether it is the prepared data of an experiment that has been deleted."""
    for root in data.parent.parents:
        if root.name == "data" and data.parent.suffix == ".prepared":
            return not (root.parent / "exp" / data.parent.relative_to(root).with_suffix("")).exists()
    return False


def _locations(scp: Path, cache: Cache) -> Iterator[tuple[str, int]]:
    """The archive's name and the offset, for each line.

    In the work folder the name alone counts, which is unique: the project may have moved since the file was written.
    A file elsewhere may be using the cache of the project that this one is a copy of, with the same names.
    """
    is_at_home = scp.is_relative_to(cache.root.parent)

    @functools.cache
    def is_ours(folder: bytes) -> bool:
        return is_at_home or Path(os.fsdecode(folder)).resolve().is_relative_to(cache.root.resolve())

    with scp.open("rb") as stream:
        for line in filter(bytes.strip, stream):
            match = LOCATION.fullmatch(line.lstrip())
            if match and is_ours(match["folder"]):
                yield sys.intern(os.fsdecode(match["archive"])), int(match["offset"])
            else:
                yield ELSEWHERE


def _compact(archive: Path, offsets: set[int]) -> dict[tuple[str, int], str]:
    """Copy the entries in use to a new archive of the same age. Returns their new locations."""
    entries = entries_at(archive, offsets)
    moved = {}
    with Journal(archive.parent, archive.name.rsplit(".", 2)[0]) as journal:
        for (key, entry), payload in zip(entries, payloads_in_parts(entry for _, entry in entries), strict=True):
            offset = journal.add(key, payload if entry.size else b"", entry.length, entry.note, entry.audio_hash)
            moved[archive.name, entry.offset] = f"{journal.path}:{offset}"
    return moved


def _repoint(scp: Path, moved: dict[tuple[str, int], str]) -> None:
    with scp.open("rb") as lines, atomic(scp) as stream:
        for line in lines:
            match = LOCATION.fullmatch(line.lstrip())
            location = moved.get((os.fsdecode(match["archive"]), int(match["offset"]))) if match else None
            stream.write(match["id"] + b" " + os.fsencode(location) + match["rest"] if match and location else line)


def _accept_change(table: Path, cache: Cache, *, only: str = "*", before: str | None = None) -> None:
    """The table means what it did, so the steps that wrote it stay up to date.

    `before` is the key of its earlier content. A step that wrote something else still sees that it was edited.
    """
    value = FILE.read(table, "", Context(cache, table.parent)).value
    for path in table.parent.glob(f"{RECORDS}/{only}.json"):
        record = Record.read(path)
        if record and record.step != "prepare_data":  # whose outputs show what the user has edited
            for index, output in enumerate(record.outputs):
                if (output.path, output.probe) == (table.name, FILE.name) and before in (None, output.value):
                    record.outputs[index] = dataclasses.replace(output, value=value, stamps={})
            record.write(path)


def _delete(archive: Path) -> None:
    for suffix in SUFFIXES:
        archive.with_suffix(suffix).unlink(missing_ok=True)


def _merge(folder: Path) -> None:
    """Each run that reads new files adds an archive of their digests."""
    archives = sorted(folder.glob("*.ark"))
    if len(archives) < 2:
        return
    notes = {key: entry.note for archive in archives for key, entry in read_entries(archive).items()}
    with Journal(folder, archives[-1].name.rsplit(".", 2)[0]) as journal:
        for key, note in notes.items():
            journal.add(key, b"", note=note)
    for archive in archives:
        _delete(archive)
