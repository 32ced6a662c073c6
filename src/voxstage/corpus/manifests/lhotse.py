"""Lhotse's recordings, supervisions and cuts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from voxstage.corpus.manifests.columns import column_name
from voxstage.corpus.manifests.entries import Entry, Manifest, as_labels, as_text, resolve_paths
from voxstage.corpus.manifests.rows import Row, read_rows
from voxstage.errors import VoxstageError, some

Item = dict[str, Any]
SAME_SECONDS = 1e-3  # Lhotse reads a whole recording for a duration that is this near to its own
SUPERVISION_KEYS = {"id", "recording_id", "start", "duration"}
USED_KEYS = {*SUPERVISION_KEYS, "channel", "speaker", "custom", "alignment"}


def is_lhotse(row: Row) -> bool:
    cells = row.cells
    is_cut = str(cells.get("type")).endswith("Cut")
    is_supervision = cells.keys() >= SUPERVISION_KEYS and cells.keys() <= {*USED_KEYS, "text", "language", "gender"}
    return is_cut or is_supervision or isinstance(cells.get("sources"), list)


def manifest_in(folder: Path) -> Path | None:
    """The one that stands for a folder of Lhotse's manifests."""
    for kind in ("cuts", "supervisions", "recordings"):
        found = [path for path in sorted(folder.glob(f"*{kind}*.json*")) if _starts_as_lhotse(path)]
        if len(found) > 1:
            raise VoxstageError(f"{folder} holds several manifests; name one of {some(path.name for path in found)}")
        if found:
            return found[0]
    return None


def _starts_as_lhotse(path: Path) -> bool:
    try:
        return is_lhotse(next(read_rows(path)))
    except (VoxstageError, StopIteration, IsADirectoryError):
        return False


@contextmanager
def _reading(row: Row) -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise row.error(f"it is not as Lhotse writes it ({type(error).__name__}: {error})") from None


def read_lhotse(path: Path, rows: Iterable[Row], *, languages: bool) -> Manifest:
    manifest = Manifest(path, [])
    recordings: dict[str, Item] = {}
    for row in rows:
        with _reading(row):
            if "type" in row.cells:
                manifest.entries += _of_cut(row)
            elif "sources" in row.cells:
                manifest.entries.append(_entry(row, row.cells, row.cells["id"], (0, row.cells["duration"]), None))
            else:
                recordings = recordings or _recordings_beside(path)
                manifest.entries.append(_of_supervision(row, recordings))
    entries = manifest.entries
    paths = resolve_paths(path, ((entry.row, entry.path) for entry in entries))
    counts = Counter(entry.utt for entry in entries)
    for entry in entries:
        entry.path = paths[entry.path]
        if counts[entry.utt] > 1 and entry.utt != entry.row.cells["id"]:  # a supervision that several cuts share
            entry.utt = f"{entry.row.cells['id']}-{entry.utt}"
        if languages:
            entry.language = entry.labels.pop("language", "")
    for what in ("speaker", "language"):
        lacking = [entry for entry in entries if not getattr(entry, what)]
        if 0 < len(lacking) < len(entries):
            raise lacking[0].row.error(f"{lacking[0].utt} has no {what}, though others have one")
    if "sources" in entries[0].row.cells:
        manifest.notes.append(f"{path} lists whole recordings; for speakers, name the supervisions or the cuts")
    return manifest


def _recordings_beside(supervisions: Path) -> dict[str, Item]:
    path = supervisions.with_name(supervisions.name.replace("supervisions", "recordings"))
    if path == supervisions or not path.is_file():
        raise VoxstageError(
            f"{supervisions} holds Lhotse's supervisions, which name no audio. Their recordings must lie beside them, "
            "under the same name with 'recordings' in place of 'supervisions'"
        )
    return {as_text(row.cells.get("id")): row.cells for row in read_rows(path)}


def _of_supervision(row: Row, recordings: dict[str, Item]) -> Entry:
    item = row.cells
    if item["recording_id"] not in recordings:
        raise row.error(f"the recording {item['recording_id']} is not among the recordings")
    span = item["start"], item["start"] + item["duration"]
    entry = _entry(row, recordings[item["recording_id"]], item["id"], span, item.get("channel", 0))
    return _labelled(entry, item)


def _of_cut(row: Row) -> Iterator[Entry]:
    """An utterance for each supervision, as far as it lies within the cut. A cut's only one goes by the cut's id."""
    cut = row.cells
    if cut["type"] not in ("MonoCut", "MultiCut", "Cut"):
        raise row.error(f"a {cut['type']} is made when it is loaded; write its audio with CutSet.save_audios first")
    if not cut.get("recording"):
        raise row.error("the cut has no recording")
    supervisions = cut.get("supervisions") or [{"start": 0, "duration": cut["duration"]}]
    for item in supervisions:
        first = cut["start"] + max(item["start"], 0)
        last = cut["start"] + min(item["start"] + item["duration"], cut["duration"])
        utt = item["id"] if len(supervisions) > 1 else cut["id"]
        own = _as_list(item.get("channel", cut["channel"]))
        channels = [channel for channel in _as_list(cut["channel"]) if channel in own] or cut["channel"]
        entry = _entry(row, cut["recording"], utt, (first, last), channels)
        yield _labelled(entry, item | {"custom": (cut.get("custom") or {}) | (item.get("custom") or {})})


def _as_list(channels: int | list[int]) -> list[int]:
    return channels if isinstance(channels, list) else [channels]


def _entry(row: Row, recording: Item, utt: str, span: tuple[float, float], channels: int | list[int] | None) -> Entry:
    """`channels` are numbered over all the recording's files; None is all of them."""
    if changes := [step["name"] for step in recording.get("transforms") or [] if step["name"] != "Resample"]:
        raise row.error(f"its audio is changed by {some(changes)} when it is loaded; write it with save_audios first")
    everything = [channel for source in recording["sources"] for channel in source["channels"]]
    wanted = everything if channels is None else _as_list(channels)
    source = next((source for source in recording["sources"] if set(wanted) <= set(source["channels"])), None)
    if source is None or len(wanted) not in (1, len(source["channels"])):
        raise row.error(f"it is of the channels {wanted}, but an utterance has one channel, or all of one file")
    if source["type"] != "file":
        advice = "; only a wav.scp may run commands, and `lhotse kaldi export` writes one"
        raise row.error(f"its source is a {source['type']}, not a file{advice if source['type'] == 'command' else ''}")
    start, end = (round(float(time), 9) for time in span)
    if not 0 <= start < end:
        raise row.error(f"expected 0 <= start < end, but found {start:g} and {end:g}")
    if start == 0 and abs(end - recording["duration"]) <= SAME_SECONDS:
        end = -1.0
    channel = str(source["channels"].index(wanted[0])) if len(wanted) < len(source["channels"]) else ""
    return Entry(row, str(source["source"]), str(utt), start=start, end=end, channel=channel)


def _labelled(entry: Entry, supervision: Item) -> Entry:
    others = {key: value for key, value in supervision.items() if key not in USED_KEYS}
    custom = {column_name(key) or "custom": value for key, value in (supervision.get("custom") or {}).items()}
    entry.speaker = as_text(supervision.get("speaker"))
    entry.labels = as_labels(custom | others)
    return entry
