"""Copies of a data directory's tables: under other ids, with other audio, at another speed, or cut into pieces."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from voxstage.corpus.datadir import Segment
from voxstage.corpus.editing import Tables
from voxstage.corpus.mixes import Mix
from voxstage.errors import require
from voxstage.names import as_id

FEATURES = ("feats.scp", "cmvn.scp")
FRAME_TABLES = ("vad.scp", "utt2num_frames")
DURATIONS = ("utt2dur", "reco2dur")


@dataclass(frozen=True)
class Affix:
    prefix: str = ""
    suffix: str = ""

    def __post_init__(self) -> None:
        for part in (self.prefix, self.suffix):
            require(as_id(part) == part, f"{part!r} cannot be part of an id")

    def __call__(self, name: str) -> str:
        return self.prefix + name + self.suffix


SAME = Affix()


def renamed(tables: Tables, utt: Affix, speaker: Affix, recording: Affix) -> Tables:
    """Without segments, a recording goes by its utterance's name. utt2uniq leads back to the originals."""
    affixes = {"utt": utt, "speaker": speaker, "recording": recording if "segments" in tables.content else utt}
    values: dict[str, Callable[[str], str]] = {
        "utt2spk": speaker,
        "segments": lambda row: " ".join([recording(row.split()[0]), *row.split()[1:]]),
    }
    content = dict(tables.content)
    if utt != SAME:
        content["utt2uniq"] = _originals(tables)
    return Tables(
        {
            name: {affixes[tables.keyed_by[name]](key): values.get(name, str)(row) for key, row in table.items()}
            for name, table in content.items()
        },
        tables.keyed_by,
    )


def _originals(tables: Tables) -> dict[str, str]:
    return {utt: utt for utt in tables.utt2spk} | tables.content.get("utt2uniq", {})


def without(tables: Tables, names: Collection[str]) -> Tables:
    return Tables({name: table for name, table in tables.content.items() if name not in names}, tables.keyed_by)


def recordings(tables: Tables) -> dict[str, str]:
    require(bool(tables.content.get("wav.scp")), "this needs audio, but the data has no wav.scp")
    return tables.content["wav.scp"]


def mixed(tables: Tables, mix: Callable[[str, str], Mix]) -> Tables:
    """`mix` takes a recording's id and its entry. The features go; the VAD stays, as in Kaldi."""
    copy = without(tables, FEATURES)
    copy.content["wav.scp"] = {name: mix(name, entry).entry for name, entry in recordings(tables).items()}
    return copy


def at_speed(tables: Tables, factor: float) -> Tables:
    """As in Kaldi, all ids begin with `sp0.9-` or the like, so each speed of a speaker is a new speaker."""
    copy = without(mixed(tables, lambda _, entry: Mix(entry, speed=factor)), FRAME_TABLES)

    def scaled(seconds: str) -> str:
        return seconds if float(seconds) < 0 else str(round(float(seconds) / factor, 6))

    for name in copy.content.keys() & DURATIONS:
        copy.content[name] = {key: scaled(seconds) for key, seconds in copy.content[name].items()}
    if "segments" in copy.content:
        rows = {utt: row.split() for utt, row in copy.content["segments"].items()}
        copy.content["segments"] = {
            utt: " ".join([row[0], *map(scaled, row[1:3]), *row[3:]]) for utt, row in rows.items()
        }
    prefix = Affix(f"sp{factor}-")
    return renamed(copy, prefix, prefix, prefix)


def in_pieces(tables: Tables, segments: Mapping[str, Segment], seconds: Mapping[str, float], longest: float) -> Tables:
    """Each utterance in equal pieces `<utt>-1` and so on, which keep its labels. Transcripts and features go."""
    pieces: dict[str, tuple[str, Segment]] = {}
    for utt in tables.utt2spk:
        whole = segments.get(utt, Segment(utt, 0, -1))
        count = max(1, math.ceil(seconds[utt] / longest - 0.001))  # as Kaldi, it allows a thousandth more
        edges = [round(whole.start + seconds[utt] * number / count, 6) for number in range(count + 1)]
        for number in range(1, count + 1):
            piece = whole._replace(start=edges[number - 1], end=edges[number]) if count > 1 else whole
            pieces[f"{utt}-{number:0{len(str(count))}}"] = utt, piece
    copy = without(tables, (*FEATURES, *FRAME_TABLES, "utt2dur", "text"))
    for name, table in copy.content.items():
        if copy.keyed_by[name] == "utt":
            copy.content[name] = {piece: table[utt] for piece, (utt, _) in pieces.items() if utt in table}
    copy.content["segments"] = {piece: str(segment) for piece, (_, segment) in pieces.items()}
    return copy
