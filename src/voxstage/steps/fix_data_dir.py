"""utils/fix_data_dir.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.backups import back_up
from voxstage.console import say
from voxstage.corpus.editing import Tables
from voxstage.errors import require


def fix_data_dir(
    data: Annotated[Path, "a data directory"],
    *,
    utt_extra_files: Annotated[str, "more tables to prune by utterance"] = "",
    spk_extra_files: Annotated[str, "more tables to prune by speaker"] = "",
) -> None:
    """Sort the tables, drop duplicates, and keep the utterances that all tables have. The old ones go to .backup."""
    extra = dict.fromkeys(utt_extra_files.split(), "utt") | dict.fromkeys(spk_extra_files.split(), "speaker")
    tables = Tables.read(data, extra, repair=True)
    kept = tables.complete()
    require(bool(kept), f"no utterance is in all of {', '.join(tables.content)}; {data} was left as it is")
    backup = back_up(data, [*tables.content, "spk2utt"], as_kaldi=True)
    tables.subset(kept).write(data)
    say(f"kept {len(kept)} of {len(tables.utt2spk)} utterances; the old tables are in {backup}")
