"""A corpus in memory, and its form on disk: Kaldi's data directory."""

import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from voxstage.console import say
from voxstage.corpus.audio import ARCHIVE_ENTRY, MIX, Audio
from voxstage.errors import VoxstageError, counted, some
from voxstage.kaldi.archives import read_scp, split_location
from voxstage.kaldi.tables import (
    TableError,
    parse_number,
    read_keyed,
    read_table,
    split_ids,
    write_groups,
    write_table,
)
from voxstage.names import is_utf8

T = TypeVar("T")
# These may list only some of the utterances.
PARTIAL_TABLES = {"utt2aug": "<utt> <effects>", "utt2uniq": "<utt> <original>", "utt2labeller": "<utt> <method>"}
TABLE_NAMES = ("wav.scp", "segments", "utt2spk", "spk2utt", "utt2lang", *PARTIAL_TABLES)  # they say what a corpus is
# Any other table that is named utt2* holds labels, which are carried along for the figures by condition.
NOT_LABELS = {*TABLE_NAMES, "utt2dur", "utt2num_frames", "utt2warp"}
LABEL_FORM = "<id> [label]..."
FIX = "utils/fix_data_dir.sh keeps what the tables have in common"


class Segment(NamedTuple):
    recording: str
    start: float
    end: float
    channel: str = ""

    def __str__(self) -> str:
        return f"{self.recording} {self.start} {self.end} {self.channel}".strip()


@dataclass
class Corpus:
    """Tables that are absent are empty, except utt2spk: without labels each utterance is its own speaker."""

    utt2spk: dict[str, str]
    wav: dict[str, str] = field(default_factory=dict)
    segments: dict[str, Segment] = field(default_factory=dict)
    utt2lang: dict[str, str] = field(default_factory=dict)
    feats: dict[str, str] = field(default_factory=dict)
    vad: dict[str, str] = field(default_factory=dict)
    utt2aug: dict[str, str] = field(default_factory=dict)  # the effects that make a copy from its audio
    utt2uniq: dict[str, str] = field(default_factory=dict)  # the utterance that a copy is of
    utt2labeller: dict[str, str] = field(default_factory=dict)  # the method that guessed its speaker
    labels: dict[str, dict[str, str]] = field(default_factory=dict)  # by the table's name, such as utt2accent
    notes: list[str] = field(default_factory=list)  # for the user, on how it was read

    def tables(self) -> dict[str, Mapping[str, object]]:
        """By their names in a data directory."""
        return {
            "utt2spk": self.utt2spk,
            "wav.scp": self.wav,
            "segments": self.segments,
            "utt2lang": self.utt2lang,
            "feats.scp": self.feats,
            "vad.scp": self.vad,
            **{name: getattr(self, name) for name in PARTIAL_TABLES},
            **self.labels,
        }

    def audio(self, channel: str = "") -> Iterator[tuple[str, Audio]]:
        """Each utterance's sound, with a recording's segments next to each other."""
        if not self.segments:
            for utt in sorted(self.wav):
                whole = Audio.from_entry(self.wav[utt])
                yield utt, whole.part(0.0, -1.0, channel, self.utt2aug.get(utt, ""))
            return
        last, whole = None, Audio("")
        for utt in sorted(self.segments, key=self.segments.__getitem__):
            recording, start, end, own_channel = self.segments[utt]
            if recording != last:
                last, whole = recording, Audio.from_entry(self.wav[recording])
            yield utt, whole.part(start, end, own_channel or channel, self.utt2aug.get(utt, ""))

    def relabelled(self, utt2spk: Mapping[str, str], labeller: str) -> "Corpus":
        """These utterances, with speakers that were guessed. Each id gains its speaker in front, as Kaldi needs."""
        ids = {utt: f"{speaker}-{utt}" for utt, speaker in utt2spk.items()}

        def renamed(table: Mapping[str, T]) -> dict[str, T]:
            return {ids[utt]: value for utt, value in table.items() if utt in ids}

        segments = renamed(self.segments)
        recordings = {segment.recording: self.wav[segment.recording] for segment in segments.values()}
        return Corpus(
            utt2spk=renamed(utt2spk),
            wav=recordings or renamed(self.wav),
            segments=segments,
            utt2lang=renamed(self.utt2lang),
            feats={} if self.wav else renamed(self.feats),
            vad={} if self.wav else renamed(self.vad),
            utt2aug=renamed(self.utt2aug),
            utt2labeller=dict.fromkeys(ids.values(), labeller),
            labels={name: renamed(table) for name, table in self.labels.items()},
        )

    def write(self, directory: Path) -> None:
        """Those tables that it has."""
        for name, table in self.tables().items():
            if table:
                write_table(directory / name, table)
        write_groups(directory / "spk2utt", self.utt2spk)


def is_data_dir(path: Path) -> bool:
    return any((path / name).is_file() for name in ("wav.scp", "feats.scp"))


def read_data_dir(directory: Path, *, features: bool = True, needs_languages: bool = True) -> Corpus:
    """Read and cross-check the tables. Paths become absolute. feats.scp and vad.scp may lack utterances.

    Without `needs_languages`, a utt2lang that does not fit is left out, and is no error.
    """
    if not is_data_dir(directory):
        raise VoxstageError(f"{directory} is not a data directory: it has neither wav.scp nor feats.scp")
    corpus = Corpus({})
    if (directory / "wav.scp").exists():
        corpus.wav = read_wav_scp(directory / "wav.scp")
    if corpus.wav and (directory / "segments").exists():
        corpus.segments = read_segments(directory / "segments", corpus.wav)
    if features:
        corpus.feats, corpus.vad = (read_locations(directory / name) for name in ("feats.scp", "vad.scp"))
    choices: dict[str, Collection[str]] = {
        "segments": corpus.segments,
        "wav.scp": corpus.wav,
        "feats.scp": corpus.feats,
    }
    name, utts = next(((name, table) for name, table in choices.items() if table), ("", ()))
    if not utts:
        raise VoxstageError(f"{directory} holds no utterances")
    corpus.utt2spk = read_speakers(directory) or {utt: utt for utt in utts}
    check_keys(directory, name, utts, "utt2spk", corpus.utt2spk, allow_fewer=name == "feats.scp")
    if (directory / "utt2lang").exists():
        with nullcontext() if needs_languages else suppress(VoxstageError):
            languages = read_table(directory / "utt2lang", "<utt> <language>")
            check_keys(directory, "utt2lang", languages, "utt2spk", corpus.utt2spk)
            corpus.utt2lang = languages
    check_keys(directory, "feats.scp", corpus.feats, "utt2spk", corpus.utt2spk, allow_fewer=True)
    for name, form in PARTIAL_TABLES.items():
        if (directory / name).exists():
            table = read_table(directory / name, form)
            setattr(corpus, name, {utt: value for utt, value in table.items() if utt in corpus.utt2spk})
    return corpus


def label_table(column: str) -> str:
    """The table for a manifest's column."""
    name = f"utt2{column[:60]}"
    return f"{name}_label" if name in NOT_LABELS else name


def label_tables(directory: Path, key: str = "utt") -> list[str]:
    """The names of a data directory's tables `<key>2*`, but for those that define the corpus."""
    names = (path.name for path in directory.glob(f"{key}2*") if path.is_file())
    return sorted(name for name in names if re.fullmatch(r"\w+", name) and name not in NOT_LABELS)


def read_label_table(path: Path) -> dict[str, str] | None:
    """None for a file that is no table, which a data directory may well hold."""
    try:
        return read_table(path, LABEL_FORM)
    except VoxstageError as error:
        say(f"  note: {path.name} is left out ({error})")
        return None


def read_labels(directory: Path, utts: Collection[str]) -> dict[str, dict[str, str]]:
    tables = {name: read_label_table(directory / name) or {} for name in label_tables(directory)}
    return {name: {utt: table[utt] for utt in utts if utt in table} for name, table in tables.items()}


def read_speaker_labels(folder: Path, utt2spk: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """spk2gender as utt2gender, and so on. They then still hold when speakers are renamed or split by channel."""
    tables = {name: read_label_table(folder / name) or {} for name in label_tables(folder, "spk")}
    return {
        label_table(name.removeprefix("spk2")): {utt: table[own] for utt, own in utt2spk.items() if own in table}
        for name, table in tables.items()
    }


def check_keys(
    directory: Path, name: str, keys: Collection[str], other: str, wanted: Collection[str], *, allow_fewer: bool = False
) -> None:
    if extra := [key for key in keys if key not in wanted]:
        ids = counted(len(extra), "id")
        raise VoxstageError(f"{directory / other} lacks {ids} that {name} has: {some(extra)}. {FIX}.")
    if not allow_fewer and (absent := [key for key in wanted if key not in keys]):
        ids = counted(len(absent), "id")
        raise VoxstageError(f"{directory / name} lacks {ids} that {other} has: {some(absent)}. {FIX}.")


def read_speakers(directory: Path) -> dict[str, str]:
    """utt2spk, from that file or from spk2utt; empty if there is neither."""
    path, inverse = directory / "utt2spk", directory / "spk2utt"
    direct = read_table(path, "<utt> <speaker>") if path.exists() else {}
    if not inverse.exists():
        return direct
    turned: dict[str, str] = {}
    advice = "if utt2spk is right, delete spk2utt or run utils/fix_data_dir.sh"
    for number, (speaker, utts) in read_keyed(inverse, "<speaker> <utt>..."):
        for utt in split_ids(utts):
            if utt in turned:
                raise TableError(inverse, number, f"the utterance {utt} is listed twice")
            if direct and direct.get(utt) != speaker:
                raise TableError(inverse, number, f"utt2spk does not give {utt} to {speaker}; {advice}")
            turned[utt] = speaker
    if len(turned) < len(direct):
        raise VoxstageError(f"{inverse} lacks {some(utt for utt in direct if utt not in turned)}; {advice}")
    return direct or turned


def read_segments(path: Path, recordings: Collection[str]) -> dict[str, Segment]:
    segments = {}
    for number, (utt, recording, *rest) in read_keyed(path, "<utt> <recording> <start> <end> [channel]"):
        start, end = parse_number(path, number, rest[0], "start"), parse_number(path, number, rest[1], "end")
        channel = "".join(rest[2:])
        if start < 0 or (end <= start and end != -1):
            raise TableError(
                path, number, f"{utt} must have 0 <= start < end (or end -1), but has {start:g} and {end:g}"
            )
        if recording not in recordings:
            raise TableError(path, number, f"the recording {recording} is not in wav.scp")
        if channel and not re.fullmatch(rf"[0-9]{{1,3}}|{MIX}", channel):
            raise TableError(path, number, f"expected a channel number from 0 or {MIX}, but found {channel!r}")
        segments[utt] = Segment(sys.intern(recording), start, end, channel)
    if not segments:
        raise VoxstageError(f"{path} is empty; delete it to use whole recordings")
    return segments


def read_wav_scp(path: Path) -> dict[str, str]:
    table = read_table(path, "<id> <path-or-command>...")
    files = {key: _unquote(entry) for key, entry in table.items() if not entry.endswith("|")}
    for key, name in files.items():
        if name in ("-", "/dev/stdin"):
            raise VoxstageError(f"{path}: {key} is to come from standard input, which jobs do not have; name a file")
    base = find_base(path, files.values())
    for key, name in files.items():
        table[key] = as_entry(os.path.join(base, os.path.expanduser(name)))
    return table


def is_entry(path: str) -> bool:
    """Whether it can stand in wav.scp, where it must not be taken for a command or for two lines."""
    is_one_line = len(path.splitlines()) == 1 and "\0" not in path and path == path.rstrip()
    return is_one_line and is_utf8(path) and not path.endswith("|")


def as_entry(path: str) -> str:
    if not is_entry(path):
        raise VoxstageError(f"{path!r} cannot stand in wav.scp: rename it in UTF-8, with no line break or closing '|'")
    return path


def read_locations(path: Path) -> dict[str, str]:
    """An scp file with its archive paths made absolute; empty if there is no such file."""
    table = read_scp(path) if path.exists() else {}
    if all(map(os.path.isabs, table.values())):
        return table
    base = find_base(path, {split_location(location)[0] for location in table.values()})
    return {key: os.path.join(base, location) for key, location in table.items()}


def _unquote(entry: str) -> str:
    return entry[1:-1] if len(entry) > 2 and entry[0] == entry[-1] and entry[0] in "\"'" else entry


def find_base(table: Path, names: Collection[str], *also: Path) -> str:
    """The folder that relative names start from: the current one, as in Kaldi, or the table's, or one above it."""
    sample = list(islice((name for name in names if not os.path.isabs(os.path.expanduser(name))), 200))
    sample = [ARCHIVE_ENTRY.sub(r"\1", name) for name in sample]
    folder = table.absolute().parent
    bases = [Path.cwd(), folder, *also, *folder.parents[:3]]
    found = [{name: os.path.realpath(base / name) for name in sample if os.path.isfile(base / name)} for base in bases]
    best = max(range(len(bases)), key=lambda index: len(found[index]))
    for base, files in zip(bases, found, strict=True):
        if len(files) == len(found[best]) and files != found[best]:
            raise VoxstageError(
                f"{table}: relative paths such as {next(iter(files))} exist under both {bases[best]} and {base}; "
                "make them absolute"
            )
    return str(bases[best])
