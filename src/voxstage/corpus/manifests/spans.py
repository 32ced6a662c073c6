"""Which part of its file each row of a manifest means."""

import math
import re
from collections.abc import Sequence
from typing import Any

from voxstage.corpus.audio import MIX, Audio, read_headers
from voxstage.corpus.manifests.columns import RATE_COLUMNS, Bound, TimeColumn, Unit, first_column, time_column
from voxstage.corpus.manifests.entries import Entry, Manifest
from voxstage.corpus.manifests.rows import Row
from voxstage.errors import VoxstageError

SIDES = {"a": "0", "b": "1", "l": "0", "r": "1", "left": "0", "right": "1", "mono": "", MIX: MIX, "average": MIX}
MIN_SAMPLES = 1000  # spans that are all shorter would hold no speech, and so are in seconds
USUAL_RATE = 16000  # for a file that cannot be read, which is reported when it is used
CHECKED_DURATIONS = 200
ROUNDING_SECONDS = 1.0


def read_channel(row: Row, column: str) -> str:
    value = row.cells.get(column)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    text = "" if value is None else str(value).lower()
    if match := re.fullmatch(r"([0-9]{1,3})(\.0)?", text):
        return str(int(match[1]))
    if text and text not in SIDES:
        raise row.error(
            f"expected a number from 0, A, B or mix for the {column}, but found {value!r}; "
            "rename the column if it does not pick a channel of the file"
        )
    return SIDES.get(text, "")


def read_number(row: Row, column: str) -> float | None:
    value: Any = row.cells.get(column)
    if value is None or value == "":
        return None
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise row.error(f"expected a number such as 1.25 for the {column}, but found {value!r}")


def _time_columns(manifest: Manifest, names: Sequence[str]) -> dict[Bound, TimeColumn]:
    found: dict[Bound, TimeColumn] = {}
    for column in filter(None, map(time_column, names)):
        other = found.setdefault(column.bound, column)
        if other is not column and column.bound is not Bound.DURATION:
            raise VoxstageError(
                f"{manifest.path}: both {other.name} and {column.name} may be the {column.bound}; rename one"
            )
    return found


def _counts_samples(entries: Sequence[Entry], columns: dict[Bound, TimeColumn]) -> bool:
    """SpeechBrain's `start` and `stop` do. People also give those names to seconds."""
    if {column.name for bound, column in columns.items() if bound is not Bound.DURATION} - {"start", "stop"}:
        return False
    spans = [(read_number(entry.row, "start") or 0.0, read_number(entry.row, "stop") or 0.0) for entry in entries]
    are_whole = all(start.is_integer() and stop.is_integer() for start, stop in spans)
    return are_whole and any((stop - start or start) >= MIN_SAMPLES for start, stop in spans)


def add_spans(manifest: Manifest, names: Sequence[str], path_column: str) -> list[str]:
    """Set each entry's start and end. Returns the columns that were used."""
    columns = _time_columns(manifest, names)
    is_speechbrain = path_column == "wav"
    if Bound.END in columns:
        columns.pop(Bound.DURATION, None)  # SpeechBrain and 3D-Speaker give the whole file's there
    elif columns.keys() == {Bound.DURATION} and path_column != "audio_filepath":  # NeMo stops reading at it
        if not is_speechbrain:
            _check_whole_files(manifest.entries, columns[Bound.DURATION])
        return []
    has_stop = is_speechbrain and not {"stop", "stop_sample"}.isdisjoint(names)
    default = Unit.SAMPLES if has_stop and _counts_samples(manifest.entries, columns) else Unit.SECONDS
    if default is Unit.SAMPLES:
        manifest.notes.append(f"{manifest.path}: start and stop are read as samples, as SpeechBrain reads them")
    stated = {column.unit for column in columns.values()}
    if None in stated and stated - {None, Unit.SECONDS}:
        unclear = " and ".join(column.name for column in columns.values())
        raise VoxstageError(f"{manifest.path}: of {unclear}, one names its unit and one does not; name it in both")
    columns = {bound: column._replace(unit=column.unit or default) for bound, column in columns.items()}
    needs_rates = any(column.unit is Unit.SAMPLES for column in columns.values())
    files = _rates_and_lengths(manifest.entries, names) if needs_rates else {}
    for entry in manifest.entries if columns else []:
        _set_span(entry, columns, *files.get(entry.path, (USUAL_RATE, math.inf)), is_speechbrain=has_stop)
    return [column.name for column in columns.values()]


def _rates_and_lengths(entries: Sequence[Entry], names: Sequence[str]) -> dict[str, tuple[float, float]]:
    """In Hz and in seconds, by path."""
    column = first_column(RATE_COLUMNS, names)
    rates = {entry.path: read_number(entry.row, column) or 0 for entry in entries}
    unknown = [path for path, rate in rates.items() if rate <= 0]
    headers = zip(unknown, read_headers(map(Audio.from_entry, unknown)), strict=True)
    stated = {path: (rate, math.inf) for path, rate in rates.items() if rate > 0}
    return stated | {path: (header.rate, header.seconds) for path, header in headers if header}


def _set_span(
    entry: Entry, columns: dict[Bound, TimeColumn], rate: float, length: float, *, is_speechbrain: bool
) -> None:
    row = entry.row
    per_second = {Unit.SECONDS: 1, Unit.MILLISECONDS: 1000, Unit.SAMPLES: rate}
    times = {}
    for bound, column in columns.items():
        if (number := read_number(row, column.name)) is not None:
            times[bound] = number if number == -1 else number / per_second[column.unit or Unit.SECONDS]
    if times and (blank := [column.name for column in columns.values() if row.cells.get(column.name) == ""]):
        raise row.error(f"the {blank[0]} is empty")
    entry.start = times.get(Bound.START)
    start = entry.start or 0.0
    if Bound.END in times:
        entry.end = times[Bound.END]
    elif times.get(Bound.DURATION, 0) not in (0, -1):  # to NeMo, 0 means all that follows
        entry.end = round(start + times[Bound.DURATION], 9)
    if is_speechbrain and (entry.end == start or entry.end >= length > start):
        entry.end = -1.0
    if start < 0 or (entry.end <= start and entry.end != -1):
        raise row.error(f"expected 0 <= start < end, but found {start:g} and {entry.end:g}")


def _check_whole_files(entries: Sequence[Entry], column: TimeColumn) -> None:
    """A duration without a start describes the file, unless it is shorter. An even sample of the rows is checked."""
    if column.unit is Unit.SAMPLES:
        return
    sample = entries[:: -(-len(entries) // CHECKED_DURATIONS)]
    for entry, header in zip(sample, read_headers(Audio.from_entry(entry.path) for entry in sample), strict=True):
        text = str(entry.row.cells.get(column.name))
        seconds = float(text) if re.fullmatch(r"[0-9]+(\.[0-9]*)?", text) else 0.0
        seconds /= 1000 if column.unit is Unit.MILLISECONDS else 1
        if header and 0 < seconds < header.seconds - ROUNDING_SECONDS:
            raise entry.row.error(
                f"the {column.name} is {seconds:g} s, but the file lasts {header.seconds:.2f} s. Add a start column "
                "to use that part alone, or rename the column to use all of it"
            )
