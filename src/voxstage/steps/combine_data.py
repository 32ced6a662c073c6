"""utils/combine_data.sh"""

from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from voxstage.console import say
from voxstage.corpus.editing import Tables, combine
from voxstage.errors import VoxstageError, counted
from voxstage.pipeline.data_dirs import extra_names, write_derived
from voxstage.pipeline.origin import FEATS, recorded_front_end


def combine_data(
    target: Annotated[Path, "the data directory to write"],
    sources: Annotated[list[Path], "the data directories to join"],
    *,
    extra_files: Annotated[str, "more files to join, with their lines in the order of their first fields"] = "",
    skip_fix: Annotated[bool, "without effect: no utterance is dropped"] = False,
) -> None:
    """Join data directories. A table that one of them lacks is left out."""
    tables, dropped = combine(Tables.read_all(source) for source in sources)
    analyses = {recorded_front_end(source).analysis for source in sources} - {None}
    if FEATS in tables.content and len(analyses) > 1:
        raise VoxstageError("the sources' features were made with different options; remove their feats.scp first")
    files = {}
    for name in extra_names(extra_files, tables):
        if all((source / name).is_file() for source in sources):
            files[name] = _joined(source / name for source in sources)
        else:
            dropped.append(name)
    write_derived(tables, target, sources, files=files)
    say(counted(len(tables.utt2spk), "utterance"))
    if dropped:
        say(f"left out, since not every source has them: {', '.join(dropped)}")


def _joined(paths: Iterable[Path]) -> bytes:
    lines = [line for path in paths for line in path.read_bytes().removeprefix(BOM_UTF8).splitlines() if line.strip()]
    return b"".join(line + b"\n" for line in sorted(lines, key=lambda line: line.split(None, 1)[0]))
