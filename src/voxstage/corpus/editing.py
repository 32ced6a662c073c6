"""Whole data directories, with the tables that only Kaldi reads: check, fix, subset and combine."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from voxstage.corpus.datadir import (
    PARTIAL_TABLES,
    check_keys,
    label_tables,
    read_data_dir,
    read_label_table,
    read_locations,
    read_speakers,
    read_wav_scp,
)
from voxstage.errors import VoxstageError, some
from voxstage.kaldi.tables import (
    TableError,
    parse_number,
    read_keyed,
    read_lines,
    read_rows,
    write_groups,
    write_table,
)

# Each table's key, and the form of its lines.
TABLES = {
    "utt2spk": ("utt", "<utt> <speaker>"),
    "segments": ("utt", "<utt> <recording> <start> <end> [channel]"),
    "feats.scp": ("utt", "<utt> <archive:offset>..."),
    "vad.scp": ("utt", "<utt> <archive:offset>..."),
    "text": ("utt", "<utt> [words]..."),
    "utt2lang": ("utt", "<utt> <language>"),
    **{name: ("utt", form) for name, form in PARTIAL_TABLES.items()},
    "utt2dur": ("utt", "<utt> <seconds>"),
    "utt2num_frames": ("utt", "<utt> <frames>"),
    "utt2warp": ("utt", "<utt> <warp>"),
    "spk2gender": ("speaker", "<speaker> <m-or-f>"),
    "spk2warp": ("speaker", "<speaker> <warp>"),
    "cmvn.scp": ("speaker", "<speaker> <archive:offset>..."),
    "wav.scp": ("recording", "<id> <path-or-command>..."),
    "reco2dur": ("recording", "<recording> <seconds>"),
    "reco2file_and_channel": ("recording", "<recording> <file> <channel>"),
    "reco2num_spk": ("recording", "<recording> <speakers>"),
}
SPARSE = {*PARTIAL_TABLES, "reco2num_spk"} - {"utt2uniq"}  # Kaldi wants that one to list every utterance
KEYS = {"utt": "utt", "spk": "speaker", "reco": "recording"}  # of further tables, by the start of their names
POSITIVE = ("utt2dur", "utt2num_frames", "reco2dur")


@dataclass
class Tables:
    content: dict[str, dict[str, str]]
    keyed_by: dict[str, str]

    @classmethod
    def read(cls, directory: Path, extra: Mapping[str, str] | None = None, *, repair: bool = False) -> Self:
        """With `repair`, the first of duplicate keys is kept and paths stay as they are written."""
        layout = TABLES | {name: (key, "<id> [value]...") for name, key in (extra or {}).items()}
        content: dict[str, dict[str, str]] = {}
        for name, (_, form) in layout.items():
            if (path := directory / name).exists():
                table = content[name] = {}
                for number, (key, *rest) in (read_rows if repair else read_keyed)(path, form):
                    if name in POSITIVE and parse_number(path, number, rest[0], "length") <= 0:
                        if repair:
                            continue
                        raise TableError(path, number, f"the length of {key} must be above 0")
                    if name == "spk2gender" and rest[0] not in ("m", "f"):
                        raise TableError(path, number, f"expected m or f, but found {rest[0]!r}")
                    table.setdefault(key, " ".join(rest))
                if not repair and name in ("wav.scp", "feats.scp", "vad.scp"):
                    content[name] = read_wav_scp(path) if name == "wav.scp" else read_locations(path)
        if "utt2spk" not in content:
            utts = next((content[name] for name in ("segments", "wav.scp", "feats.scp") if name in content), None)
            if utts is None:
                raise VoxstageError(f"{directory} is not a data directory: it has no utt2spk, wav.scp or feats.scp")
            content["utt2spk"] = read_speakers(directory) or {utt: utt for utt in utts}
        return cls(content, {name: key for name, (key, _) in layout.items()})

    @classmethod
    def read_all(cls, directory: Path) -> Self:
        """With any further utt2*, spk2* and reco2* tables."""
        tables = cls.read(directory)
        for start, key in KEYS.items():
            for name in label_tables(directory, start):
                if name not in TABLES and (table := read_label_table(directory / name)):
                    tables.content[name] = table
                    tables.keyed_by[name] = key
        return tables

    @property
    def utt2spk(self) -> dict[str, str]:
        return self.content["utt2spk"]

    def key(self, name: str, utt: str) -> str:
        """The key under which a table holds what belongs to this utterance."""
        if self.keyed_by[name] == "speaker":
            return self.utt2spk[utt]
        if self.keyed_by[name] == "recording" and "segments" in self.content:
            return self.content["segments"].get(utt, "").partition(" ")[0]
        return utt

    def complete(self) -> list[str]:
        """The utterances that all of Kaldi's own tables cover."""
        names = [name for name in self.content if name in TABLES and name not in SPARSE]
        return [utt for utt in self.utt2spk if all(self.key(name, utt) in self.content[name] for name in names)]

    def subset(self, utts: Collection[str]) -> "Tables":
        content = {
            name: {key: table[key] for utt in utts if (key := self.key(name, utt)) in table}
            for name, table in self.content.items()
        }
        return Tables(content, self.keyed_by)

    def write(self, directory: Path) -> None:
        for name in self.keyed_by:
            if name in self.content:
                write_table(directory / name, self.content[name])
            else:
                (directory / name).unlink(missing_ok=True)
        write_groups(directory / "spk2utt", self.utt2spk)


def validate(directory: Path) -> list[str]:
    """Raises at the first fault. Returns remarks on what voxstage accepts and Kaldi's own programs do not."""
    read_data_dir(directory)
    tables = Tables.read(directory)
    remarks = [f"there is no {name}" for name in ("utt2spk", "spk2utt") if not (directory / name).exists()]
    for name, table in tables.content.items():
        source = "segments" if tables.keyed_by[name] == "recording" and "segments" in tables.content else "utt2spk"
        wanted = {tables.key(name, utt) for utt in tables.utt2spk}
        check_keys(directory, name, table, source, wanted, allow_fewer=name in SPARSE)
        if (path := directory / name).exists():
            keys = [line.split(None, 1)[0] for _, line in read_lines(path)]
            if keys != sorted(keys):
                remarks.append(f"{name} is not in byte order")
    speakers = [tables.utt2spk[utt] for utt in sorted(tables.utt2spk)]
    if speakers != sorted(speakers):
        remarks.append("utterances and speakers sort in different orders")
    return remarks


def combine(sources: Iterable[Tables]) -> tuple[Tables, list[str]]:
    """The union, and the names of the tables that were dropped because some source lacks them."""
    parts = list(sources)
    if any("segments" in part.content for part in parts):
        for part in parts:
            part.content.setdefault("segments", {utt: f"{utt} 0 -1" for utt in part.utt2spk})
    keyed_by = {name: key for part in parts for name, key in part.keyed_by.items()}
    for name in {name for part in parts for name in part.content}:
        for part in parts:
            if name == "utt2uniq":
                part.content.setdefault(name, {utt: utt for utt in part.utt2spk})
            elif name in SPARSE or name not in TABLES:
                part.content.setdefault(name, {})
    content: dict[str, dict[str, str]] = {}
    for name in keyed_by:
        if all(name in part.content for part in parts):
            merged = content[name] = {}
            for part in parts:
                if clashes := [
                    key for key, value in part.content[name].items() if merged.setdefault(key, value) != value
                ]:
                    raise VoxstageError(f"the sources disagree in {name} about {some(clashes)}; rename those ids")
    dropped = sorted({name for part in parts for name in part.content} - set(content))
    return Tables(content, keyed_by), dropped
