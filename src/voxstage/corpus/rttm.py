"""RTTM and UEM files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from voxstage.errors import VoxstageError
from voxstage.files import write_lines
from voxstage.kaldi.tables import TableError, parse_number, read_lines, split_ids

Span = tuple[float, float]
RTTM_FORM = "SPEAKER <recording> <channel> <start> <duration> <NA> <NA> <speaker> <NA> <NA>"
NOSCORE, WORD, NON_WORD = "NOSCORE", "LEXEME", "NON-LEX"
# With SPEAKER, these say how far a reference reaches.
ANNOTATED_TYPES = {"SEGMENT", "SU", "EDIT", "FILLER", "IP", "CB", "A/P", WORD, NON_WORD}
OTHER_TYPES = {*ANNOTATED_TYPES, NOSCORE, "SPKR-INFO", "NO_RT_METADATA", "NON-SPEECH"}
SIDES = {"a": "1", "b": "2"}  # the names of a call's channels


class Turn(NamedTuple):
    start: float
    end: float
    speaker: str
    channel: str = "1"  # counted from 1


class Mark(NamedTuple):
    """A line of a UEM file, or one of an RTTM file that is no turn."""

    start: float
    end: float
    channel: str
    kind: str = ""


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in read_lines(path):
        if not line.startswith((";", "#")):
            yield number, split_ids(line, least=4)


def _span(path: Path, number: int, start: float, end: float) -> Span:
    if not 0 <= start <= end:
        raise TableError(path, number, f"expected 0 <= start <= end, but the span is from {start:g} to {end:g}")
    return start, end


def _channel(field: str) -> str:
    return SIDES.get(field.lower(), field.lower())


def _rttm_span(path: Path, number: int, fields: Sequence[str]) -> Span:
    """A star marks a time as estimated, and an event without a duration has <NA> for it."""
    if len(fields) < 5:
        raise TableError(path, number, f"expected a start and a duration, as in '{RTTM_FORM}'")
    start = parse_number(path, number, fields[3].strip("*"), "start")
    is_instant = fields[4].upper() == "<NA>" and fields[0].upper() != "SPEAKER"
    length = 0 if is_instant else parse_number(path, number, fields[4].strip("*"), "duration")
    return _span(path, number, start, start + length)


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
        turn = Turn(*_rttm_span(path, number, fields), fields[7], _channel(fields[2]))
        turns.setdefault(fields[1], []).append(turn)
    return {recording: sorted(found) for recording, found in turns.items()}


def read_marks(path: Path) -> dict[str, list[Mark]]:
    """The other lines of an RTTM file that bear on what is scored."""
    marks: dict[str, list[Mark]] = {}
    for number, fields in _rows(path):
        kind = fields[0].upper()
        if kind == NOSCORE or kind in ANNOTATED_TYPES:
            span = _rttm_span(path, number, fields)
            marks.setdefault(fields[1], []).append(Mark(*span, _channel(fields[2]), kind))
    return marks


def write_rttm(path: Path, turns: Mapping[str, Sequence[Turn]]) -> None:
    lines = (
        f"SPEAKER {recording} {channel} {start:.3f} {round(end, 3) - round(start, 3):.3f} <NA> <NA> {speaker} <NA> <NA>"
        for recording in sorted(turns)
        for start, end, speaker, channel in turns[recording]
    )
    write_lines(path, lines)


def read_uem(path: Path) -> dict[str, list[Mark]]:
    parts: dict[str, list[Mark]] = {}
    for number, fields in _rows(path):
        if len(fields) != 4:
            raise TableError(path, number, "expected '<recording> <channel> <start> <end>'")
        times = parse_number(path, number, fields[2], "start"), parse_number(path, number, fields[3], "end")
        parts.setdefault(fields[0], []).append(Mark(*_span(path, number, *times), _channel(fields[1])))
    return parts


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
