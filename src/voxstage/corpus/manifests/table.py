"""A manifest with a row for each utterance: Common Voice's, SpeechBrain's, 3D-Speaker's, NeMo's, WeSpeaker's."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from voxstage.corpus.manifests.columns import (
    CHANNEL_COLUMNS,
    ID_COLUMNS,
    LANGUAGE_COLUMNS,
    LOOSE_ID_COLUMNS,
    MAY_SELECT,
    NIST_COLUMNS,
    PATH_COLUMNS,
    SPEAKER_COLUMNS,
    column_name,
    first_column,
    time_column,
)
from voxstage.corpus.manifests.entries import Entry, Manifest, as_labels, as_text, resolve_paths
from voxstage.corpus.manifests.rows import Row
from voxstage.corpus.manifests.spans import add_spans, read_channel
from voxstage.errors import VoxstageError, some

NO_LABEL = "infer"  # NeMo's
TIME_LIKE = re.compile(r"[\[{(].*|-?[0-9][0-9.,:]*(\s*-\s*[0-9][0-9.,:]*)?\s*(m?s)?")
NIST_FOLDER = "../data/enrollment"  # from docs/


def _flattened(row: Row) -> Row:
    """With plain column names, and with nested forms as columns."""
    cells = {column_name(name) or "column": value for name, value in row.cells.items() if value is not None}
    for name in [name for name in PATH_COLUMNS if isinstance(cells.get(name), dict)]:
        inner = {key: value for key, value in cells.pop(name).items() if value is not None}
        cells[name] = inner.pop("file", None) or inner.pop("path", "")
        if unknown := inner.keys() - {"start", "stop", "sampling_rate"}:
            raise row.error(f"the {name} has the keys {some(sorted(unknown))}, which are not read; name a file")
        if inner.get("stop") == inner.get("start", 0):  # to SpeechBrain, all that follows
            del inner["stop"]
        cells |= {key if key == "sampling_rate" else f"{key}_sample": value for key, value in inner.items()}
    if isinstance(spans := cells.get("vad"), list):  # WeSpeaker's
        if len(spans) != 1 or not isinstance(spans[0], list) or len(spans[0]) != 2:
            raise row.error(
                f"its vad has {len(spans)} spans, and an utterance is one. Give each span a row, or remove the key: "
                "--vad auto drops long pauses by itself"
            )
        cells["start"], cells["end"] = cells.pop("vad")[0]
    return row._replace(cells=cells)


def _from_nist(row: Row) -> Row:
    """A row of an SRE enrolment list, whose audio lies where the corpus has it."""
    cells = dict(row.cells)
    segment = as_text(cells.pop("segmentid", ""))
    candidates = (segment + suffix for suffix in ("", ".sph", ".flac"))
    cells["path"] = next((name for name in candidates if (row.path.parent / NIST_FOLDER / name).is_file()), segment)
    cells["speaker"] = cells.pop("modelid", "")
    cells["utt"] = "-".join(filter(None, [cells["speaker"], Path(segment).stem, cells.get("side")]))
    return row._replace(cells=cells)


def _required(row: Row, column: str, what: str) -> str:
    value: Any = row.cells.get(column, "")
    if isinstance(value, list | dict):
        raise row.error(f"the {column} must be one value, but is {as_text(value)[:100]}")
    if not (text := str(value).strip()):
        raise row.error(f"the {what} is empty")
    if "\0" in text:
        raise row.error(f"the {what} holds a NUL character")
    return text


def _id_column(rows: Sequence[Row], names: Sequence[str]) -> str:
    def is_unique(name: str) -> bool:
        return len({as_text(row.cells.get(name)) for row in rows} - {""}) == len(rows)

    loose = (name for name in LOOSE_ID_COLUMNS if name in names and is_unique(name))
    return first_column(ID_COLUMNS, names) or next(loose, "")


def _label_columns(rows: Sequence[Row], names: Sequence[str], *, languages: bool) -> tuple[str, str]:
    """Those of the speaker and of the language. NeMo calls whichever the task is about `label`."""
    label = "label" if any(row.cells.get("label", NO_LABEL) != NO_LABEL for row in rows) else ""
    if languages:
        return first_column(SPEAKER_COLUMNS, names), first_column(LANGUAGE_COLUMNS, names) or label
    return first_column(SPEAKER_COLUMNS, names) or label, ""


def _refuse_if_it_selects(rows: Sequence[Row], column: str, path_column: str) -> None:
    time = time_column(column)
    if column in PATH_COLUMNS:
        for row in rows:
            other = as_text(row.cells.get(column))
            if other and Path(other).stem != Path(as_text(row.cells[path_column])).stem:
                raise row.error(f"{path_column} and {column} name different files; rename the one that is not meant")
    elif column in CHANNEL_COLUMNS or (MAY_SELECT.search(column) and time is None):
        for row in rows:
            if TIME_LIKE.fullmatch(value := as_text(row.cells.get(column))):
                raise row.error(
                    f"the {column} ({value[:40]}) may say which audio is meant, and is not read. Call the columns that "
                    "do start, end, duration or channel, with _ms or _sample if need be; or rename it if it does not"
                )


def read_table_manifest(path: Path, source: Iterable[Row], *, languages: bool, base: str = "") -> Manifest:
    """`base` is where relative paths start, if the format says so."""
    rows = list(map(_flattened, source))
    folders = [path.absolute().parent / "clips"]
    if rows[0].cells.keys() >= NIST_COLUMNS and not first_column(PATH_COLUMNS, list(rows[0].cells)):
        rows = list(map(_from_nist, rows))
        folders = [(path.parent / NIST_FOLDER).resolve()]
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    if not (path_column := first_column(PATH_COLUMNS, names)):
        raise VoxstageError(f"{path}: a manifest needs a 'path' key, but this one has {some(names, 20)}")
    written = [(row, _required(row, path_column, "path")) for row in rows]
    paths = resolve_paths(path, written, *folders, base=base)
    manifest = Manifest(path, [Entry(row, paths[name]) for row, name in written])

    id_column = _id_column(rows, names)
    speaker_column, language_column = _label_columns(rows, names, languages=languages)
    channel_column = first_column(CHANNEL_COLUMNS, names)
    used = {path_column, id_column, speaker_column, language_column, channel_column}
    used.update(add_spans(manifest, names, path_column))
    unused = [name for name in names if name not in used]
    for column in unused:
        _refuse_if_it_selects(rows, column, path_column)
    for entry in manifest.entries:
        row = entry.row
        entry.utt = id_column and _required(row, id_column, "id")
        entry.speaker = speaker_column and _required(row, speaker_column, "speaker")
        entry.language = language_column and _required(row, language_column, "language")
        entry.channel = read_channel(row, channel_column)
        entry.labels = as_labels({name: row.cells.get(name) for name in unused})
    if "label" in used:
        manifest.notes.append(f"{path}: the label is taken for the {'language' if languages else 'speaker'}")
    return manifest
