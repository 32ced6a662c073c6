"""What every kind of manifest comes to, and the corpus that is made of it."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from voxstage.corpus.datadir import Corpus, Segment, find_base, is_entry, label_table
from voxstage.corpus.folder import check_labels, distinct
from voxstage.corpus.manifests.rows import Row
from voxstage.errors import some
from voxstage.names import as_id

URL = re.compile(r"[A-Za-z][\w+.-]*://")
PLACEHOLDER = re.compile(r"(\$\{?\w+\}?|\{\w+\})/")  # SpeechBrain's, for the folder of the data


@dataclass(slots=True)
class Entry:
    row: Row  # for messages
    path: str  # absolute
    utt: str = ""  # empty: made from the rest
    speaker: str = ""
    language: str = ""
    start: float | None = None  # in seconds
    end: float = -1.0
    channel: str = ""
    labels: dict[str, str] = field(default_factory=dict)


@dataclass
class Manifest:
    path: Path  # the file, or the folder that holds several
    entries: list[Entry]
    notes: list[str] = field(default_factory=list)


def as_text(value: Any) -> str:
    """A cell, on one line."""
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return " ".join(text.encode(errors="replace").decode().replace("\0", " ").split())


def as_labels(cells: Mapping[str, Any]) -> dict[str, str]:
    return {name: text for name, value in cells.items() if (text := as_text(value))}


def resolve_paths(manifest: Path, written: Iterable[tuple[Row, str]], *also: Path, base: str = "") -> dict[str, str]:
    """Each path as it is written, with the absolute one. Without a `base`, it is looked for there and in `also`."""
    relative: dict[str, str] = {}
    stand_in = None
    for row, path in written:
        if path.endswith("|"):
            raise row.error(f"{path!r} has a closing '|', but only a wav.scp may run commands")
        if URL.match(path):
            raise row.error(f"{path} is an address; download the audio, and name the file")
        if not is_entry(path):
            raise row.error(f"{path!r} cannot be a path: it must be UTF-8, with no line break")
        match = PLACEHOLDER.match(path)
        relative[path] = path[match.end() :] if match else os.path.expanduser(path)
        stand_in = stand_in or (match and (row, path, match[1]))
    base = base or find_base(manifest, relative.values(), *also)
    paths = {path: os.path.join(base, name) for path, name in relative.items()}
    if stand_in and not os.path.exists(paths[stand_in[1]]):
        raise stand_in[0].error(f"write the folder in place of {stand_in[2]}, or run from that folder")
    return paths


def _ids(entries: list[Entry], base: Path) -> list[str]:
    def made_up(entry: Entry) -> str:
        start = "" if entry.start is None else f"{entry.start:.12g}"
        channel = f"ch{entry.channel}" if entry.channel.isdigit() else ""
        return "-".join(filter(None, [entry.speaker, Path(entry.path).stem, start, channel]))

    seen: dict[object, Row] = {}
    for entry in entries:
        key = as_id(entry.utt) or (entry.path, entry.start or 0, entry.end, entry.channel)
        if (first := seen.setdefault(key, entry.row)) is not entry.row:
            where = first.place if first.path == entry.row.path else f"{first.path}, {first.place}"
            raise entry.row.error(f"this utterance is a duplicate of {where}")
    ids = [as_id(entry.utt or made_up(entry)) for entry in entries]
    ids = distinct(ids, [entry.path.removeprefix(f"{base}/") for entry in entries])
    return distinct(ids, [str(entry.end) for entry in entries])


def assemble(manifest: Manifest) -> Corpus:
    entries = manifest.entries
    check_labels({entry.speaker for entry in entries})
    has_segments = any(entry.start or entry.end >= 0 or entry.channel for entry in entries)
    corpus = Corpus({}, notes=manifest.notes)
    recordings: dict[str, str] = {}
    labels: dict[str, dict[str, str]] = {}
    base = manifest.path if manifest.path.is_dir() else manifest.path.parent
    for utt, entry in zip(_ids(entries, base.absolute()), entries, strict=True):
        recording = recordings.setdefault(entry.path, utt) if has_segments else utt
        if has_segments:
            corpus.segments[utt] = Segment(recording, entry.start or 0.0, entry.end, entry.channel)
        corpus.wav[recording] = entry.path
        corpus.utt2spk[utt] = as_id(entry.speaker) or utt
        if entry.language:
            corpus.utt2lang[utt] = as_id(entry.language)
        for name, value in entry.labels.items():
            labels.setdefault(name, {})[utt] = value
    if labels:
        corpus.labels = {label_table(name): table for name, table in labels.items()}
        corpus.notes.append(f"{manifest.path}: not used, and kept as labels: {some(labels, 40)}")
    return corpus
