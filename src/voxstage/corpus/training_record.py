"""`trained_on.json`: what a model or a back end has heard, as hashes. It decides whether a result is held out."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from voxstage.files import Card, read_json, write_json
from voxstage.keys import digest

RECORD = "trained_on.json"
VERSION = 1


def speaker_hash(name: str) -> str:
    """A model that is passed on does not list the names of its speakers."""
    return digest("speaker", name)[:14]


@dataclass(frozen=True)
class TrainingRecord:
    audio: frozenset[str] = frozenset()
    speakers: frozenset[str] = frozenset()
    is_complete: bool = True  # false if some of the training data is not known

    @classmethod
    def of(cls, audio_hashes: Iterable[str], speakers: Iterable[str]) -> Self:
        return cls(frozenset(audio_hashes), frozenset(map(speaker_hash, set(speakers))))

    def __or__(self, other: "TrainingRecord") -> "TrainingRecord":
        is_complete = self.is_complete and other.is_complete
        return TrainingRecord(self.audio | other.audio, self.speakers | other.speakers, is_complete)

    def to_json(self) -> dict[str, Any]:
        hashes = {"audio": sorted(self.audio), "speakers": sorted(self.speakers)}
        return {"version": VERSION, "is_complete": self.is_complete, **hashes}

    @classmethod
    def from_json(cls, path: Path, content: Any) -> Self:
        card = Card(path, content, VERSION)
        return cls(frozenset(card["audio"]), frozenset(card["speakers"]), card["is_complete"])

    @classmethod
    def read(cls, folder: Path) -> "TrainingRecord":
        path = folder / RECORD
        return cls.from_json(path, read_json(path)) if path.is_file() else UNKNOWN

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, self.to_json())


NOTHING = TrainingRecord()
UNKNOWN = TrainingRecord(is_complete=False)
