"""utils/copy_data_dir.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.corpus.copies import SAME, Affix, renamed
from voxstage.corpus.editing import Tables
from voxstage.pipeline.data_dirs import extra_names, write_copy

ALWAYS = ("frame_shift", "stm", "glm", "ctm")  # Kaldi copies these too


def copy_data_dir(
    source: Annotated[Path, "a data directory"],
    target: Annotated[Path, "the data directory to write"],
    *,
    utt_prefix: Annotated[str, "put this before each utterance's id"] = "",
    utt_suffix: Annotated[str, "put this after each utterance's id"] = "",
    spk_prefix: Annotated[str, "put this before each speaker's id"] = "",
    spk_suffix: Annotated[str, "put this after each speaker's id"] = "",
    extra_files: Annotated[str, "more files to copy as they are"] = "",
    validate_opts: Annotated[str, "without effect: tables are checked as they are read"] = "",
) -> None:
    """Copy a data directory's tables, with other ids if asked. The recordings of segments keep theirs."""
    tables = Tables.read_all(source)
    copy = renamed(tables, Affix(utt_prefix, utt_suffix), Affix(spk_prefix, spk_suffix), SAME)
    names = [name for name in [*ALWAYS, *extra_names(extra_files, tables)] if (source / name).is_file()]
    write_copy(copy, target, source, files={name: (source / name).read_bytes() for name in names})
