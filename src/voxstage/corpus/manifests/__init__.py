"""Other toolkits' lists of utterances as corpora."""

from itertools import chain
from pathlib import Path

from voxstage.corpus.datadir import Corpus
from voxstage.corpus.manifests.entries import assemble
from voxstage.corpus.manifests.lhotse import is_lhotse, read_lhotse
from voxstage.corpus.manifests.rows import read_rows
from voxstage.corpus.manifests.table import read_table_manifest
from voxstage.errors import VoxstageError


def read_manifest(path: Path, *, languages: bool = False) -> Corpus:
    rows = read_rows(path)
    if (first := next(rows, None)) is None:
        raise VoxstageError(f"{path} has no rows")
    read = read_lhotse if is_lhotse(first) else read_table_manifest
    return assemble(read(path, chain([first], rows), languages=languages))
