"""utils/data/get_utt2dur.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.console import say
from voxstage.corpus.datadir import read_data_dir
from voxstage.errors import counted, require
from voxstage.jobs.options import Jobs
from voxstage.pipeline.durations import ReadEntireFile, frame_counts, read_seconds, utterance_seconds, write_seconds
from voxstage.pipeline.origin import recorded_front_end


def get_utt2dur(
    data: Annotated[Path, "a data directory"],
    *,
    frame_shift: Annotated[float, "in seconds, for data without audio whose features do not record theirs"] = 0.01,
    read_entire_file: ReadEntireFile = False,
    jobs: Jobs,
) -> None:
    """Write <data>/utt2dur. The lengths that it has already are kept."""
    require(frame_shift > 0, "--frame-shift must be above 0")
    corpus = read_data_dir(data)
    if corpus.wav:
        seconds = utterance_seconds(data, corpus, jobs, data / "log" / "get_utt2dur")
    else:
        front_end = recorded_front_end(data)
        shift = front_end.seconds(1) if front_end.analysis else frame_shift
        stated = read_seconds(data / "utt2dur")
        seconds = {utt: stated.get(utt, frames * shift) for utt, frames in frame_counts(corpus.feats).items()}
    write_seconds(data / "utt2dur", seconds)
    say(f"{data / 'utt2dur'}: {counted(len(seconds), 'utterance')}")
