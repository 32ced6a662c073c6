"""RTTM and UEM files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from voxstage.errors import VoxstageError
from voxstage.files import write_lines
from voxstage.kaldi.tables import TableError, parse_number, read_lines, split_ids

Span = tuple[float, float]
RTTM_FORM = "SPEAKER <recording> <channel> <start> <duration> <NA> <NA> <speaker> <NA> <NA>"
OTHER_TYPES = {
    "SPKR-INFO",
    "SEGMENT",
    "NOSCORE",
    "NO_RT_METADATA",
    "LEXEME",
    "NON-LEX",
    "NON-SPEECH",
    "FILLER",
    "EDIT",
    "IP",
    "SU",
    "CB",
    "A/P",
}


class Turn(NamedTuple):
    start: float
    end: float
    speaker: str


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in read_lines(path):
        if not line.startswith((";", "#")):
            yield number, split_ids(line, least=4)


def _span(path: Path, number: int, start: float, end: float) -> Span:
    if not 0 <= start <= end:
        raise TableError(path, number, f"expected 0 <= start <= end, but the span is from {start:g} to {end:g}")
    return start, end


def read_rttm(path: Path) -> dict[str, list[Turn]]:
    turns: dict[str, list[Turn]] = {}
    for number, fields in _rows(path):
        if fields[0].upper() in OTHER_TYPES:
            continue
        # A name with a space in it would shift into the confidence, which is a number or <NA>.
        shifted = (
            len(fields) > 8 and fields[8].upper() not in ("<NA>", "NA") and not fields[8].replace(".", "").isdecimal()
        )
        if fields[0].upper() != "SPEAKER" or not 8 <= len(fields) <= 10 or shifted:
            raise TableError(path, number, f"expected '{RTTM_FORM}'")
        start, length = (
            parse_number(path, number, fields[3], "start"),
            parse_number(path, number, fields[4], "duration"),
        )
        turns.setdefault(fields[1], []).append(Turn(*_span(path, number, start, start + length), fields[7]))
    return {recording: sorted(found) for recording, found in turns.items()}


def write_rttm(path: Path, turns: Mapping[str, Sequence[Turn]]) -> None:
    lines = (
        f"SPEAKER {recording} 1 {start:.3f} {round(end, 3) - round(start, 3):.3f} <NA> <NA> {speaker} <NA> <NA>"
        for recording in sorted(turns)
        for start, end, speaker in turns[recording]
    )
    write_lines(path, lines)


def read_uem(path: Path) -> dict[str, list[Span]]:
    spans: dict[str, list[Span]] = {}
    for number, fields in _rows(path):
        if len(fields) != 4:
            raise TableError(path, number, "expected '<recording> <channel> <start> <end>'")
        times = parse_number(path, number, fields[2], "start"), parse_number(path, number, fields[3], "end")
        spans.setdefault(fields[0], []).append(_span(path, number, *times))
    return spans


def read_regions(path: Path) -> dict[str, list[Span]]:
    """Where there is speech, from an RTTM or a Kaldi segments file. An end of -1 becomes infinity."""
    first = next(_rows(path), None)
    if first is None:
        raise VoxstageError(f"{path} is empty")
    if len(first[1]) > 5:
        return {recording: [turn[:2] for turn in turns] for recording, turns in read_rttm(path).items()}
    spans: dict[str, list[Span]] = {}
    for number, fields in _rows(path):
        if len(fields) not in (4, 5):
            raise TableError(path, number, "expected '<utt> <recording> <start> <end>'")
        start, end = parse_number(path, number, fields[2], "start"), parse_number(path, number, fields[3], "end")
        spans.setdefault(fields[1], []).append(_span(path, number, start, float("inf") if end == -1 else end))
    return spans
