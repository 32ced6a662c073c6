"""utils/data/get_utt2num_frames.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.console import say
from voxstage.corpus.datadir import read_locations
from voxstage.errors import counted, require
from voxstage.kaldi.tables import write_table
from voxstage.pipeline.durations import frame_counts
from voxstage.pipeline.origin import FEATS


def get_utt2num_frames(
    data: Annotated[Path, "a data directory with feats.scp"],
    *,
    nj: Annotated[int, "without effect: only headers are read"] = 0,
    cmd: Annotated[str, "without effect: no job is started"] = "run.pl",
) -> None:
    """Write <data>/utt2num_frames from the features."""
    locations = read_locations(data / FEATS)
    require(bool(locations), f"{data / FEATS} is missing or empty; run steps/make_mfcc.sh first")
    write_table(data / "utt2num_frames", frame_counts(locations))
    say(f"{data / 'utt2num_frames'}: {counted(len(locations), 'utterance')}")
