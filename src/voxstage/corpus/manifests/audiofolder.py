"""Hugging Face's audiofolder: audio with a metadata.csv or metadata.jsonl, at its top or in each split."""

import os
from itertools import chain

from voxstage.corpus.datadir import Corpus
from voxstage.corpus.folder import is_in_splits
from voxstage.corpus.listing import Listing
from voxstage.corpus.manifests.columns import column_name
from voxstage.corpus.manifests.entries import Entry, Manifest, assemble
from voxstage.corpus.manifests.rows import read_rows
from voxstage.corpus.manifests.table import read_table_manifest
from voxstage.errors import VoxstageError

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def metadata_files(listing: Listing) -> list[tuple[str, ...]]:
    """Those that have a file_name. Other corpora have a metadata.csv of their own making."""

    def names_files(parts: tuple[str, ...]) -> bool:
        path = listing.root.joinpath(*parts)
        if path.suffix == ".parquet":
            return True
        with path.open("rb") as stream:
            return "file_name" in column_name(stream.read(2**12).replace(b"\0", b"").decode(errors="replace"))

    return [parts for parts in listing.others if parts[-1].lower() in METADATA and names_files(parts)]


def read_audiofolder(listing: Listing, metadata: list[tuple[str, ...]], *, languages: bool) -> Corpus:
    root = listing.root.absolute()
    whole = Manifest(root, [])
    for parts in metadata:
        path = root.joinpath(*parts)
        rows = read_rows(path)
        if first := next(rows, None):
            part = read_table_manifest(path, chain([first], rows), languages=languages, base=str(path.parent))
            whole.entries += part.entries
            whole.notes += part.notes
    if not whole.entries:
        raise VoxstageError(f"{root.joinpath(*metadata[0])} has no rows")
    places = [tuple(os.path.relpath(entry.path, root).split("/")) for entry in whole.entries]
    _label_by_folders(whole.entries, places, "language" if languages else "speaker")
    listed = set(places)
    listing.left_out["audio that the metadata does not list"] += [file for file in listing.audio if file not in listed]
    listing.others = [parts for parts in listing.others if parts not in metadata]
    whole.notes += listing.notes()
    return assemble(whole)


def _label_by_folders(entries: list[Entry], places: list[tuple[str, ...]], what: str) -> None:
    """The split, and the speaker or language where the metadata gives none and the folders tell some apart."""
    if is_in_splits(places):
        for entry, parts in zip(entries, places, strict=True):
            entry.labels.setdefault("split", parts[0])
        places = [parts[1:] for parts in places]
    lacking = [entry for entry in entries if not getattr(entry, what)]
    if 0 < len(lacking) < len(entries):
        raise lacking[0].row.error(f"it has no {what}, though the other metadata has; name one split")
    if lacking and all(len(parts) > 1 for parts in places) and len({parts[0] for parts in places}) > 1:
        for entry, parts in zip(entries, places, strict=True):
            setattr(entry, what, parts[0])
