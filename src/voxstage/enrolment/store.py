"""The enrolment store: every clip's vector in one SQLite file, private to its owner."""

import dataclasses
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.enrolment.impostors import Tail, Tails, threshold
from voxstage.errors import VoxstageError, require
from voxstage.scoring.means import unit_length

VERSION = 1
APPLICATION_ID = 0x566F7853
UNKNOWN = "unknown"
SCHEMA = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE speakers (name TEXT PRIMARY KEY, clips INTEGER NOT NULL, mean BLOB NOT NULL)",
    "CREATE TABLE clips (speaker TEXT NOT NULL, audio TEXT NOT NULL, seconds REAL NOT NULL, vector BLOB NOT NULL,"
    " PRIMARY KEY (speaker, audio))",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)


class Clip(NamedTuple):
    speaker: str
    audio: str  # a digest of the samples, so that a clip counts once
    seconds: float
    vector: Array


class Match(NamedTuple):
    name: str  # of the claimed, or the nearest, person
    score: float
    threshold: float | None  # None until the store is calibrated
    extrapolated: bool = False  # the threshold is for a rarer event than the calibration data could show

    @property
    def accepted(self) -> bool | None:
        return None if self.threshold is None else self.score >= self.threshold


@dataclass(frozen=True)
class StoredModel:
    """What a store remembers of its extractor."""

    fingerprint: str
    extractor: str  # a name, a pinned hub id or an absolute path
    options: dict[str, Any] = field(default_factory=dict)
    relative_path: str | None = None  # from the store's folder, for when the two have moved together


def check_name(name: str) -> None:
    if not name.strip() or not name.isprintable() or name == UNKNOWN:
        raise VoxstageError(f"{name!r} cannot be a name: it must be printable, without tabs, and not {UNKNOWN!r}")


def _matrix(blobs: Sequence[bytes]) -> Array:
    return np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), -1)


@dataclass(frozen=True)
class VectorStore:
    """Each method is one transaction. Those that take vectors also take the fingerprint of the model behind them."""

    path: Path

    def exists(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size > 0

    def check_exists(self) -> None:
        require(self.exists(), f"there is no store at {self.path}; `voxstage enroll` makes one")

    @contextmanager
    def _open(self, *, write: bool = False, create: bool = False) -> Iterator[sqlite3.Connection]:
        if create:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():  # closing any descriptor of the file would drop this process's locks on it
                os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        else:
            self.check_exists()
        try:
            with closing(sqlite3.connect(self.path.absolute(), timeout=120, isolation_level=None)) as db:
                db.execute("PRAGMA secure_delete = ON")
                db.execute("PRAGMA trusted_schema = OFF")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                self._check(db, create)
                yield db
                db.commit()
        except sqlite3.Error as error:
            raise VoxstageError(f"the store {self.path}: {error}") from None

    def _check(self, db: sqlite3.Connection, create: bool) -> None:
        kind, version = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
        if create and not kind and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            self.path.chmod(0o600)  # the user may have made the empty file
            for statement in SCHEMA:
                db.execute(statement)
        elif kind != APPLICATION_ID:
            raise VoxstageError(f"{self.path} is not an enrolment store")
        elif version > VERSION:
            raise VoxstageError(
                f"{self.path} has format version {version}; this voxstage reads up to {VERSION}. Upgrade it."
            )

    @staticmethod
    def _settings(db: sqlite3.Connection) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in db.execute("SELECT name, value FROM settings")}

    @staticmethod
    def _set(db: sqlite3.Connection, name: str, value: Any) -> None:
        db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    def _match_model(self, db: sqlite3.Connection, fingerprint: str) -> dict[str, Any]:
        settings = self._settings(db)
        if "model" in settings and settings["model"]["fingerprint"] != fingerprint:
            raise VoxstageError(
                f"{self.path} holds vectors of another model ({settings['model']['extractor']}, as it was then). "
                "Vectors of different models cannot be compared: use that one, or enrol again in a new store."
            )
        return settings

    def model(self) -> StoredModel | None:
        """What `add` or `calibrate` last recorded; None if the store is yet to be made."""
        if not self.exists():
            return None
        with self._open(create=True) as db:
            stored = self._settings(db).get("model")
        return StoredModel(**stored) if stored else None

    def _set_model(self, db: sqlite3.Connection, model: StoredModel) -> None:
        self._match_model(db, model.fingerprint)
        self._set(db, "model", dataclasses.asdict(model))

    def check_model(self, fingerprint: str) -> None:
        if self.model():
            with self._open() as db:
                self._match_model(db, fingerprint)

    def is_calibrated(self) -> bool:
        with self._open() as db:
            return "calibration" in self._settings(db)

    def add(self, model: StoredModel, clips: Iterable[Clip]) -> int:
        """Returns how many of the clips were new."""
        with self._open(write=True, create=True) as db:
            self._set_model(db, model)
            added = 0
            names = set()
            for name, audio, seconds, vector in clips:
                check_name(name)
                names.add(name)
                row = name, audio, seconds, unit_length(vector).astype("<f4").tobytes()
                added += db.execute("INSERT OR IGNORE INTO clips VALUES (?, ?, ?, ?)", row).rowcount
            for name in names:
                vectors = _matrix(
                    [blob for (blob,) in db.execute("SELECT vector FROM clips WHERE speaker = ?", (name,))]
                )
                mean = unit_length(vectors.mean(0)).astype("<f4").tobytes()
                db.execute("INSERT OR REPLACE INTO speakers VALUES (?, ?, ?)", (name, len(vectors), mean))
        return added

    def speakers(self) -> list[dict[str, Any]]:
        with self._open() as db:
            rows = db.execute("SELECT speaker, count(*), sum(seconds) FROM clips GROUP BY speaker ORDER BY speaker")
            return [{"name": name, "clips": clips, "seconds": round(seconds, 2)} for name, clips, seconds in rows]

    def forget(self, name: str) -> int:
        """Erase a person. Returns the number of their clips."""
        with self._open(write=True) as db:
            count = db.execute("DELETE FROM clips WHERE speaker = ?", (name,)).rowcount
            if not count:
                raise VoxstageError(f"{name!r} is not enrolled in {self.path}")
            db.execute("DELETE FROM speakers WHERE name = ?", (name,))
            db.commit()
            db.execute("VACUUM")  # rebuilds the file, so that no copy is left in a page's slack
        return count

    def calibrate(self, model: StoredModel, tails: Tails, far: float) -> None:
        with self._open(write=True, create=True) as db:
            self._set_model(db, model)
            self._set(db, "calibration", {"fingerprint": model.fingerprint, "far": far, "tails": tails})

    def search(
        self,
        fingerprint: str,
        vectors: Array,
        *,
        claim: str | None = None,
        mode: str = "mean",
        far: float | None = None,
    ) -> list[Match]:
        """The nearest person to each vector; with `claim`, that person alone. `mode` is "mean" or "best" (clip)."""
        if mode not in ("mean", "best"):
            raise VoxstageError(f"the score is 'mean' or 'best', not {mode!r}")
        table = "SELECT name, clips, mean FROM speakers" if mode == "mean" else "SELECT speaker, 1, vector FROM clips"
        only = "" if claim is None else f" WHERE {'name' if mode == 'mean' else 'speaker'} = ?"
        unit = unit_length(vectors).astype(np.float32)
        people = Counter[str]()  # each one's number of clips
        best = np.full(len(unit), -np.inf)
        names = np.full(len(unit), "", object)
        with self._open() as db:
            calibration = self._match_model(db, fingerprint).get("calibration")
            cursor = db.execute(table + only, () if claim is None else (claim,))
            while rows := cursor.fetchmany(4096):
                owners, clips, blobs = zip(*rows, strict=True)
                scores = unit @ _matrix(blobs).T
                better = scores.max(1) > best
                best[better] = scores.max(1)[better]
                names[better] = np.array(owners, object)[scores.argmax(1)][better]
                people.update(dict(zip(owners, clips, strict=True)) if mode == "mean" else owners)
        if not people:
            raise VoxstageError(f"{'nobody is' if claim is None else f'{claim!r} is not'} enrolled in {self.path}")
        if calibration is None:
            return [Match(name, float(score), None) for name, score in zip(names, best, strict=True)]
        tails = {
            way: {int(count): Tail(*tail) for count, tail in fits.items()} for way, fits in calibration["tails"].items()
        }
        far = far or calibration["far"]
        bar = threshold(tails, mode, Counter(people.values()), far)
        extrapolated = far / len(people) < tails[mode][1].reach / 10
        return [Match(name, float(score), bar, extrapolated) for name, score in zip(names, best, strict=True)]
