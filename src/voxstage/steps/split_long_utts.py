"""local/split_long_utts.sh"""

from typing import Annotated

from voxstage.console import say
from voxstage.corpus.copies import in_pieces
from voxstage.corpus.datadir import read_data_dir
from voxstage.corpus.editing import Tables
from voxstage.errors import counted, require
from voxstage.jobs.options import Jobs
from voxstage.pipeline.data_dirs import Target, WithAudio, write_derived
from voxstage.pipeline.durations import measure

MIN_SECONDS = 0.1


def split_long_utts(
    source: WithAudio,
    target: Target,
    *,
    max_utt_len: Annotated[float, "in seconds"] = 60,
    stage: Annotated[int, "without effect: it has one stage"] = 0,
    cleanup: Annotated[bool, "without effect: nothing is left to clean"] = True,
    jobs: Jobs,
) -> None:
    """Copy a data directory with each utterance in equal segments of at most this length, named <utt>-1 and so on."""
    require(max_utt_len >= MIN_SECONDS, f"--max-utt-len must be {MIN_SECONDS} or more")
    tables = Tables.read_all(source)
    corpus = read_data_dir(source, features=False)
    require(bool(corpus.wav), f"{source} has no wav.scp")
    sounds = ((utt, audio._replace(effects="")) for utt, audio in corpus.audio())  # they apply after the cut
    pieces = in_pieces(tables, corpus.segments, measure(sounds, jobs, target / "log" / "durations"), max_utt_len)
    write_derived(pieces, target, [source])
    say(f"{target}: {counted(len(pieces.utt2spk), 'piece')} of {counted(len(tables.utt2spk), 'utterance')}")
