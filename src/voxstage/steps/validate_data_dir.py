"""utils/validate_data_dir.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.console import say
from voxstage.corpus.editing import validate

Waiver = Annotated[bool, "without effect: it is never required"]


def validate_data_dir(
    data: Annotated[Path, "a data directory"],
    *,
    no_feats: Waiver = False,
    no_text: Waiver = False,
    no_wav: Waiver = False,
    no_spk_sort: Waiver = False,
    non_print: Waiver = False,
) -> None:
    """Check that the tables are well formed and agree. Nothing is changed, and no audio is opened."""
    for remark in validate(data):
        say(f"note: {remark}; voxstage does not mind, but Kaldi's own scripts do")
    say(f"{data} is valid")
