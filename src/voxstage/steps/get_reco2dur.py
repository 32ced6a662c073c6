"""utils/data/get_reco2dur.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.console import say
from voxstage.corpus.datadir import read_wav_scp
from voxstage.errors import counted
from voxstage.jobs.options import Jobs
from voxstage.pipeline.durations import ReadEntireFile, recording_seconds, write_seconds


def get_reco2dur(
    data: Annotated[Path, "a data directory with audio"],
    *,
    frame_shift: Annotated[float, "without effect: the audio is measured"] = 0.01,
    read_entire_file: ReadEntireFile = False,
    jobs: Jobs,
) -> None:
    """Write <data>/reco2dur. The lengths that it has already are kept."""
    seconds = recording_seconds(data, read_wav_scp(data / "wav.scp"), jobs, data / "log" / "get_reco2dur")
    write_seconds(data / "reco2dur", seconds)
    say(f"{data / 'reco2dur'}: {counted(len(seconds), 'recording')}")
